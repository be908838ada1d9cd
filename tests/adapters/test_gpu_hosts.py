"""Hosts that fit their GP on a GPU."""

import pytest
import torch

import gpmonitor
from tests.helpers.hosts import (
    compute_cost,
    evaluate_quadratic,
    get_monitor_errors,
    get_process_state,
    make_client,
    make_study,
    predict_with_ax,
    run_client,
    seed_everything,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def test_ax_suggests_the_same_points_and_is_scored_on_its_own_forecast():
    def run_campaign(attach):
        seed_everything()
        client = make_client(torch_device="cuda")
        monitor = attach(client)
        outcome = run_client(client, 8), torch.cuda.get_rng_state().tolist(), get_process_state()
        return client, monitor, outcome

    run_campaign(lambda client: None)  # the first fit imports modules that add warning filters
    client, monitor, watched = run_campaign(lambda client: gpmonitor.watch(client, mlflow=False))
    assert watched == run_campaign(lambda client: None)[2]

    ((index, point),) = client.get_next_trials(1).items()
    mean, sd = predict_with_ax(client, point, "cost")
    client.complete_trial(index, {"cost": compute_cost(point)})
    monitor.close()
    assert client._generation_strategy.adapter.generator.surrogate.model.train_targets.is_cuda
    last = monitor.history().iloc[-1]
    assert last.forecast_z == pytest.approx((compute_cost(point) - mean) / sd, abs=1e-5)
    assert last.source == "host" and not get_monitor_errors(monitor)


def test_optuna_is_unchanged_with_cuda_as_default_device():
    def run_campaign(*callbacks):
        seed_everything()
        study = make_study()
        study.optimize(evaluate_quadratic, n_trials=9, callbacks=callbacks)
        return [trial.params for trial in study.trials], torch.cuda.get_rng_state().tolist()

    with torch.device("cuda"), gpmonitor.Monitor(mlflow=False) as monitor:
        assert run_campaign(monitor) == run_campaign()
    assert monitor.history().forecast_z[5:].notna().all() and not get_monitor_errors(monitor)
