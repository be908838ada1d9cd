"""One `MetricSpec` for each metric: its name, and how reports and sinks present it."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Literal

from gpmonitor.campaign import Kind

USER_SECTION = "user_metrics"


@dataclass(frozen=True)
class MetricSpec:
    """The presentation of one metric.

    Attributes:
        name: The key in `Assessment.metrics`.
        title: The title of its chart.
        hint: How to interpret a value.
        section: Part of its stored MLflow key. It must sort after "health".
        format: "percent", "precise" (6 significant digits) or "general" (3).
        family: For a score of predictions, its key in `FAMILIES`.
        allows_log_scale: Whether a chart may use a logarithmic axis.
        ideal: The value at which a chart draws a reference line.
        floor: The value below which a chart is cut off.
        has_model_chart: Whether the report charts it among the model's properties.
        headline: Its title in summaries. None if summaries omit it.
        health_title: Its stored name in MLflow's health section. None if it is not there.
    """

    name: str
    title: str
    hint: str = ""
    section: str = "model"
    format: Literal["general", "percent", "precise"] = "general"
    family: str | None = None
    allows_log_scale: bool = False
    ideal: float | None = None
    floor: float | None = None
    has_model_chart: bool = False
    headline: str | None = None
    health_title: str | None = None

    def format_value(self, value: float) -> str:
        if self.format == "percent":
            return f"{value:.0%}"
        if self.format == "precise":
            return f"{value:.6g}"
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e6 else f"{value:.3g}"


@dataclass(frozen=True)
class FamilySpec:
    """A set of predictions. Each score of it is a metric named `<prefix>_<score>`."""

    prefix: str
    title: str
    section: str


FAMILIES = {
    family.prefix: family
    for family in (
        FamilySpec("forecast", "forecasts", "trial_forecasts"),
        FamilySpec("loo", "leave-one-out", "leave_one_out"),
        FamilySpec("grouped", "leave-group-out", "leave_group_out"),
        FamilySpec("cv", "refitted folds", "refitted_folds"),
        FamilySpec("test", "hold-out set", "test_set"),
    )
}

_REGRESSION_SCORES = (
    # Early values can be very negative, and would flatten the rest of the chart.
    MetricSpec("r2", "R²", "1 is perfect; 0 is no better than the average", floor=-1.0),
    MetricSpec(
        "rmse",
        "Typical error (RMSE)",
        "in the outcome's units; lower is better",
        allows_log_scale=True,
    ),
    MetricSpec("kendall_tau", "Ranking (Kendall's τ)", "1 is a perfect ranking; 0 is chance"),
    MetricSpec(
        "coverage_95",
        "Results inside the 95% interval",
        "should be near 95%",
        format="percent",
        ideal=0.95,
    ),
    MetricSpec(
        "z_sd",
        "Spread of standardized errors",
        "should be near 1; above it is overconfident",
        allows_log_scale=True,
        ideal=1.0,
    ),
    MetricSpec("nlpd", "Surprise (NLPD)", "lower is better", allows_log_scale=True),
    MetricSpec(
        "crps",
        "Probabilistic error (CRPS)",
        "in the outcome's units; lower is better",
        allows_log_scale=True,
    ),
)
_CLASSIFICATION_SCORES = (
    MetricSpec(
        "accuracy", "Accuracy", "the fraction predicted correctly; chance is 50%", format="percent"
    ),
    MetricSpec("auc", "Area under the ROC curve", "1 is perfect; chance is 0.5"),
    MetricSpec("brier", "Brier score", "lower is better; chance is 0.25"),
    MetricSpec("log_loss", "Log loss", "lower is better; chance is 0.69"),
)
SCORE_SPECS = {spec.name: spec for spec in (*_REGRESSION_SCORES, *_CLASSIFICATION_SCORES)}
SCORES = tuple(spec.name for spec in _REGRESSION_SCORES)
_SCORES_BY_KIND: dict[Kind, tuple[str, ...]] = {
    "measurement": SCORES,
    "count": SCORES,
    "label": ("log_loss", "brier", "accuracy", "auc"),
    "preference": ("log_loss", "brier", "accuracy"),
}


def get_family_names(prefix: str, kind: Kind = "measurement") -> tuple[str, ...]:
    """Return the metric names of the family `prefix` for observations of this `kind`."""
    return tuple(f"{prefix}_{score}" for score in _SCORES_BY_KIND[kind])


def _make_score_spec(
    prefix: str, score: str, headline: str | None = None, health_title: str | None = None
) -> MetricSpec:
    return replace(
        SCORE_SPECS[score],
        name=f"{prefix}_{score}",
        section=FAMILIES[prefix].section,
        family=prefix,
        headline=headline,
        health_title=health_title,
    )


_SUM_HINT = "a sum over all results"
# Summaries and charts follow this order. A score needs an entry only for a headline.
_SPECS = (
    _make_score_spec("forecast", "rmse", "Forecast error (RMSE)"),
    _make_score_spec("loo", "r2", "Leave-one-out R²", "skill - leave-one-out R2"),
    _make_score_spec("grouped", "r2", "Leave-group-out R²", "skill - leave-group-out R2"),
    _make_score_spec("test", "r2", "Hold-out R²"),
    _make_score_spec("forecast", "accuracy", "Forecast accuracy"),
    _make_score_spec("test", "accuracy", "Hold-out accuracy"),
    _make_score_spec("loo", "coverage_95", "Leave-one-out 95% coverage"),
    _make_score_spec("grouped", "coverage_95", "Leave-group-out 95% coverage"),
    MetricSpec(
        "noise_sd",
        "Noise SD",
        "the scatter that the model expects between replicates",
        allows_log_scale=True,
        has_model_chart=True,
        headline="Noise SD",
    ),
    MetricSpec(
        "noise_share",
        "Share of variance taken as noise",
        "near 100%, the model finds no signal",
        format="percent",
        has_model_chart=True,
    ),
    MetricSpec(
        "condition_number",
        "Condition number",
        "very large values lose precision",
        allows_log_scale=True,
        has_model_chart=True,
    ),
    MetricSpec(
        "log_marginal_likelihood", "Log marginal likelihood", _SUM_HINT, has_model_chart=True
    ),
    MetricSpec("elbo", "Evidence lower bound", _SUM_HINT, has_model_chart=True),
    MetricSpec(
        "collapsed_elbo_gap", "Lost to inducing points", "in nats; 0 at best", has_model_chart=True
    ),
    MetricSpec("log_posterior_density", "Log posterior density", _SUM_HINT, has_model_chart=True),
    MetricSpec(
        "acquisition_value",
        "Acquisition value",
        "as the optimizer records it",
        section="progress",
        allows_log_scale=True,
        has_model_chart=True,
    ),
    MetricSpec("observed", "Result", section="progress", format="precise"),
    MetricSpec(
        "best_value",
        "Best result",
        section="progress",
        format="precise",
        health_title="result - best so far",
    ),
    MetricSpec(
        "hypervolume",
        "Hypervolume",
        "dominated by the feasible results; higher is better",
        section="progress",
        format="precise",
        health_title="result - hypervolume",
    ),
    MetricSpec(
        "hypervolume_reference", "Hypervolume reference", section="progress", format="precise"
    ),
    MetricSpec(
        "feasible_fraction",
        "Feasible trials",
        "the fraction of results that meet all constraints",
        section="progress",
        format="percent",
        health_title="result - feasible_fraction",
    ),
    MetricSpec(
        "forecast_z",
        "Standardized forecast error",
        section="trial_forecasts",
        health_title="surprise - forecast error in SDs",
    ),
    MetricSpec("forecast_mean", "Forecast mean", section="trial_forecasts"),
    MetricSpec("forecast_sd", "Forecast SD", section="trial_forecasts"),
    MetricSpec("loo_log_density", "Leave-one-out log density", _SUM_HINT, section="leave_one_out"),
    MetricSpec("variational_expectation", "Expected log likelihood", _SUM_HINT),
    MetricSpec("kl_divergence", "KL divergence from the prior"),
    MetricSpec("collapsed_elbo", "Collapsed evidence lower bound", _SUM_HINT),
    MetricSpec("jitter", "Jitter"),
    MetricSpec("n_clipped", "Clipped results"),
)
_KINDS_BY_FAMILY: dict[str, tuple[Kind, ...]] = {
    # Closed-form leave-out predictions need a Gaussian likelihood.
    prefix: ("measurement",) if prefix in ("loo", "grouped") else ("measurement", "label")
    for prefix in FAMILIES
}
METRIC_SPECS = {spec.name: spec for spec in _SPECS}
METRIC_SPECS |= {
    spec.name: spec
    for prefix, kinds in _KINDS_BY_FAMILY.items()
    for kind in kinds
    for score in _SCORES_BY_KIND[kind]
    if (spec := _make_score_spec(prefix, score)).name not in METRIC_SPECS
}
# Each stands for one metric per parameter, named `<name>/<parameter>`.
PER_PARAMETER_SPECS = {
    spec.name: spec
    for spec in (
        MetricSpec("importance", "Importance", section="importance", format="percent"),
        MetricSpec("lengthscale", "Length scale", section="lengthscale", allows_log_scale=True),
    )
}

PER_PARAMETER_METRICS = tuple(PER_PARAMETER_SPECS)
# What a monitor can record. Only `diagnose(refit=True)` computes the `cv_` family.
METRICS = tuple(name for name, spec in METRIC_SPECS.items() if spec.family != "cv")
LOO_METRICS = ("loo_log_density", *get_family_names("loo"))
GROUPED_METRICS = get_family_names("grouped")
# They describe the whole campaign, so every outcome has the same value.
CAMPAIGN_METRICS = ("hypervolume", "feasible_fraction")
STEP_FORECAST_METRICS = ("forecast_z", "forecast_mean", "forecast_sd")
NOISE_METRICS = ("noise_sd", "noise_share")
CONDITIONING_METRICS = ("condition_number", "jitter")
MODEL_METRICS = ("log_marginal_likelihood", *LOO_METRICS, *NOISE_METRICS, *CONDITIONING_METRICS)
# Each exists only for the model families that have that objective.
OBJECTIVE_METRICS = (
    "elbo",
    "variational_expectation",
    "kl_divergence",
    "collapsed_elbo",
    "collapsed_elbo_gap",
    "log_posterior_density",
)


def is_built_in_metric(name: str) -> bool:
    """Return whether `name` is reserved, so that a user's metric cannot have it."""
    return name in METRIC_SPECS or name.partition("/")[0] in PER_PARAMETER_SPECS


def get_metric_spec(name: str) -> MetricSpec:
    """Return the spec of a built-in or per-parameter metric. Any other name is a user's metric."""
    if spec := METRIC_SPECS.get(name):
        return spec
    prefix, _, parameter = name.partition("/")
    if spec := PER_PARAMETER_SPECS.get(prefix):
        title = f"{spec.title} of {parameter}" if parameter else spec.title
        return replace(spec, name=name, title=title)
    return MetricSpec(name, name, section=USER_SECTION, format="precise")


def select_display_metric(name: str, available: Container[str]) -> str:
    """Return `grouped_<score>` in place of `loo_<score>` if it is in `available`, else `name`.

    Leave-one-out predicts a replicate from its own group, which overstates the model's skill.
    """
    grouped_name = f"grouped_{name.removeprefix('loo_')}"
    return grouped_name if name in LOO_METRICS and grouped_name in available else name


def get_headline_specs(available: Container[str]) -> list[MetricSpec]:
    """Return the specs of the `available` metrics that a summary shows, in display order."""
    return [
        spec
        for name, spec in METRIC_SPECS.items()
        if spec.headline and name in available and select_display_metric(name, available) == name
    ]
