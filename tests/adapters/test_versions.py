"""Behavior when a later host version removes a private attribute."""

import optuna
import pytest
from ax.api.client import Client

import gpmonitor
from gpmonitor.adapter import NoGaussianProcessError
from gpmonitor_adapters.optuna import adapter as optuna_adapter
from tests.helpers.hosts import (
    evaluate_quadratic,
    get_monitor_errors,
    make_client,
    make_study,
    run_client,
)


class IncompatibleSampler(optuna.samplers.GPSampler):
    """Hides its model cache except during sampling."""

    def __getattribute__(self, name):
        if name == "_gprs_cache_list" and not self.__dict__.get("is_sampling"):
            raise AttributeError(name)
        return super().__getattribute__(name)

    def sample_relative(self, *arguments):
        self.is_sampling = True
        try:
            return super().sample_relative(*arguments)
        finally:
            self.is_sampling = False


def test_optuna_gets_one_alert_that_resolves_with_a_supported_version():
    study = make_study()
    study.sampler = IncompatibleSampler(seed=0, n_startup_trials=3)
    with gpmonitor.watch(study, mlflow=False, auto_switch=True) as monitor:
        study.optimize(evaluate_quadratic, n_trials=6)
    (alert,) = get_monitor_errors(monitor)
    assert f"cannot read optuna {optuna.__version__}" in alert.message
    assert "supports optuna 4.5 to" in alert.message
    assert len(monitor.history()) == 6
    study.sampler = optuna.samplers.GPSampler(seed=0, n_startup_trials=3)
    with gpmonitor.watch(study, mlflow=False) as monitor:
        study.optimize(evaluate_quadratic, n_trials=2)
    assert [alert.state for alert in get_monitor_errors(monitor)] == ["firing", "resolved"]


def test_unreadable_client_keeps_running(monkeypatch):
    client = make_client()
    with monkeypatch.context() as patch:
        patch.delattr(client, "_maybe_experiment")
        patch.delattr(Client, "_maybe_experiment", raising=False)
        monitor = gpmonitor.watch(client, mlflow=False)
    assert len(run_client(client, 2)) == 2
    (alert,) = monitor.alerts
    assert "supports ax-platform 1.3" in alert.message


def run_with_one_failure(monkeypatch, raise_error):
    study = make_study(startup=100)
    with gpmonitor.watch(study, mlflow=False) as monitor:
        study.optimize(evaluate_quadratic, n_trials=3)
        with monkeypatch.context() as patch:
            patch.setattr(optuna_adapter, "fit_shadow", lambda *arguments: raise_error())
            study.optimize(evaluate_quadratic, n_trials=1)
        study.optimize(evaluate_quadratic, n_trials=1)
        return monitor.alerts


@pytest.mark.parametrize(
    ("raise_error", "expected_subject"),
    [
        (lambda: None.missing, "model"),
        (lambda: gpmonitor.missing, "model"),
        (lambda: __import__("gpmonitor.missing"), "model"),
        (lambda: optuna.missing, "host version"),
        (lambda: optuna.Study.missing, "host version"),
        (lambda: __import__("optuna.missing"), "host version"),
    ],
)
def test_only_a_name_missing_from_the_host_is_a_version_error(
    monkeypatch, raise_error, expected_subject
):
    alerts = run_with_one_failure(monkeypatch, raise_error)
    assert [(a.subject, a.state) for a in alerts if a.rule == "monitor_error"] == [
        (expected_subject, "firing"),
        (expected_subject, "resolved"),
    ]


@pytest.mark.parametrize("parts", [("No GP for Temp. (K).", "Use a GP."), ("No GP. Use one.",)])
def test_no_gp_preserves_cause_and_action(monkeypatch, parts):
    def raise_error():
        raise NoGaussianProcessError(*parts)

    alert = next(a for a in run_with_one_failure(monkeypatch, raise_error) if a.rule == "no_gp")
    assert (alert.message, alert.action) == (*parts, "")[:2]
