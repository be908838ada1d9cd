"""Selects the model that reviews a host's candidates, and stores the reviews of pending trials."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

lazy from pandas import DataFrame, concat

from gpmonitor.adapter import HostAdapter, create_adapter
from gpmonitor.alerts.engine import make_alert
from gpmonitor.alerts.rules.repeating import check_pending_trials
from gpmonitor.campaign import Campaign, Observations, PendingTrial
from gpmonitor.evaluation.host import ModelSelector, assess_suggestion
from gpmonitor.evaluation.model import ModelEvaluations
from gpmonitor.evaluation.review import ReviewContext, review_candidates, review_trials
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.pending_trials import save_reviews
from gpmonitor.storage.serialization import MetadataKey
from gpmonitor.tracking.proposals import save_proposal
from gpmonitor.tracking.recorder import StepRecorder, StoreUpdate
from gpmonitor.tracking.session import StoreSession
from gpmonitor.tracking.trials import save_pending_trials


def review_host_candidates(host: object, candidates: Any, session: StoreSession) -> DataFrame:
    """Review `candidates` with the GP of `host` if it has all results, else with a shadow model.

    A pending trial that the host's GP suggested keeps that GP, unless a result was corrected.
    This uses its own adapter and selector, so it does not affect the model of a later step.

    Raises:
        ValueError: If `host` is None.
    """
    adapter = None if host is None else create_adapter(host)
    if not isinstance(adapter, HostAdapter):
        raise ValueError(
            "There is no model yet to review with: this monitor has observed none, and has no "
            "study or client."
        )
    campaign = adapter.campaign()
    selector = ModelSelector(adapter, None)

    def review_with_models(models: ModelEvaluations) -> DataFrame:
        return review_candidates(_make_context(campaign, models), candidates)

    def review_with_shadow() -> DataFrame:
        return review_with_models(selector.evaluate_shadow_model(campaign, campaign.trials))

    models = selector.evaluate_host_model(campaign)
    training_sets = [model.surrogate.data for model in models.values()]
    if not models or any(_is_fit_outdated(data, campaign) for data in training_sets):
        return review_with_shadow()
    if not any(_is_result_missing(data, campaign) for data in training_sets):
        return review_with_models(models)
    if candidates is not None:
        return review_with_shadow()
    review = review_with_models(models)
    suggested = _find_suggested_trials(session, [trial.number for trial in campaign.pending])
    if len(suggested) == len(campaign.pending):
        return review
    others = review_with_shadow()
    rows = [review[review["trial"].isin(suggested)], others[~others["trial"].isin(suggested)]]
    return concat(rows).sort_values("trial", kind="stable", ignore_index=True)


def record_suggestion(
    recorder: StepRecorder,
    adapter: HostAdapter,
    campaign: Campaign,
    number: int,
    params: Mapping[str, Any],
    models: ModelEvaluations,
) -> None:
    """Store a forecast and the pending trials' reviews, and fire `repeating` on duplicates.

    Call it when the host has suggested `params` for trial `number`, with `models` if it has any.
    """
    # Optuna stores the parameters of a suggestion only as the objective function requests them.
    pending = {trial.number: trial for trial in (PendingTrial(number, params), *campaign.pending)}
    campaign = replace(campaign, pending=tuple(pending[key] for key in sorted(pending)))
    session = recorder.session
    outcomes = {name: assess_suggestion(model, number, params) for name, model in models.items()}

    def save_forecast(store: CampaignStore) -> None:
        if outcomes:
            save_proposal(store, number, params, outcomes)

    record_pending_trials(session, campaign, models, save_forecast)
    rule = next((rule for rule in recorder.policy.rules if rule.name == "repeating"), None)
    if rule is None or not models or len(pending) < 2:
        return
    suggested = _find_suggested_trials(session, pending)
    if finding := check_pending_trials(campaign, suggested):
        alert = make_alert(rule, finding, number, None, adapter.remedies)
        recorder.errors.dispatch_alerts(session.save_alerts([alert]))  # unless it is already open


def record_pending_trials(
    session: StoreSession,
    campaign: Campaign,
    models: ModelEvaluations,
    save_related: StoreUpdate = lambda store: None,
) -> None:
    """Store `campaign.pending`, with their reviews if there are `models`, in one transaction."""
    if not campaign.pending:
        return
    reviews = review_trials(_make_context(campaign, models), campaign.pending) if models else []

    def save_trials(store: CampaignStore) -> None:
        save_pending_trials(store, campaign.pending)
        save_reviews(store, campaign.pending, reviews)
        save_related(store)

    session.write_store(save_trials)


def _make_context(campaign: Campaign, models: ModelEvaluations) -> ReviewContext:
    observations = {o.name: campaign.get_observations(o) for o in campaign.outcomes}
    return ReviewContext(models, CampaignData("", observations, campaign.trials), campaign)


def _is_fit_outdated(training: Observations, campaign: Campaign) -> bool:
    """Return whether a result in `training` has been corrected or excluded since the fit."""
    name = training.outcome.name
    fitted = dict(zip(training.trials.tolist(), training.values.tolist(), strict=True))
    return any(
        not math.isclose(fitted[trial.number], trial.values.get(name, math.nan))
        for trial in campaign.trials
        # A trial with progressions has several rows, or only partial results.
        if trial.number in fitted and not trial.progressions and not trial.partial_values
    )


def _is_result_missing(training: Observations, campaign: Campaign) -> bool:
    """Return whether a trial has a result for the outcome of `training` that the fit lacks."""
    measured = {trial.number for trial in campaign.trials if training.outcome.name in trial.values}
    return not measured <= set(training.trials.tolist())


def _find_suggested_trials(session: StoreSession, numbers: Iterable[int]) -> set[int]:
    """Return those of `numbers` that the host's model suggested."""

    def has_proposal(store: CampaignStore, number: int) -> bool:
        return store.get_metadata(f"{MetadataKey.PROPOSAL_PREFIX}{number}") is not None

    return session.read_store(lambda store: {n for n in numbers if has_proposal(store, n)})
