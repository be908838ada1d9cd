"""Ax with non-default strategies, clients and storage."""

import numpy as np
import pytest
import torch
from ax.adapter.registry import Generators
from ax.api.client import Client
from ax.api.configs import StorageConfig
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.generation_strategy.generator_spec import GeneratorSpec
from ax.generation_strategy.transition_criterion import MinTrials
from ax.generators.torch.botorch_modular.surrogate import ModelConfig, SurrogateSpec
from ax.service.ax_client import AxClient
from ax.service.utils.instantiation import ObjectiveProperties
from ax.storage.sqa_store.db import create_all_tables, get_engine, init_engine_and_session_factory
from botorch.models import SingleTaskGP
from gpytorch.kernels import MaternKernel

import gpmonitor
from tests.helpers.hosts import (
    MIXED_SPACE,
    compute_cost,
    get_monitor_errors,
    make_client,
    predict_with_ax,
    run_client,
)


def get_last_forecast(monitor):
    assert not get_monitor_errors(monitor)
    outcome = monitor.latest.outcomes["cost"]
    assert outcome.source == "host"
    return outcome.metrics["forecast_mean"], outcome.metrics["forecast_sd"]


def test_a_custom_strategy_that_chooses_among_models():
    configs = [
        ModelConfig(SingleTaskGP, name="default"),
        ModelConfig(SingleTaskGP, covar_module_class=MaternKernel, name="Matern"),
    ]
    model = GeneratorSpec(Generators.BOTORCH_MODULAR, {"surrogate_spec": SurrogateSpec(configs)})
    nodes = [
        GenerationNode(
            "fill", [GeneratorSpec(Generators.UNIFORM, {"seed": 0})], [MinTrials(4, "fit")]
        ),
        GenerationNode("fit", [model]),
    ]
    client = make_client()
    client.set_generation_strategy(GenerationStrategy(nodes=nodes))
    monitor = gpmonitor.watch(client, mlflow=False)
    point = run_client(client, 5)[-1]
    assert list(monitor.history().source) == ["shadow"] * 4 + ["host"]
    assert get_last_forecast(monitor) == pytest.approx(predict_with_ax(client, point, "cost"))


def test_progressions_and_early_stopping():
    client = make_client()
    monitor = gpmonitor.watch(client, mlflow=False)
    for _ in range(8):
        ((index, point),) = client.get_next_trials(1).items()
        for epoch in (1, 2) if index in (2, 6) else (1, 2, 3):
            client.attach_data(index, {"cost": compute_cost(point) + 3 - epoch}, progression=epoch)
        (client.mark_trial_early_stopped if index in (2, 6) else client.complete_trial)(index)
    outcome, history = monitor.latest.outcomes["cost"], monitor.history()
    assert "step" in client._generation_strategy.adapter.parameters
    assert get_last_forecast(monitor) == pytest.approx(predict_with_ax(client, point, "cost"))
    assert list(history.observed.isna()) == [index in (2, 6) for index in range(8)]
    assert outcome.metrics["observed"] == compute_cost(point)
    assert list(outcome.loo.trial) == list(range(7))
    assert set(outcome.importance) == {"x", "rate"}


def test_the_quality_method():
    pytest.importorskip("numpyro", reason="Ax's fully Bayesian fit needs botorch[fully_bayesian]")
    client = make_client(method="quality")
    spec = client._generation_strategy.nodes_by_name["MBM"].generator_specs[0]
    (config,) = spec.generator_kwargs["surrogate_spec"].model_configs
    config.mll_options.update(warmup_steps=8, num_samples=8, thinning=2, max_tree_depth=2)
    run_client(client, 5)
    monitor = gpmonitor.watch(client, mlflow=False)
    (point,) = run_client(client, 1)
    assert get_last_forecast(monitor) == pytest.approx(
        predict_with_ax(client, point, "cost"), rel=1e-4
    )
    assert set(monitor.latest.outcomes["cost"].importance) == {"x", "rate"}


def test_the_service_client():
    def run_campaign(monitored):
        torch.manual_seed(0)
        client = AxClient(random_seed=0, verbose_logging=False)
        monitor = gpmonitor.watch(client, mlflow=False) if monitored else None
        client.create_experiment(
            [
                {"name": "x", "type": "range", "bounds": [-2.0, 2.0]},
                {"name": "rate", "type": "range", "bounds": [1e-4, 1.0], "log_scale": True},
                {"name": "solvent", "type": "choice", "values": MIXED_SPACE[2].values},
            ],
            objectives={"cost": ObjectiveProperties(minimize=True)},
            choose_generation_strategy_kwargs={"num_initialization_trials": 5},
        )
        for _ in range(7):
            point, index = client.get_next_trial()
            if index == 1:
                client.log_trial_failure(index)
            else:
                client.complete_trial(index, compute_cost(point))
        return client, monitor, point

    client, monitor, point = run_campaign(monitored=True)
    assert point == run_campaign(monitored=False)[2]
    assert get_last_forecast(monitor) == pytest.approx(predict_with_ax(client, point, "cost"))
    assert list(monitor.history().step) == list(range(7))
    assert set(monitor.latest.outcomes["cost"].importance) == {"x", "rate", "solvent"}
    client.save_to_json_file("service.json")
    assert (
        gpmonitor.diagnose(AxClient.load_from_json_file("service.json")).outcomes["cost"].n_train
        == 6
    )


def test_a_client_loaded_from_sql_resumes_its_campaign(tmp_path):
    storage = StorageConfig(url=f"sqlite:///{tmp_path}/ax.db")
    init_engine_and_session_factory(url=storage.url, force_init=True)
    create_all_tables(get_engine())
    client = make_client(storage=storage)
    with gpmonitor.watch(client, mlflow=False):
        run_client(client, 5)
        ((index, point),) = client.get_next_trials(1).items()
        expected = predict_with_ax(client, point, "cost")
    loaded = Client.load_from_database("bench", storage)
    monitor = gpmonitor.watch(loaded, mlflow=False)
    loaded.complete_trial(index, {"cost": compute_cost(point)})
    assert get_last_forecast(monitor) == pytest.approx(expected)
    assert np.isfinite(monitor.history().loo_r2[3:]).all()
