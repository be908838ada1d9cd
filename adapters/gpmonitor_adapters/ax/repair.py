"""Excludes, corrects and repeats the trials of an Ax client, in place."""

import copy
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ax.core import Data, GeneratorRun
from ax.core.trial_status import TrialStatus

from gpmonitor_adapters.ax.client import ClientWrapper
from gpmonitor_adapters.ax.internals import get_data_rows, set_trial_status
from gpmonitor_adapters.ax.trials import EXCLUDED_REASON, get_final_rows

EXCLUDED_ROWS_KEY = "gpmonitor:excluded_rows"  # in the `run_metadata` of an excluded trial


def exclude_trials(client: ClientWrapper, numbers: Collection[int]) -> None:
    """Move the trials' data to their `run_metadata`, and mark them as failed.

    Ax fits every data row, whatever its trial's status. An abandoned trial would count as a
    pending point, and so repel all later suggestions.
    """
    experiment = client.experiment
    with _save_or_roll_back(client, numbers):
        rows = get_data_rows(experiment)
        experiment.data = Data(data_rows=[row for row in rows if row.trial_index not in numbers])
        for number in numbers:
            removed = [_serialize_row(row) for row in rows if row.trial_index == number]
            experiment.trials[number].update_run_metadata({EXCLUDED_ROWS_KEY: removed})
            set_trial_status(experiment.trials[number], TrialStatus.FAILED, EXCLUDED_REASON)


def correct_trials(client: ClientWrapper, values: Mapping[int, Mapping[str, float]]) -> None:
    """Replace the final means. Each keeps its standard error and its progression."""
    experiment = client.experiment
    rows = get_data_rows(experiment)
    replacements = {}
    for (number, name), row in get_final_rows(rows).items():
        if name in values.get(number, ()):
            replacements[id(row)] = replacement = copy.copy(row)
            replacement.mean = values[number][name]
    with _save_or_roll_back(client, values):
        experiment.data = Data(data_rows=[replacements.get(id(row), row) for row in rows])


def make_control_run(trial: Any) -> GeneratorRun:
    """Return a generator run that repeats `trial`, including its inactive parameters."""
    (original,) = trial.generator_runs
    return GeneratorRun(
        arms=[trial.arm.clone()],
        candidate_metadata_by_arm_signature=original.candidate_metadata_by_arm_signature,
    )


def _serialize_row(row: Any) -> dict[str, str]:
    # As text, because JSON has no NaN or infinity.
    return {name: str(value) for name, value in vars(row).items() if value is not None}


@contextmanager
def _save_or_roll_back(client: ClientWrapper, numbers: Collection[int]) -> Iterator[None]:
    experiment = client.experiment
    data = experiment.data
    trials = [experiment.trials[number] for number in numbers]
    statuses = [(trial.status, trial.status_reason) for trial in trials]
    try:
        yield
        client.save_trials(trials)
    except BaseException:
        experiment.data = data
        for number, (status, reason) in zip(numbers, statuses, strict=True):
            # Saving replaces the trial objects.
            set_trial_status(experiment.trials[number], status, reason)
            experiment.trials[number].run_metadata.pop(EXCLUDED_ROWS_KEY, None)
        raise
