"""Audits of Optuna and Ax campaigns, against the same campaigns monitored live."""

import sqlite3
import traceback
from contextlib import closing
from pathlib import Path

import numpy as np
import optuna
import pytest
import sqlalchemy
from ax.service.ax_client import AxClient
from ax.service.utils.instantiation import ObjectiveProperties

import gpmonitor
from tests.helpers.alerts import get_alert_sequence, run_study
from tests.helpers.hosts import (
    compute_cost,
    evaluate_mixed_space,
    evaluate_quadratic,
    get_process_state,
    make_client,
    make_study,
    run_client,
)
from tests.helpers.servers import find_postgres_programs, get_free_port, run_postgres_server

FAULTS = {
    "none": (lambda number, value: value, []),
    "drift": (lambda number, value: value - 25 * (number >= 22), ["drift"]),
    "outlier": (lambda number, value: value - 150 * (number == 21), ["outlier"]),
    "failures": (lambda number, value: np.nan if number >= 26 else value, ["failure_streak"]),
}


def assert_audit_matches(live, source, **options):
    live.close()
    audited = gpmonitor.audit(source, **options)
    audit_history, live_history = audited.history(), live.history()
    columns = ["step", "trial", "outcome", "n_train", "verdict"]
    assert audit_history[columns].equals(live_history[columns]) and audited.alerts == live.alerts
    for metric in ("forecast_z", "loo_r2"):
        np.testing.assert_allclose(
            audit_history[metric], live_history[metric], rtol=1e-2, atol=1e-2
        )
    for name, outcome in live.latest.outcomes.items():
        assert audited.latest.outcomes[name].verdict == outcome.verdict
    return audited


def snapshot_files():
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path().iterdir()}


@pytest.mark.parametrize("fault", FAULTS)
def test_stored_study_audit_matches_live_monitoring(fault):
    inject_fault, expected = FAULTS[fault]
    study = make_study(startup=10, direction="maximize", storage="sqlite:///study.db")
    _, live = run_study(inject_fault, 30, study)
    assert get_alert_sequence(assert_audit_matches(live, "sqlite:///study.db")) == expected


def test_concurrent_trial_forecasts_match_live_monitoring():
    study = make_study(directions=["minimize", "maximize"])
    live = gpmonitor.watch(study, mlflow=False)
    for _ in range(4):
        batch = [(trial := study.ask(), evaluate_mixed_space(trial)) for _ in range(3)]
        for trial, value in reversed(batch):
            study.tell(trial, [value, trial.params["x"] - trial.params["dose"]])
    live.close()
    trials, before, models = study.trials, get_process_state(), study.sampler._gprs_cache_list
    assert_audit_matches(live, study)
    assert study.trials == trials and study.sampler._gprs_cache_list is models
    assert get_process_state() == before


@pytest.mark.parametrize(("penalty", "batch", "expected"), [(0, 1, []), (1e4, 3, ["outlier"])])
def test_ax_client_audit_matches_live_monitoring(penalty, batch, expected):
    client = make_client()
    noise = np.random.default_rng(0).normal(0, 0.3, 12)
    noise[10] += penalty
    live = gpmonitor.watch(client, mlflow=False)
    errors = iter(noise)
    run_client(
        client, 12 if batch == 1 else 5, lambda p: {"cost": compute_cost(p) + next(errors)}, batch
    )
    live.close()
    client.save_to_json_file("before.json")
    state = get_process_state()
    assert (
        get_alert_sequence(assert_audit_matches(live, client if penalty else "before.json"))
        == expected
    )
    assert get_process_state() == state
    client.save_to_json_file("after.json")
    assert Path("before.json").read_bytes() == Path("after.json").read_bytes()


def test_service_client_with_known_noise_and_a_failure_matches_live_monitoring():
    client = AxClient(random_seed=0, verbose_logging=False)
    live = gpmonitor.watch(client, mlflow=False)
    client.create_experiment(
        [{"name": "x", "type": "range", "bounds": [-2.0, 2.0]}],
        objectives={"cost": ObjectiveProperties(minimize=True)},
    )
    for _ in range(8):
        point, index = client.get_next_trial()
        if index == 1:
            client.log_trial_failure(index)
        else:
            client.complete_trial(index, {"cost": (point["x"] ** 2, 0.1)})
    client.save_to_json_file("client.json")
    assert assert_audit_matches(live, "client.json").failed == [1]


def test_campaign_without_gp_uses_a_shadow_model():
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(evaluate_quadratic, n_trials=15)
    monitor = gpmonitor.audit(study)
    assert "the one that GPSampler would fit" in monitor.notes[-1] and not monitor.alerts
    assert isinstance(study.sampler, optuna.samplers.TPESampler)
    study.sampler = optuna.samplers.GPSampler()
    expected = gpmonitor.diagnose(study).outcomes["objective"].metrics["loo_r2"]
    assert monitor.latest.outcomes["objective"].metrics["loo_r2"] == expected

    run_client(client := make_client(method="random_search"), 6)
    monitor = gpmonitor.audit(client)
    assert "the one that Ax would fit" in monitor.notes[-1]
    assert "loo_r2" in monitor.latest.outcomes["cost"].metrics


def create_stored_study(storage, name="first"):
    study = make_study(startup=99, storage=storage, study_name=name)
    study.set_metric_names(["loss"])
    study.optimize(evaluate_quadratic, n_trials=4)
    return [trial.value for trial in study.trials]


@pytest.mark.parametrize("kind", ["url", "path", "wal", "journal"])
def test_a_storage_is_not_modified(kind):
    name = "my 100% study.dat" if kind != "url" else "study.db"
    if kind == "journal":
        values = create_stored_study(
            optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(name))
        )
    else:
        values = create_stored_study(storage := optuna.storages.RDBStorage("sqlite:///study.db"))
        storage.remove_session()
        storage.engine.dispose()
        Path("study.db").rename(name)
    if kind == "wal":
        with closing(sqlite3.connect(name)) as database:
            database.execute("PRAGMA journal_mode = wal")
    before = snapshot_files()
    history = gpmonitor.audit(f"sqlite:///{name}" if kind == "url" else name).history()
    assert history.observed.tolist() == values and set(history.outcome) == {"loss"}
    assert snapshot_files() == before


@pytest.mark.skipif(not find_postgres_programs(), reason="PostgreSQL is not installed")
def test_a_database_server_is_not_modified():
    with run_postgres_server("studies", "empty") as server:
        values = create_stored_study(f"{server}studies")
        read_only = "?options=-c+default_transaction_read_only%3Don"
        assert gpmonitor.audit(f"{server}studies{read_only}").history().observed.tolist() == values
        with pytest.raises(ValueError, match="lacks Optuna's tables"):
            gpmonitor.audit(f"{server}empty")
        engine = sqlalchemy.create_engine(f"{server}empty", poolclass=sqlalchemy.NullPool)
        assert sqlalchemy.inspect(engine).get_table_names() == []


def test_invalid_storage_is_rejected_and_unchanged():
    create_stored_study("sqlite:///two.db")
    create_stored_study("sqlite:///two.db", "second")
    with closing(sqlite3.connect("other.db")) as database:
        database.execute("CREATE TABLE runs (id)")
    Path("empty.db").touch()
    Path("other.json").write_text('{"a": 1}')
    before = snapshot_files()
    for source, options, message in [
        ("two.db", {}, "holds 2 studies: first, second. Choose one"),
        ("two.db", {"study": "secnd"}, "Did you mean 'second'"),
        ("two.db", {"maximize": "loss"}, "maximize cannot be used with an Optuna study"),
        ("other.db", {}, "lacks Optuna's tables"),
        ("sqlite:///empty.db", {}, "lacks Optuna's tables"),
        ("sqlite:///missing.db", {}, "There is no file .*missing.db"),
        ("other.json", {}, "is not what an Ax client's save_to_json_file writes"),
        (make_study(), {}, "needs 2 results"),
        (np.zeros((3, 2)), {}, "audit cannot read a ndarray"),
    ]:
        with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
            gpmonitor.audit(source, **options)
    assert len(gpmonitor.audit("two.db", study="second").history()) == 4
    assert snapshot_files() == before


@pytest.mark.parametrize(
    "url_template",
    [
        "postgresql+psycopg2://ann:{secret}@127.0.0.1:{port}/lab",
        "postgresql+psycopg2://ann:x@{secret}@/lab?host=127.0.0.1&port={port}",
        "postgresql+psycopg2://127.0.0.1:{port}/lab?password={secret}",
        "postgresql+psycopg2://ann:{secret}/lab",
        "nosuchdb://ann:{secret}@127.0.0.1:{port}/lab",
        "postgresql:/ann:{secret}@127.0.0.1:{port}/lab",
    ],
)
def test_a_password_is_redacted_from_the_error(url_template):
    secret = "hunter2"
    with pytest.raises((ValueError, FileNotFoundError)) as raised:
        gpmonitor.audit(url_template.format(secret=secret, port=get_free_port()))
    assert secret not in "".join(traceback.format_exception(raised.value))
