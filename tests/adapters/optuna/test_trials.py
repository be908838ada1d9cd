import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution

import gpmonitor
from gpmonitor.campaign import PendingTrial
from gpmonitor_adapters.optuna import OptunaAdapter
from tests.helpers.hosts import evaluate_quadratic, make_study

SPACE = {"x": FloatDistribution(0, 1)}


def test_incremental_reads_equal_fresh_reads_and_reuse_trials():
    study = make_study(startup=100)
    adapter = OptunaAdapter(study)
    rng = np.random.default_rng(0)
    running = []
    for _ in range(60):
        previous = adapter.campaign()
        if running and rng.random() < 0.5:
            study.tell(running.pop(rng.integers(len(running))), rng.random())
        else:
            running.append(study.ask(SPACE))
        campaign = adapter.campaign()
        assert campaign == OptunaAdapter(study).campaign()
        assert campaign.pending == tuple(PendingTrial(t.number, t.params) for t in running)
        assert set(map(id, previous.trials)) <= set(map(id, campaign.trials))


@pytest.mark.parametrize(("microsecond", "expected"), [(0, False), (250, True)])
def test_equal_times_in_whole_seconds_are_no_sign_of_an_import(microsecond, expected):
    study = make_study()
    trial = optuna.trial.create_trial(params={"x": 0.5}, distributions=SPACE, value=1.0)
    trial.datetime_start = trial.datetime_start.replace(microsecond=microsecond)
    trial.datetime_complete = trial.datetime_start
    study.add_trial(trial)
    assert OptunaAdapter(study).campaign().trials[0].is_imported is expected


def test_pending_requires_every_modeled_parameter():
    study = make_study()
    study.optimize(evaluate_quadratic, n_trials=2)
    study.ask().suggest_float("x", -2, 2)
    study.enqueue_trial({"x": 1.0, "y": 2.0})
    assert OptunaAdapter(study).campaign().pending == (PendingTrial(3, {"x": 1.0, "y": 2.0}),)


def test_all_parameters_reports_ranges_and_exclusions():
    study = make_study()
    common = SPACE | {"constant": FloatDistribution(1, 1)}
    study.tell(study.ask(common | {"moved": FloatDistribution(0, 2)}), 1.0)
    study.tell(study.ask(common | {"moved": FloatDistribution(1, 5), "extra": SPACE["x"]}), 2.0)
    campaign = OptunaAdapter(study).campaign()
    usages = {usage.name: usage for usage in campaign.all_parameters}
    assert [parameter.name for parameter in campaign.parameters] == ["x"]
    assert {name: usage.exclusion for name, usage in usages.items()} == (
        {"x": None, "constant": "fixed", "moved": "range_changed", "extra": "conditional"}
    )
    moved = usages["moved"]
    ranges = [(p.low, p.high) for p in (moved.first, moved.latest, moved.envelope)]
    assert ranges == [(0, 2), (1, 5), (0, 5)]


def test_partial_fixed_sampler_is_evaluated_without_the_fixed_parameter():
    study = make_study(startup=8)
    base_sampler = study.sampler
    study.optimize(evaluate_quadratic, n_trials=8)
    study.sampler = optuna.samplers.PartialFixedSampler({"y": 5.0}, base_sampler)
    shadow = gpmonitor.diagnose(study).outcomes["objective"]
    study.optimize(evaluate_quadratic, n_trials=1)
    host = gpmonitor.diagnose(study).outcomes["objective"]
    model = base_sampler._gprs_cache_list[0]
    precision = np.linalg.inv(model.kernel().detach().numpy() + model.noise_var.item() * np.eye(8))
    targets = model._y_train.numpy().ravel()
    residuals = precision @ targets / precision.diagonal()
    expected_r2 = 1 - (residuals**2).mean() / targets.var()
    assert (shadow.source, host.source) == ("shadow", "host")
    assert host.metrics["loo_r2"] == pytest.approx(expected_r2)
    assert shadow.metrics["loo_r2"] == pytest.approx(expected_r2, abs=1e-4)
    assert [p.exclusion for p in OptunaAdapter(study).campaign().all_parameters] == [None, "fixed"]
    assert gpmonitor.audit(study).history()["importance/y"].notna().any()
