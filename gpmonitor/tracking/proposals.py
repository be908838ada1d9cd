"""The forecasts that are stored when a trial is suggested, until its result arrives.

Until their first result, a study and its copy share a campaign and suggest trials with the same
number. A metadata entry therefore holds the latest proposal, and the others under "earlier".
"""

from collections.abc import Mapping
from typing import Any

from gpmonitor.campaign import Trial
from gpmonitor.records import Assessment
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.serialization import MetadataKey, decode_assessment, format_params

MAX_PROPOSALS_PER_TRIAL = 8

Proposal = dict[str, Any]


def save_proposal(
    store: CampaignStore,
    number: int,
    params: Mapping[str, Any],
    outcomes: Mapping[str, Assessment],
) -> None:
    proposal = {"params": format_params(params), "outcomes": outcomes}
    proposals = [proposal, *_load_proposals(store, number)]
    _save_proposals(store, number, proposals[:MAX_PROPOSALS_PER_TRIAL])


def load_forecasts(store: CampaignStore, trial: Trial) -> dict[str, Assessment] | None:
    """Return what was stored when the trial was suggested, if it then ran as suggested."""
    proposal = _find_proposal(_load_proposals(store, trial.number), trial)
    if proposal is None:
        return None
    return {name: decode_assessment(stored) for name, stored in proposal["outcomes"].items()}


def delete_proposal(store: CampaignStore, trial: Trial) -> None:
    """Delete this trial's proposal, and keep those of copies of the study."""
    proposals = _load_proposals(store, trial.number)
    if used := _find_proposal(proposals, trial):
        _save_proposals(store, trial.number, [other for other in proposals if other is not used])


def _load_proposals(store: CampaignStore, number: int) -> list[Proposal]:
    entry = store.get_metadata(f"{MetadataKey.PROPOSAL_PREFIX}{number}")
    return [] if entry is None else [entry, *entry.pop("earlier", ())]


def _save_proposals(store: CampaignStore, number: int, proposals: list[Proposal]) -> None:
    entry = proposals[0] | {"earlier": proposals[1:]} if proposals else None
    store.set_metadata(f"{MetadataKey.PROPOSAL_PREFIX}{number}", entry)


def _find_proposal(proposals: list[Proposal], trial: Trial) -> Proposal | None:
    params = format_params(trial.params).items()
    return next((proposal for proposal in proposals if proposal["params"].items() <= params), None)
