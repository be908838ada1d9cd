"""Excludes and corrects trials. Finished trials are immutable, so the result is a new study."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import optuna
from optuna import Study
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import FrozenTrial, TrialState

from gpmonitor.adapter import format_list
from gpmonitor_adapters._common.transactions import run_in_one_transaction
from gpmonitor_adapters.optuna.internals import (
    copy_sampler,
    get_backend,
    get_storage,
    get_study_system_attrs,
    set_constraint_value,
)
from gpmonitor_adapters.optuna.trials import (
    CAMPAIGN_NAME_KEY,
    EXCLUDED_KEY,
    get_campaign_name,
    get_constraint_keys,
    get_objective_names,
)

REPAIRS_KEY = "gpmonitor:repairs"  # a trial's user attribute: its earlier values, with the notes


def exclude_trials(study: Study, numbers: Collection[int], note: str) -> Study:
    """Return a copy of `study` in which the trials `numbers` have failed."""
    trials = _copy_trials(study)
    for number in numbers:
        trial = trials[number]
        _record_original(trial, note)
        trial.state = TrialState.FAIL
        trial.values = None
        trial.system_attrs[EXCLUDED_KEY] = True
    return _create_study(study, trials)


def correct_trials(study: Study, values: Mapping[int, Mapping[str, float]], note: str) -> Study:
    """Return a copy of `study` that has `values`, by trial number and outcome name."""
    trials = _copy_trials(study)
    names = get_objective_names(study)
    for number, corrections in values.items():
        trial = trials[number]
        _record_original(trial, note)
        trial.values = [corrections.get(n, old) for n, old in zip(names, trial.values, strict=True)]
        for name, key in get_constraint_keys(trial, names).items():
            if name in corrections:
                set_constraint_value(trial, key, corrections[name])
    return _create_study(study, trials)


def _copy_trials(study: Study) -> list[FrozenTrial]:
    trials: list[FrozenTrial] = study.get_trials(deepcopy=True)
    if running := [trial.number for trial in trials if trial.state == TrialState.RUNNING]:
        raise RuntimeError(
            f"The study has running trials ({format_list(running)}), whose results the repaired "
            "study would lack. Finish them first, or end each with "
            "study.tell(number, state=optuna.trial.TrialState.FAIL)."
        )
    return trials


def _record_original(trial: FrozenTrial, note: str) -> None:
    # As text, because some databases reject an infinite number in JSON.
    entry = {"original_values": [repr(float(value)) for value in trial.values], "note": note}
    trial.set_user_attr(REPAIRS_KEY, [*trial.user_attrs.get(REPAIRS_KEY, ()), entry])


def _create_study(study: Study, trials: Sequence[FrozenTrial]) -> Study:
    storage = get_storage(study)
    sampler = copy_sampler(study.sampler)
    pruner = copy.copy(study.pruner)
    campaign_name = get_campaign_name(study)
    used_names = set(optuna.get_all_study_names(storage))
    name = next(n for i in count(1) if (n := f"{campaign_name}-repair-{i}") not in used_names)
    system_attrs = get_study_system_attrs(study) | {CAMPAIGN_NAME_KEY: {name: campaign_name}}
    user_attrs = study.user_attrs

    def fill_study(target: BaseStorage, study_id: int) -> None:
        for key, value in user_attrs.items():
            target.set_study_user_attr(study_id, key, value)
        for trial in trials:
            target.create_new_trial(study_id, trial)
        for key, value in system_attrs.items():
            target.set_study_system_attr(study_id, key, value)

    def create_study(target: BaseStorage) -> int:
        return int(target.create_new_study(study.directions, name))

    _write_atomically(storage, create_study, fill_study)
    return optuna.load_study(study_name=name, storage=storage, sampler=sampler, pruner=pruner)


def _write_atomically(
    storage: BaseStorage,
    create_study: Callable[[BaseStorage], int],
    fill_study: Callable[[BaseStorage, int], None],
) -> None:
    """Write all trials or none. Optuna's own methods commit each trial separately."""
    backend = get_backend(storage)
    if isinstance(backend, RDBStorage):
        with run_in_one_transaction(backend.scoped_session):
            fill_study(backend, create_study(backend))
        return
    write_contents: Callable[[int], None] = partial(fill_study, storage)
    if isinstance(backend, BaseJournalBackend):
        buffer = _BufferBackend()
        staging = JournalStorage(buffer)
        fill_study(staging, create_study(staging))
        write_contents = partial(buffer.copy_study_contents, backend)
    study_id = create_study(storage)
    try:
        write_contents(study_id)
    except BaseException:
        storage.delete_study(study_id)
        raise


class _BufferBackend(BaseJournalBackend):  # type: ignore[misc, unused-ignore]
    """Collects the log entries of one study in memory."""

    def __init__(self) -> None:
        self._logs: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> Iterable[dict[str, Any]]:
        return self._logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._logs += logs

    def copy_study_contents(self, backend: BaseJournalBackend, study_id: int) -> None:
        """Append the entries that follow the study's creation to `backend`, in one write."""
        backend.append_logs([log | {"study_id": study_id} for log in self._logs[1:]])
