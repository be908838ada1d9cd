"""`diagnose`: one evaluation of a model or campaign, without a monitor."""

from dataclasses import replace
from typing import Any

from gpmonitor.adapter import HostAdapter, create_adapter
from gpmonitor.alerts.engine import evaluate_rules_dry_run
from gpmonitor.alerts.policy import AlertPolicy
from gpmonitor.evaluation.cross_validation import add_cv_metrics
from gpmonitor.evaluation.holdout import HoldoutSet
from gpmonitor.evaluation.host import ModelSelector
from gpmonitor.evaluation.progress import add_progress_metrics
from gpmonitor.evaluation.raw_model import evaluate_raw_model
from gpmonitor.labels import Labels
from gpmonitor.report.diagnosis import Diagnosis
from gpmonitor.tracking.options import OptionValidator

DEFAULT_POLICY = AlertPolicy()


def diagnose(
    host: object,
    *,
    test: Any = None,
    train: Any = None,
    likelihood: Any = None,
    refit: bool = False,
    **labels: Any,
) -> Diagnosis:
    """Evaluate a fitted model, an Optuna study or an Ax client. Nothing is stored.

    A study or a client is evaluated with its last GP or, if it has none, a shadow fit.

    Args:
        host: the model, study or client.
        test: a hold-out set `(X, y)`, which adds the `test_` metrics.
        train: `(X, Y)` in the user's units, for a raw model that received hand-scaled data or
            holds none.
        likelihood: the likelihood, for a raw model that does not hold one.
        refit: also cross-validate, refitting the model in each fold. It adds `cv_` metrics.
        **labels: for a raw model, `parameter_names`, `outcome_names`, `bounds`, `minimize` and
            `constraints`.

    Returns:
        The metrics, verdict and findings of each outcome.

    Raises:
        TypeError: If `host` is unsupported or an option is unknown.
        ValueError: If an option does not match the model, or the host uses no GP.
    """
    validated_labels = Labels.from_options(labels, ["test", "train", "likelihood", "refit"])
    validator = OptionValidator(None if test is None else HoldoutSet(test))
    adapter = create_adapter(host, train=train, likelihood=likelihood)
    if isinstance(adapter, HostAdapter):
        validator.check_host(adapter.library, validated_labels)
        campaign = adapter.campaign()
        validator.check_campaign(campaign.parameters, campaign.outcomes)
        evaluation = ModelSelector(adapter, validator.holdout).evaluate_current(campaign)
    else:
        evaluation = evaluate_raw_model(adapter, validated_labels, validator.holdout)
        validator.check_data(evaluation.campaign)
    if refit:
        evaluation = add_cv_metrics(evaluation, adapter, validated_labels)
    data = replace(evaluation.campaign, screening_models=evaluation.models)
    outcomes = add_progress_metrics(evaluation.outcomes, data)
    evaluation = replace(evaluation, outcomes=outcomes, campaign=data)
    outcomes, findings = evaluate_rules_dry_run(DEFAULT_POLICY, evaluation, (), ())
    return Diagnosis.from_assessments(outcomes, evaluation.models, findings, data)
