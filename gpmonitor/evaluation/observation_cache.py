"""Tabulates a growing list of trials, so that a step reads only the trials that are new."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpmonitor.campaign import Campaign, Observations, Trial


def count_results(trials: Iterable[Trial]) -> int:
    """Count the trials that have a result for at least one outcome."""
    return sum(bool(trial.values) for trial in trials)


class ObservationCache:
    """The observations of the trials that were last passed to `update_observations`.

    Attributes:
        observations: The same as `Campaign.get_observations`, by outcome name.
        result_count: The same as `count_results`.
    """

    def __init__(self) -> None:
        self.observations: dict[str, Observations] = {}
        self.result_count = 0
        self._trials: list[Trial] = []
        self._columns: object = None

    def update_observations(self, campaign: Campaign, trials: Sequence[Trial]) -> None:
        """Append the new trials, or start again if an earlier trial or a column has changed."""
        trials = list(trials)
        columns = campaign.parameters, campaign.outcomes
        is_extension = columns == self._columns and trials[: len(self._trials)] == self._trials
        added = trials[len(self._trials) :] if is_extension else trials
        observations = {o.name: campaign.get_observations(o, added) for o in campaign.outcomes}
        result_count = count_results(added)
        if is_extension:
            observations = {
                n: _append_rows(self.observations[n], o) for n, o in observations.items()
            }
            result_count += self.result_count
        self._columns = None  # in case Ctrl-C interrupts the assignments
        self.observations = observations
        self.result_count = result_count
        self._trials = trials
        self._columns = columns


def _append_rows(first: Observations, second: Observations) -> Observations:
    """An optional array is kept only if both parts have it."""
    if not len(first.values) or not len(second.values):
        return first if len(first.values) else second
    arrays: dict[str, Any] = {
        name: None if (rows := getattr(second, name)) is None else np.concatenate([array, rows])
        for name, array in vars(first).items()
        if isinstance(array, np.ndarray)
    }
    return replace(first, **arrays)
