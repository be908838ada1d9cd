"""Stores each trial's parameters and results. Call these functions in a write transaction."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpmonitor.campaign import Observations, Parameter, PendingTrial, Trial
from gpmonitor.evaluation.row_matching import get_rounding_tolerances
from gpmonitor.records import TrialRecord
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.utils.arrays import Array, Indices

PENDING = "pending"
INPUT_TOLERANCE_FRACTION = 1e-6  # of each input's largest magnitude


def make_trial_record(trial: Trial | PendingTrial) -> TrialRecord:
    if isinstance(trial, PendingTrial):
        return TrialRecord(trial.number, PENDING, trial.params)
    return TrialRecord(trial.number, trial.state, trial.params, trial.values, trial.feasible)


def save_pending_trials(store: CampaignStore, trials: Iterable[PendingTrial]) -> None:
    """Store `trials`, except those that another worker has finished since the host was read."""
    store.save_trials(
        [make_trial_record(t) for t in trials if store.get_first_sequence(t.number) is None]
    )


def synchronize_trials(
    store: CampaignStore, finished: Sequence[Trial], pending: Sequence[PendingTrial]
) -> None:
    """Store the trials that are missing or outdated, and delete pending ones that were dropped."""
    stored = {trial.number: trial for trial in store.get_trials()}
    store.save_trials([t for t in map(make_trial_record, finished) if t != stored.get(t.number)])
    save_pending_trials(store, pending)
    dropped = {number for number, trial in stored.items() if trial.state == PENDING}
    store.delete_trials(dropped - {t.number for t in finished} - {t.number for t in pending})


@dataclass(frozen=True)
class RowTable:
    """A raw model's training data, with one row per trial.

    The rows are those of the outcome that has most. In a list of models with different inputs,
    another outcome has a value only where its row of the same index has the same inputs.
    """

    parameters: tuple[Parameter, ...]
    outcomes: tuple[str, ...]
    numbers: Indices  # (n,)
    cells: Array  # (n, d + outcomes + 1): the inputs, the values, and 1 if the row is feasible

    @classmethod
    def from_observations(cls, observations: Mapping[str, Observations]) -> RowTable:
        base = max(observations.values(), key=lambda data: len(data.values))
        values = [_align_values(data, base) for data in observations.values()]
        feasible = np.ones(len(base.values)) if base.feasible is None else base.feasible
        cells = np.column_stack([base.inputs, *values, feasible])
        return cls(base.parameters, tuple(observations), base.trials.copy(), cells)

    def save_changes(self, store: CampaignStore, previous: RowTable | None) -> None:
        """Store the rows that differ from `previous`, which is what `store` has, if known."""
        is_changed = np.ones(len(self.numbers), dtype=bool)
        if previous is None:
            stored_numbers = np.array([trial.number for trial in store.get_trials()], dtype=int)
        else:
            stored_numbers = previous.numbers
            if self._get_column_keys() == previous._get_column_keys():
                _, rows, old = np.intersect1d(self.numbers, stored_numbers, return_indices=True)
                tolerances = get_rounding_tolerances(self.cells)
                is_changed[rows] = ~np.isclose(
                    self.cells[rows], previous.cells[old], 1e-12, tolerances, equal_nan=True
                ).all(axis=1)
        store.save_trials(self.make_records(np.flatnonzero(is_changed).tolist()))
        store.delete_trials(np.setdiff1d(stored_numbers, self.numbers).tolist())

    def make_records(self, rows: Iterable[int]) -> list[TrialRecord]:
        records = []
        for row in rows:
            cells = self.cells[row].tolist()
            params = {
                p.name: x if p.choices is None else p.choices[int(x)]
                for p, x in zip(self.parameters, cells, strict=False)
                if math.isfinite(x)
            }
            results = zip(self.outcomes, cells[len(self.parameters) : -1], strict=True)
            values = {name: value for name, value in results if math.isfinite(value)}
            state = "complete" if values else "failed"
            records.append(
                TrialRecord(int(self.numbers[row]), state, params, values, bool(cells[-1]))
            )
        return records

    def _get_column_keys(self) -> object:
        return [(p.name, p.choices) for p in self.parameters], self.outcomes


def _align_values(data: Observations, base: Observations) -> Array:
    """Return the values of `data` at the rows of `base`, with NaN where it has none."""
    if data is base:
        return data.values
    values = np.full(len(base.values), np.nan)
    if data.inputs.shape[1] == base.inputs.shape[1]:
        _, base_rows, rows = np.intersect1d(base.trials, data.trials, return_indices=True)
        tolerances = INPUT_TOLERANCE_FRACTION * np.abs(base.inputs).max(axis=0)
        is_same = (np.abs(base.inputs[base_rows] - data.inputs[rows]) <= tolerances).all(axis=1)
        values[base_rows[is_same]] = data.values[rows[is_same]]
    return values
