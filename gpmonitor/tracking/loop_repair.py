"""Recognizes that a user has removed or changed rows of a raw loop's data, as a repair."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from gpmonitor.evaluation.row_matching import RowMatch
from gpmonitor.records import Action
from gpmonitor.report.summary import CampaignSummary
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.tracking.loop_identity import Checkpoint, ObservedModel
from gpmonitor.tracking.repair import MIN_REMAINING_RESULTS, make_repair_actions
from gpmonitor.utils.arrays import Array

MIN_FLAGGED_FRACTION = 0.5  # of the edited rows
MAX_UNFLAGGED_REMOVED_FRACTION = 0.5  # of all rows
SYSTEMATIC_TOLERANCE = 1e-3  # relative; the results may have passed through float32


@dataclass(frozen=True)
class RowEdits:
    """The rows of a checkpoint that a model lacks, or has with other values."""

    original: Mapping[int, Mapping[str, float]]  # by row index in the checkpoint, then outcome
    current: Mapping[int, Mapping[str, float]]
    is_selective: bool  # unlike those of a loop that was rewound or run again
    has_new_rows: bool

    @classmethod
    def compute(cls, checkpoint: Checkpoint, model: ObservedModel) -> RowEdits | None:
        """Return None if no row was edited, or if nearly all were."""
        original: dict[int, dict[str, float]] = {}
        current: dict[int, dict[str, float]] = {}
        is_selective = True
        has_new_rows = False
        for name, rows in checkpoint.rows.items():
            if (data := model.data.get(name)) is None:
                return None
            match = RowMatch.from_rows(rows.points, rows.values, data)
            if match.is_unchanged.sum() < MIN_REMAINING_RESULTS:
                return None
            is_present = match.current_rows >= 0
            is_changed = is_present & ~match.is_unchanged
            values = data.values[match.current_rows]
            for row in np.flatnonzero(~match.is_unchanged).tolist():
                original.setdefault(row, {})[name] = float(rows.values[row])
                if is_present[row]:
                    current.setdefault(row, {})[name] = float(values[row])
            has_new_rows |= len(data.values) > int(is_present.sum())
            is_selective &= bool(
                is_present[rows.first_steps == rows.first_steps.max()].all()
                and (~is_present).mean() <= MAX_UNFLAGGED_REMOVED_FRACTION
                and _is_systematic(rows.values[is_changed], values[is_changed])
            )
        return cls(original, current, is_selective, has_new_rows) if original else None

    def is_repair(self, store: CampaignStore) -> bool:
        """Return whether the edited data continue the campaign in `store`."""
        return self.is_selective or self._are_flagged(store)

    def make_actions(self, store: CampaignStore, step: int) -> list[Action]:
        """Describe the edits, unless the loop merely moves a window over its data."""
        if self.has_new_rows and not self.current and not self._are_flagged(store):
            return []
        return make_repair_actions(self.original, self.current, step)

    def _are_flagged(self, store: CampaignStore) -> bool:
        flagged_count = len(self.original.keys() & _get_flagged_rows(store))
        return flagged_count >= MIN_FLAGGED_FRACTION * len(self.original)


def _get_flagged_rows(store: CampaignStore) -> Collection[int]:
    alerts = [*store.get_alerts(), *CampaignSummary.from_store(store).firing_alerts]
    return {row for alert in alerts if alert.outcome for row in alert.trials}


def _is_systematic(earlier: Array, current: Array) -> bool:
    """Return whether all values changed by one offset or one factor, as in a recalibration."""
    with np.errstate(all="ignore"):
        return any(
            np.allclose(change, change[:1], rtol=SYSTEMATIC_TOLERANCE, atol=0)
            for change in (current - earlier, current / earlier - 1)
        )
