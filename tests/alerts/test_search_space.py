"""Stepped, integer, fixed and missing parameter values, as the hosts declare them."""

from dataclasses import replace
from itertools import product

import numpy as np
import optuna
import pytest
import torch
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig
from botorch.models import MixedSingleTaskGP
from optuna.distributions import FloatDistribution, IntDistribution

import gpmonitor
from gpmonitor.adapter import create_adapter
from gpmonitor.alerts.coverage import compute_coverage, sample_search_space
from gpmonitor.campaign import Parameter, ParameterUsage, scale_to_unit
from gpmonitor.evaluation.raw_model import evaluate_raw_model
from gpmonitor.evaluation.response_surface import SLICE_POINT_COUNT, _make_grid
from gpmonitor.evaluation.suggestions import _sample_alternatives
from gpmonitor.labels import Labels
from tests.helpers.alerts import get_first_alert, sample_inputs
from tests.helpers.hosts import get_monitor_errors, make_client
from tests.helpers.repair import create_study
from tests.helpers.rule_inputs import make_rule_input, make_trials


def read_optuna_parameter(distribution):
    study = create_study()
    study.tell(study.ask({"x": distribution}), 0.0)
    return create_adapter(study).campaign().parameters[0]


def read_ax_parameter(config):
    return create_adapter(make_client(parameters=[config])).campaign().parameters[0]


def assert_takes_values(parameter, values):
    values = np.array(values, dtype=float)
    sampled = np.unique(sample_search_space([parameter]))
    assert sampled == pytest.approx(scale_to_unit([parameter], values[:, None])[:, 0])
    assert _make_grid(parameter, SLICE_POINT_COUNT) == pytest.approx(values)


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        (FloatDistribution(0, 1, step=0.05), np.arange(21) / 20),
        (FloatDistribution(0, 3, step=1.5), [0, 1.5, 3]),
        (FloatDistribution(0.5, 2.5, step=1), [0.5, 1.5, 2.5]),
        (IntDistribution(0, 100, step=25), [0, 25, 50, 75, 100]),
        (IntDistribution(0, 1), [0, 1]),
        (IntDistribution(1, 8, log=True), range(1, 9)),
    ],
)
def test_only_valid_optuna_values_are_sampled(distribution, expected):
    assert_takes_values(read_optuna_parameter(distribution), expected)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (RangeParameterConfig("x", (0, 1), "float", step_size=0.05), np.arange(21) / 20),
        (RangeParameterConfig("x", (0, 100), "int", step_size=25), [0, 25, 50, 75, 100]),
        (RangeParameterConfig("x", (1, 8), "int", scaling="log"), range(1, 9)),
        (ChoiceParameterConfig("x", [16, 32, 256], "int", is_ordered=True), [16, 32, 256]),
    ],
)
def test_only_valid_ax_values_are_sampled(config, expected):
    assert_takes_values(read_ax_parameter(config), expected)


@pytest.mark.parametrize("scale", [1, 50])
def test_only_the_categories_of_a_raw_model_are_sampled(scale):
    x, y = sample_inputs(12)
    x[:, 1] = np.arange(12) % 3 / 2
    model = MixedSingleTaskGP(torch.tensor(x), torch.tensor(y)[:, None], cat_dims=[1])
    adapter = create_adapter(model, train=(scale * x, y) if scale > 1 else None)
    evaluation = evaluate_raw_model(adapter, Labels(), None).models["objective"]
    assert_takes_values(evaluation.surrogate.data.parameters[1], scale * np.array([0, 0.5, 1]))


def test_a_very_fine_step_is_continuous():
    parameter = read_optuna_parameter(FloatDistribution(0, 1, step=1e-9))
    assert parameter == Parameter("x", 0, 1)


def test_trials_in_the_corners_of_a_stepped_space_have_not_converged():
    space = dict.fromkeys("ab", FloatDistribution(0, 1, step=0.05))
    study = create_study()
    for a, b in product([1, 0.95, 0.9, 0.1, 0.05, 0], repeat=2):
        study.add_trial(
            optuna.trial.create_trial(params={"a": a, "b": b}, distributions=space, value=a + b)
        )
    (outcome,) = gpmonitor.diagnose(study).outcomes.values()
    assert outcome.verdict == "trust"
    assert "converged" not in [alert.rule for alert in outcome.findings]


def test_suggestions_are_compared_with_valid_points():
    parameters = (Parameter("a"), Parameter("b", discrete=True, levels=(0, 0.25, 1)))
    x, y = sample_inputs(12)
    x[:, 1] = np.resize(parameters[1].levels, 12)
    data = make_rule_input(make_trials(x, y), parameters=parameters).observations
    assert set(_sample_alternatives(data)[:, 1]) == {0, 0.25, 1}


def test_a_sweep_covers_a_space_with_a_fixed_parameter():
    a = np.linspace(0, 1, 40)
    rule_input = make_rule_input(
        make_trials(np.c_[a, np.full(40, 3)], a),
        parameters=(Parameter("a"), Parameter("b", 3, 3)),
        metrics={"lengthscale/a": 0.3, "lengthscale/b": 1},
    )
    assert compute_coverage(rule_input) == 1


def test_an_envelope_has_the_levels_of_all_ranges():
    first = Parameter("x", 0, 1, discrete=True, levels=(0, 0.5, 1))
    usage = ParameterUsage.from_parameter(first)
    assert usage.add_range(replace(first, high=2, levels=(0, 2))).envelope.levels == (0, 0.5, 1, 2)
    assert not usage.add_range(Parameter("x", 0, 5, discrete=True)).envelope.discrete


def run_pruned_trials(suggest_before_pruning):
    def evaluate_objective(trial):
        if trial.number >= 10:
            suggest_before_pruning(trial)
            raise optuna.TrialPruned
        return trial.suggest_float("x", 0, 1) + len(trial.suggest_categorical("c", ["u", "vv"]))

    study = create_study()
    with gpmonitor.watch(study, mlflow=False) as monitor:
        study.optimize(evaluate_objective, n_trials=10)
        for _ in range(5):
            study.enqueue_trial({"x": 1.0})
        study.optimize(evaluate_objective, n_trials=5)
    assert not get_monitor_errors(monitor)
    return monitor


def test_repeating_omits_a_category_that_pruned_trials_lack():
    monitor = run_pruned_trials(lambda trial: trial.suggest_float("x", 0, 1))
    assert "all ran at x = 1. None gave" in get_first_alert(monitor, "repeating").message


def test_trials_without_parameters_are_not_repeats():
    monitor = run_pruned_trials(lambda trial: None)
    assert "repeating" not in [alert.rule for alert in monitor.alerts]
