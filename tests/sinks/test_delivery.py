"""The sender as a real child process."""

import logging
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import gpmonitor
from gpmonitor.sinks.config import resolve_mlflow_destination
from gpmonitor.sinks.launcher import build_module_command
from gpmonitor.sinks.manager import DeliveryManager, shut_down_sender
from gpmonitor.sinks.urls import get_environment_urls
from gpmonitor.storage.delivery_state import (
    UrlDestination,
)
from tests.helpers.records import (
    get_metric_points,
    get_sender_processes,
    has_ended,
    make_alert,
    make_record,
)
from tests.helpers.servers import get_free_port, wait_until


def create_manager(*urls, **options):
    defaults = {"mlflow": False, "tracking_uri": None, "experiment": None, "run_id": None}
    return DeliveryManager(urls=urls, **defaults | options)


@pytest.fixture
def new_senders():
    shut_down_sender()
    yield get_sender_processes
    shut_down_sender()
    assert get_sender_processes() == []


@pytest.mark.parametrize(
    "url", ["hunter2", "https://", "https://host:hunter2/", "slack://hunter2", "nope://hunter2"]
)
def test_an_invalid_url_raises_immediately_and_is_not_echoed(url, capfd):
    levels = logging.getLevelNamesMapping()
    with pytest.raises(ValueError, match="Entry 2 of notify") as raised:
        create_manager("http://127.0.0.1:1/fine", url)
    assert "hunter2" not in str(raised.value) + "".join(capfd.readouterr())
    assert logging.getLevelNamesMapping() == levels


def test_the_environment_may_hold_several_urls(monkeypatch):
    monkeypatch.setenv("GPMONITOR_NOTIFY", " a://1?to=x,y,b://2, c://3\nd://4 ")
    assert get_environment_urls() == ["a://1?to=x,y", "b://2", "c://3", "d://4"]
    monkeypatch.setenv("GPMONITOR_NOTIFY", "oops")
    with pytest.raises(ValueError, match="Entry 1 of GPMONITOR_NOTIFY"):
        create_manager()
    assert create_manager(urls_from_environment=False).get_errors() == {}


def test_options_override_the_environment_and_ids_stay_with_their_store(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "mlflow", raising=False)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///a.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "ambient")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "7")
    destination, uri = resolve_mlflow_destination(tmp_path, None, None, None)
    assert uri == f"sqlite:///{tmp_path}/a.db"
    assert (destination.experiment, destination.experiment_id) == ("ambient", "7")
    destination, _ = resolve_mlflow_destination(tmp_path, "sqlite:///b.db", None, None)
    assert (destination.experiment, destination.experiment_id) == ("ambient", None)
    destination, _ = resolve_mlflow_destination(tmp_path, None, "mine", None)
    assert (destination.experiment, destination.experiment_id) == ("mine", None)


def test_no_sender_starts_without_destinations(campaign_store, new_senders):
    create_manager().ensure_sender(campaign_store)
    assert new_senders() == []


def test_monitors_share_one_sender_across_closes_and_environments(
    campaign_store, listener, new_senders, monkeypatch
):
    other = campaign_store.journal.open_campaign("cd", "other", "ax")
    first, second = create_manager(listener.url), create_manager(listener.url)
    for manager, store in ((first, campaign_store), (second, other)):
        monkeypatch.setenv("CAMPAIGN_NAME", store.name)
        manager.ensure_sender(store)
        store.append_event("alert", make_alert())
    (sender,) = wait_until(new_senders)
    assert "s3cr3t" not in " ".join(sender.cmdline())
    first.close()
    assert "screen" in [body["campaign"] for body in listener.received] and not has_ended(sender)
    second.close()
    second.close()  # idempotent
    assert len(listener.received) == 2
    first.ensure_sender(campaign_store)
    first.close()
    assert new_senders() == [sender] and not has_ended(sender)


def test_a_dead_sender_is_restarted_by_a_step_and_by_closing(campaign_store, listener, new_senders):
    manager = create_manager(listener.url)
    for rule in ("a", "b"):
        manager.ensure_sender(campaign_store)
        (sender,) = wait_until(new_senders)
        sender.kill()
        wait_until(lambda sender=sender: has_ended(sender))
        campaign_store.append_event("alert", make_alert(rule))
    manager.close()
    assert [body["rule"] for body in listener.received] == ["a", "b"]
    assert not any(manager.get_errors().values())


def test_a_sender_that_cannot_start_is_reported(
    campaign_store, listener, tmp_path, monkeypatch, new_senders
):
    (libraries := tmp_path / "libraries").mkdir()
    (libraries / "filelock.py").write_text("raise ImportError('a broken install')")
    monkeypatch.setattr(sys, "path", ["", str(libraries), *sys.path])
    manager = create_manager(listener.url)
    manager.ensure_sender(campaign_store)
    manager.close()
    assert "a broken install" in manager.get_errors()["sender"]


def test_the_sender_is_this_copy_of_the_package(tmp_path, monkeypatch):
    (other := tmp_path / "gpmonitor").mkdir()
    (other / "__init__.py").touch()
    monkeypatch.chdir(Path(gpmonitor.__file__).parents[1])
    monkeypatch.setattr(sys, "path", ["", str(tmp_path), *sys.path])
    command, environment = build_module_command("unused")
    script = "import importlib.util as u; print(u.find_spec('gpmonitor').origin)"
    origin = subprocess.check_output([*command[:2], "-c", script], env=environment, text=True)
    assert origin.strip() == gpmonitor.__file__


def test_a_failing_url_is_reported_and_its_backlog_is_retained(campaign_store, listener, capsys):
    subject = UrlDestination.from_url(listener.url).subject
    listener.get_status = lambda body: 503
    manager = create_manager(listener.url)
    manager.ensure_sender(campaign_store)
    campaign_store.append_event("alert", make_alert())
    manager.close()
    assert "503" in manager.get_errors()[subject]
    assert f"1 for {subject}" in capsys.readouterr().err
    replaced = create_manager(f"http://127.0.0.1:{get_free_port()}/new")
    replaced.ensure_sender(campaign_store)
    assert replaced.get_errors()[subject] is None
    replaced.close()
    listener.get_status = lambda body: 200
    restored = create_manager(listener.url)
    restored.ensure_sender(campaign_store)
    restored.close()
    assert len(listener.received) == 1 and restored.get_errors()[subject] is None
    assert all(
        b"s3cr3t" not in f.read_bytes()
        for f in campaign_store.journal.path.parent.glob("*.db*")
        if f.is_file()
    )


def test_a_run_opened_after_attaching_is_used_and_left_open(campaign_store, shared_store, tmp_path):
    uri, client = shared_store
    campaign_store.append_event("step", make_record(0))
    script = f"""
        import mlflow, os, pathlib, psutil
        from gpmonitor.storage.journal import Journal
        from gpmonitor.sinks.manager import DeliveryManager

        pathlib.Path("filelock.py").write_text("raise SystemExit('the user has such a file')")
        manager = DeliveryManager(
            mlflow=True, tracking_uri=None, experiment=None, run_id=None, urls=()
        )
        mlflow.set_tracking_uri({uri!r})
        with mlflow.start_run(experiment_id="0") as run:
            for _ in range(2):
                manager.ensure_sender(Journal(pathlib.Path("gpmonitor.db")).list_campaigns()[0])
            manager.close()
            assert mlflow.get_run(manager.run_id).info.status == "RUNNING"
            assert manager.run_id == run.info.run_id and not any(manager.get_errors().values())
        print(manager.run_id)
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert get_metric_points(client, process.stdout.strip(), "/loo_r2") == [(0, 0.0)]
    assert process.stderr.count("mlflow ui --backend-store-uri") == 1


@pytest.mark.parametrize(("user_value", "expected"), [(None, "true"), ("false", "false")])
def test_telemetry_is_off_unless_the_user_enables_it(user_value, expected):
    environment = {k: v for k, v in os.environ.items() if k != "MLFLOW_DISABLE_TELEMETRY"}
    environment |= {"MLFLOW_DISABLE_TELEMETRY": user_value} if user_value else {}
    script = (  # MLflow itself is never imported here
        "import os, sys, gpmonitor.sinks.worker as s; s.prepare_process(); "
        "print(os.environ['MLFLOW_DISABLE_TELEMETRY'], 'mlflow' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == [expected, "False"]


def test_a_lock_that_cannot_be_created_is_reported_and_retried(campaign_store, listener, capfd):
    journal_path = campaign_store.journal.path
    (blocking_file := journal_path.with_name(f".{journal_path.name}.locks")).touch()
    manager = create_manager(listener.url)
    manager.ensure_sender(campaign_store)
    campaign_store.append_event("alert", make_alert())
    manager.close()
    assert blocking_file.name in manager.get_errors()[UrlDestination.from_url(listener.url).subject]
    assert "gpmonitor sync" in capfd.readouterr().err
    blocking_file.unlink()
    manager.ensure_sender(campaign_store)
    manager.close()
    assert len(listener.received) == 1 and not any(manager.get_errors().values())
