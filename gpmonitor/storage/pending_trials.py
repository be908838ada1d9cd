"""The pending trials of a campaign, and the review that each had when it was last reviewed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpmonitor.campaign import PendingTrial
from gpmonitor.evaluation.review_record import CandidateReview
from gpmonitor.records import TrialRecord
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.serialization import (
    JsonObject,
    MetadataKey,
    decode_trial,
    format_params,
    load_json,
)

_NUMBER_KEYS = ("mean", "lower", "upper", "probability_of_improvement", "probability_feasible")
_OTHER_KEYS = ("trial", "outcome", "nearest_trial", "is_duplicate", "is_extrapolation")


@dataclass(frozen=True)
class ReviewedTrial:
    number: int
    params: Mapping[str, Any]
    reviews: list[CandidateReview]  # one for each outcome; empty if there was no model

    def to_json(self) -> JsonObject:
        """Return the entry of `pending_trials` in the output of a command."""
        reviews = [_encode_review(review) for review in self.reviews]
        return {"trial": self.number, "params": dict(self.params), "review": reviews}


def load_pending_trials(store: CampaignStore) -> list[ReviewedTrial]:
    """Return the pending trials in order of number."""
    entries: JsonObject = store.get_metadata(MetadataKey.PENDING_REVIEWS) or {}
    trials = []
    for trial in _select_pending_records(store):
        entry = entries.get(str(trial.number), {"params": {}, "rows": []})
        # The user may have edited the trial, or a copy of the study may have the same number.
        is_current = entry["params"].items() <= format_params(trial.params).items()
        reviews = [_decode_review(row) for row in entry["rows"]] if is_current else []
        trials.append(ReviewedTrial(trial.number, trial.params, reviews))
    return trials


def save_reviews(
    store: CampaignStore, trials: Sequence[PendingTrial], reviews: Sequence[CandidateReview]
) -> None:
    """Replace the stored reviews with those of `trials`, which are all the pending trials."""
    entries: dict[int, JsonObject] = {
        trial.number: {"params": format_params(trial.params), "rows": []} for trial in trials
    }
    for review in reviews:
        entries[review.trial]["rows"].append(_encode_review(review))
    store.set_metadata(MetadataKey.PENDING_REVIEWS, entries or None)


def _select_pending_records(store: CampaignStore) -> list[TrialRecord]:
    # SQLite filters the text, so that the finished trials of a long campaign are not parsed.
    sql = "SELECT body FROM notes WHERE campaign=? AND name GLOB ? AND instr(body, 'pending')"
    rows = store.journal.fetch_rows(sql, store.id, f"{MetadataKey.TRIAL_PREFIX}*")
    records = [load_json(body, decode_trial) for (body,) in rows]
    return sorted((r for r in records if r.state == "pending"), key=lambda r: r.number)


def _encode_review(review: CandidateReview) -> JsonObject:
    values = vars(review)
    numbers = {key: values[key] if math.isfinite(values[key]) else None for key in _NUMBER_KEYS}
    return {key: values[key] for key in _OTHER_KEYS} | numbers


def _decode_review(stored: JsonObject) -> CandidateReview:
    missing: JsonObject = {key: math.nan for key in _NUMBER_KEYS if stored[key] is None}
    return CandidateReview(**stored | missing)
