"""Which rows Ax fits and ranks: early stopping, transfer learning, weighted sums, fidelities."""

import numpy as np
import pytest
from ax.adapter.cross_validation import cross_validate
from ax.adapter.transfer_learning.adapter import transfer_learning_generator_specs_constructor
from ax.api.configs import RangeParameterConfig
from ax.core import ChoiceParameter, ObservationFeatures, ParameterType, RangeParameter
from ax.core.auxiliary import AuxiliaryExperimentPurpose
from ax.core.auxiliary_source import AuxiliarySource
from ax.generation_strategy.generation_strategy import GenerationNode, GenerationStrategy
from botorch.models import MultiTaskGP

import gpmonitor
from gpmonitor.storage.snapshot import ReportSnapshot
from gpmonitor_adapters.ax.adapter import AxAdapter
from tests.helpers.hosts import get_monitor_errors, make_client, predict_with_ax

SPACE = [RangeParameterConfig("x", (0.0, 1.0), "float")]


def compute_cost(x, epoch=50):
    return (x - 0.3) ** 2 + 2 - epoch / 25


def run_epochs(client, index, x, last_epoch):
    for epoch in range(10, last_epoch + 1, 10):
        client.attach_data(index, {"cost": compute_cost(x, epoch)}, progression=epoch)


@pytest.fixture
def stopped_client():
    """Twelve trials, of which every third is stopped early."""
    client = make_client(parameters=SPACE, initialization_budget=2, initialize_with_center=False)
    for index, x in enumerate(np.random.default_rng(0).random(12).tolist()):
        client.attach_trial({"x": x})
        is_stopped = index % 3 == 1
        run_epochs(client, index, x, 20 + 10 * (index % 2) if is_stopped else 50)
        (client.mark_trial_early_stopped if is_stopped else client.complete_trial)(index)
    return client


def test_the_shadow_and_its_folds_have_the_stopped_trials_and_their_steps(stopped_client):
    run_epochs(stopped_client, stopped_client.attach_trial({"x": 0.5}), 0.5, 10)
    points = [0.2, 0.5, 0.8]
    test = {"x": points}, {"cost": list(map(compute_cost, points))}
    shadow = gpmonitor.diagnose(stopped_client, refit=True, test=test).outcomes["cost"]
    stopped_client.get_next_trials(1)
    host = gpmonitor.diagnose(stopped_client).outcomes["cost"]
    assert (shadow.source, host.source, shadow.n_train) == ("shadow", "host", 13)
    np.testing.assert_allclose(shadow.loo, host.loo, rtol=1e-3, atol=1e-4)
    # Without its step, a stopped trial is mispredicted by 0.8 or more.
    assert shadow.metrics["cv_rmse"] < 0.1
    assert shadow.metrics["test_rmse"] < 0.1
    assert not [alert for alert in shadow.findings if alert.severity != "info"]


def test_a_forecast_is_for_the_step_that_the_trial_reached(stopped_client):
    with gpmonitor.watch(stopped_client, mlflow=False) as monitor:
        ((index, point),) = stopped_client.get_next_trials(1).items()
        run_epochs(stopped_client, index, point["x"], 40)
        stopped_client.complete_trial(index)
    features = ObservationFeatures(point, metadata={"step": (40 - 20) / (50 - 20)})
    expected = stopped_client._generation_strategy.adapter.predict([features])[0]["cost"][0]
    assert not get_monitor_errors(monitor)
    assert monitor.history().forecast_mean.iloc[-1] == pytest.approx(expected)
    assert monitor.latest.outcomes["cost"].n_train == 13


def test_transfer_learning_scores_the_target_experiment():
    source, client = make_client(parameters=SPACE), make_client(parameters=SPACE)
    source._experiment.name = "source"
    for host, count, offset in ((source, 7, 3), (client, 5, 0)):
        for x in np.random.default_rng(count).random(count).tolist():
            host.complete_trial(host.attach_trial({"x": x}), {"cost": compute_cost(x) + offset})
    purpose = AuxiliaryExperimentPurpose.TRANSFERABLE_EXPERIMENT
    sources = [AuxiliarySource(source._experiment)]
    client._experiment.auxiliary_experiments_by_purpose[purpose] = sources
    specs, _ = transfer_learning_generator_specs_constructor(
        model_class=MultiTaskGP, use_model_selection=False
    )
    client.set_generation_strategy(GenerationStrategy(nodes=[GenerationNode("transfer", specs)]))
    with gpmonitor.watch(client, mlflow=False) as monitor:
        ((index, point),) = client.get_next_trials(1).items()
        client.complete_trial(index, {"cost": compute_cost(point["x"])})
        outcome = monitor.latest.outcomes["cost"]
    assert not get_monitor_errors(monitor)
    forecast = outcome.metrics["forecast_mean"], outcome.metrics["forecast_sd"]
    assert forecast == pytest.approx(predict_with_ax(client, point, "cost"))
    assert list(outcome.loo.trial) == list(range(5))
    folds = cross_validate(client._generation_strategy.adapter)
    folds.sort(key=lambda fold: fold.observed.features.trial_index)
    expected = [fold.predicted.means[0] for fold in folds]
    assert list(outcome.loo["mean"]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("attached_from", [0, 4])
def test_each_metric_of_a_weighted_sum_is_taken_at_the_best_trial(attached_from):
    client = make_client("2*a - b", ["c <= 0"], SPACE)
    results = [(0.1, 0.04, 0), (0.9, 0.0, 1), (0.25, 0.25, 0), (0.9, 3.0, 0), (0.0, 0.0, 0)]
    for index, values in enumerate(results):
        if index == attached_from:
            monitor = gpmonitor.watch(client, mlflow=False)
        client.attach_trial({"x": index / 5})
        client.complete_trial(index, dict(zip("abc", map(float, values), strict=True)))
    history, snapshot = monitor.history(), monitor._recorder.read_store(ReportSnapshot.load)
    monitor.close()
    assert list(history[history.outcome == "a"].best_value) == [0.1, 0.1, 0.25, 0.25, 0.25]
    assert list(history[history.outcome == "b"].best_value) == [0.04, 0.04, 0.25, 0.25, 0.25]
    assert [snapshot.outcomes[name].best_trial for name in "abc"] == [2, 2, None]


@pytest.mark.parametrize(
    "parameter",
    [
        RangeParameter("level", ParameterType.FLOAT, 0, 2, is_fidelity=True, target_value=2),
        ChoiceParameter("level", ParameterType.INT, [0, 1, 2], True, True, target_value=2),
    ],
)
def test_only_the_target_fidelity_or_task_counts(parameter):
    client = make_client(parameters=SPACE)
    client._experiment.search_space.add_parameter(parameter)
    for level, cost in ((0, 1.0), (2, 5.0), (2, 4.0), (1, 2.0)):
        index = client.attach_trial({"x": cost / 9, "level": parameter.cast(level)})
        client.complete_trial(index, {"cost": cost})
    campaign = AxAdapter(client).campaign()
    assert campaign.get_observations(campaign.outcomes[0]).find_best_row() == 2
