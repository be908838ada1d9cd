"""Exclusions, corrections and control trials in an Ax client."""

import pytest
from ax.api.client import Client
from ax.api.configs import StorageConfig
from ax.api.protocols.metric import IMetric
from ax.api.protocols.runner import IRunner
from ax.core.parameter_constraint import ParameterConstraint
from ax.core.trial_status import TrialStatus
from ax.storage.sqa_store import db, save

import gpmonitor
from tests.helpers.alerts import evaluate_hill
from tests.helpers.hosts import get_monitor_errors
from tests.helpers.remedies import to_parameters
from tests.helpers.repair import (
    POINTS,
    VALUES,
    attach_trials,
    create_client,
    get_only_store,
    get_verdict,
    to_point,
)


def get_results(client):
    rows = client._experiment.lookup_data().df.itertuples()
    return {row.trial_index: (pytest.approx(row.mean), row.sem) for row in rows}


def test_repair_is_atomic_and_survives_a_reload_from_sql(monkeypatch):
    monkeypatch.setattr(db, "SESSION_FACTORY", None)
    storage = StorageConfig(url="sqlite:///ax.db")
    db.init_engine_and_session_factory(url=storage.url)
    db.create_all_tables(db.get_engine())
    client = create_client(storage)
    attach_trials(client, range(6), sem=0.5)
    expected = {number: (VALUES[number], 0.5) for number in range(6)}
    merge = save._bulk_merge_into_session

    def fail_on_data(objs, **options):  # Ax has deleted the old data by now
        if "encode_args_list" in options:
            raise OSError("disk full")
        return merge(objs=objs, **options)

    with gpmonitor.watch(client, mlflow=False) as monitor:
        with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
            patch.setattr(save, "_bulk_merge_into_session", fail_on_data)
            monitor.exclude_trials([1, 3])
        assert (
            get_results(client)
            == get_results(Client.load_from_database("lab", storage))
            == expected
        )
        assert monitor.exclude_trials([1]) is client
        assert monitor.correct_trials({2: 7.5}) is client
    loaded = Client.load_from_database("lab", storage)
    with gpmonitor.watch(loaded, mlflow=False) as monitor:
        pass

    (row,) = loaded._experiment.trials[1].run_metadata["gpmonitor:excluded_rows"]
    assert (float(row["mean"]), float(row["se"])) == pytest.approx(expected.pop(1))
    assert not client._experiment.trials[3].run_metadata  # its exclusion was rolled back
    assert get_results(loaded) == expected | {2: (7.5, 0.5)}
    store = get_only_store()
    assert [(a.kind, a.trials) for a in store.get_actions()] == [
        ("exclude", (1,)),
        ("correct", (2,)),
    ]
    assert store.get_record(1).state == "excluded"
    assert not get_monitor_errors(monitor)
    db.get_engine().dispose()


def test_correction_through_ax_resolves_the_alert_at_once():
    client = create_client()
    attach_trials(client, range(29))
    with gpmonitor.watch(client, mlflow=False) as monitor:
        attach_trials(client, [29], offset=-150)
        assert get_verdict(monitor) == "caution"
        client.attach_data(29, {"gain": float(VALUES[29])})
        assert get_verdict(monitor) == "trust"

    (action,) = get_only_store().get_actions()
    assert action.original_values == {29: {"gain": VALUES[29] - 150}}


class Runner(IRunner):
    def run_trial(self, trial_index, parameterization):
        return dict(parameterization)

    def poll_trial(self, trial_index, trial_metadata):
        return TrialStatus.COMPLETED


class Gain(IMetric):
    def fetch(self, trial_index, trial_metadata):
        return 0, float(evaluate_hill(to_point(trial_metadata)))


def create_client_with_due_control():
    client = create_client()
    attach_trials(client, range(8))
    return client, [to_parameters(point) for point in POINTS[:8]]


def test_batch_has_one_control_and_none_while_it_is_pending():
    client, earlier = create_client_with_due_control()
    with gpmonitor.watch(client, mlflow=False, control_trials=True) as monitor:
        control = monitor.suggest_control_trial()
        fixed = client.get_next_trials(1, fixed_parameters={"a": 0.123})
        batch = client.get_next_trials(3)
        later = client.get_next_trials(max_trials=2)

    assert [params["a"] for params in fixed.values()] == [0.123]
    assert (len(batch), len(later)) == (3, 2)
    assert [params for params in (batch | later).values() if params in earlier] == [control]
    assert not get_monitor_errors(monitor)
    client.save_to_json_file("client.json")


def test_run_trials_runs_a_control():
    client, earlier = create_client_with_due_control()
    client.configure_runner(Runner())
    client.configure_metrics([Gain("gain")])
    with gpmonitor.watch(client, mlflow=False, control_trials=True) as monitor:
        client.run_trials(2, initial_seconds_between_polls=0)

    trials = list(client._experiment.trials.values())[8:]
    assert [trial.arm.parameters in earlier for trial in trials] == [True, False]
    assert monitor.history().step.tolist() == list(range(10))
    assert not get_monitor_errors(monitor)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_service_client_runs_a_control_and_excludes_a_trial():
    from ax.service.ax_client import AxClient, ObjectiveProperties

    client = AxClient(verbose_logging=False, random_seed=0)
    client.create_experiment(
        [{"name": name, "type": "range", "bounds": [0.0, 1.0]} for name in "ab"],
        objectives={"gain": ObjectiveProperties(minimize=False)},
    )
    for point, value in zip(POINTS[:8], VALUES, strict=False):
        _, index = client.attach_trial(to_parameters(point))
        client.complete_trial(index, {"gain": float(value)})
    with gpmonitor.watch(client, mlflow=False, control_trials=True) as monitor:
        control = monitor.suggest_control_trial()
        assert client.get_next_trial() == (control, 8)
        assert monitor.exclude_trials(0) is client

    assert client.experiment.lookup_data().trial_indices == set(range(1, 8))
    assert not get_monitor_errors(monitor)


@pytest.mark.parametrize("restriction", ["range", "constraint", "disabled"])
def test_control_stays_inside_the_current_search_space(restriction):
    client = create_client()
    attach_trials(client, range(8))
    space = client._experiment.search_space
    with gpmonitor.watch(client, mlflow=False) as monitor:
        high = 0.99 * monitor.suggest_control_trial()["a"]
        if restriction == "range":
            space.parameters["a"].update_range(upper=high)
        elif restriction == "constraint":
            space.add_parameter_constraints([ParameterConstraint(inequality=f"a <= {high}")])
        else:
            space.disable_parameters({"a": high})
        control = monitor.suggest_control_trial()
    assert control is None or control["a"] <= high
