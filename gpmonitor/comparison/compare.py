"""`compare`, and the advice that follows from a ranking."""

from typing import Any

lazy from pandas import DataFrame

from gpmonitor.adapter import HostAdapter, create_adapter
from gpmonitor.comparison.candidates import ModelConfig
from gpmonitor.comparison.ranking import Ranking, rank_candidates
from gpmonitor.comparison.result import CURRENT, Comparison
from gpmonitor.comparison.toolkit import CannotChangeError, Toolkit
from gpmonitor.evaluation.cross_validation import (
    cross_validate,
    get_size_limit_reason,
    get_skip_reason,
)
from gpmonitor.labels import Labels
from gpmonitor.surrogate import Fit

MIN_DISTINCT_POINTS = 8
MAX_OBSERVATIONS = 1000
_REFIT_TOLERANCE_NATS = 0.02  # Per observation. Two fits of one model differ by less.


def compare(
    host: object, *, train: Any = None, likelihood: Any = None, **labels: Any
) -> Comparison:
    """Rank other kernels, outcome transforms and noise models against the host's own model.

    The host is a fitted model, an Optuna study or an Ax client, and is not modified. Every
    model is refitted in the same folds and scored by its log density of the held-out results.

    Args:
        host: The model, study or client.
        train: For a raw model, the data in the user's units, as in `diagnose`.
        likelihood: For a raw model, as in `diagnose`.
        **labels: For a raw model, `parameter_names`, `outcome_names`, `bounds` and `minimize`.

    Returns:
        The ranking and the advice for each outcome.

    Raises:
        ValueError: If no outcome can be compared, with the reason for each.
    """
    model_labels = Labels.from_options(labels, ["train", "likelihood"])
    adapter = create_adapter(host, train=train, likelihood=likelihood)
    if isinstance(adapter, HostAdapter):
        model_labels.reject_for_host(adapter.library)
        fit, unavailable = _fit_to_all_trials(adapter)
    else:
        fit = adapter.read(model_labels)
        unavailable = {}
    for gp in fit:
        if reason := get_skip_reason(gp.data, MIN_DISTINCT_POINTS, MAX_OBSERVATIONS):
            unavailable[gp.data.outcome.name] = reason
    models = {name: gp for gp in fit if (name := gp.data.outcome.name) not in unavailable}
    validations = cross_validate(adapter, list(models.values()), model_labels)
    rows = []
    advice = dict.fromkeys(unavailable, "")
    lines = {}
    for name, gp in models.items():
        if isinstance(validation := validations[name], str):
            unavailable[name] = validation
            advice[name] = ""
            continue
        ranking = rank_candidates(adapter.toolkit(gp) or Toolkit(gp), validation)
        rows += _make_table_rows(ranking)
        advice[name], lines[name] = make_recommendation(ranking)
    if not rows:
        reasons = " ".join(f"{name}: {reason}." for name, reason in unavailable.items())
        raise ValueError(f"No model can be compared. {reasons or 'There are no outcomes yet.'}")
    table = DataFrame(rows, columns=["outcome", "model", "nlpd", "gain", "gain_se"])
    return Comparison(table, advice, dict.fromkeys(advice, "") | lines, unavailable)


def _fit_to_all_trials(adapter: HostAdapter) -> tuple[Fit, dict[str, str]]:
    """Return a shadow fit to all trials, and the reason for each outcome that it omits."""
    campaign = adapter.campaign()
    adapter.fitted(campaign)  # raises if the host is not set up to fit a GP
    trials = [trial for trial in campaign.trials if trial.has_training_data]
    reason = get_size_limit_reason(len(trials), MAX_OBSERVATIONS)
    if len(trials) < MIN_DISTINCT_POINTS:
        reason = f"it needs {MIN_DISTINCT_POINTS} complete trials and has {len(trials)}"
    fit = () if reason else adapter.shadow(campaign, trials)
    modeled = {gp.data.outcome.name for gp in fit}
    unmodeled = [outcome.name for outcome in campaign.outcomes if outcome.name not in modeled]
    return fit, dict.fromkeys(unmodeled, reason or "no model covers it")


def _make_table_rows(ranking: Ranking) -> list[tuple[str, str, float, float, float]]:
    """Return the rows of `Comparison.table`, without candidates equal to the current model."""
    current = ranking.toolkit.current()
    gains = [(CURRENT, 0.0, 0.0)]
    for config, gain in ranking.gains.items():
        if current.count_changes(config) or abs(gain.values).mean() > _REFIT_TOLERANCE_NATS:
            gains.append((str(config), gain.mean, gain.se))
    name = ranking.toolkit.gp.data.outcome.name
    rows = [(name, model, ranking.nlpd - gain, gain, se) for model, gain, se in gains]
    return sorted(rows, key=lambda row: row[2])


def make_recommendation(ranking: Ranking) -> tuple[str, str]:
    """Return the advice and the code in it. Both are empty if no candidate is better."""
    toolkit = ranking.toolkit
    better = ranking.get_significant()
    if not better:
        return "", ""
    lines: dict[ModelConfig, str] = {}
    unsupported_reasons: dict[ModelConfig, str] = {}
    for config in better:
        try:
            lines[config] = toolkit.lines(config)
        except CannotChangeError as error:
            unsupported_reasons[config] = str(error)
    name = toolkit.gp.data.outcome.name
    best = ranking.select_simplest(better)
    if not lines:
        gain = _format_gain(ranking, best)
        return f"{name}: {best}, would predict better. {gain} {unsupported_reasons[best]}", ""
    config = ranking.select_simplest(list(lines))
    text = f"{name}: use {config}. {_format_gain(ranking, config)}"
    if best in unsupported_reasons and ranking.gains[best].mean > ranking.gains[config].mean:
        text += f" {best}, would gain {ranking.gains[best].mean:.2f}. {unsupported_reasons[best]}"
    return f"{text}\n\n{lines[config]}", lines[config]


def _format_gain(ranking: Ranking, config: ModelConfig) -> str:
    gain = ranking.gains[config]
    reported_gain = gain if gain.is_significant else gain.winsorize()
    qualifier = "" if gain.is_significant else " with the largest tenth of the gains capped"
    return (
        f"It gains {reported_gain.mean:.2f} ± {reported_gain.se:.2f} (1 standard error) "
        f"in log density per result{qualifier}, and does better on "
        f"{(gain.values > 0).sum()} of {len(gain.values)} held-out results."
    )
