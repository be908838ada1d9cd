"""The advice of the rules about the search, followed in a BoTorch loop."""

from functools import partial

import numpy as np
import pytest
import torch
from botorch.acquisition import (
    LogExpectedImprovement,
    UpperConfidenceBound,
    qLogNoisyExpectedImprovement,
)
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood

import gpmonitor
from tests.helpers.alerts import evaluate_hill, fit_model, get_alert_sequence, sample_inputs
from tests.helpers.remedies import (
    UNIT_BOUNDS,
    get_open_alert,
    observe_models,
    register_advice,
    run_snippet,
)


class Loop:
    """Selects from a pool of candidates, with hyperparameters that are fitted once."""

    def __init__(self, monitor, x, measure):
        self.monitor, self.measure, self.rng = monitor, measure, np.random.default_rng(1)
        self.x, self.y = torch.tensor(x), torch.tensor(measure(x))[:, None]
        self.hyperparameters = dict(fit_model(x, measure(x)).named_parameters())

    def run_until(self, transition, make_acquisition, width=1.0, max_steps=20):
        for _ in range(max_steps):
            model = SingleTaskGP(self.x, self.y)
            model.load_state_dict(self.hyperparameters, strict=False)
            self.monitor.observe(model)
            if transition in get_alert_sequence(self.monitor):
                return
            pool = width * (1.2 * self.rng.random((100, 1, self.x.shape[1])) - 0.1).clip(0, 1)
            with torch.no_grad():
                point = pool[make_acquisition(model)(torch.tensor(pool)).argmax()]
            self.x = torch.cat([self.x, torch.tensor(point)])
            self.y = torch.cat([self.y, torch.tensor(self.measure(point))[:, None]])
        pytest.fail(f"No {transition!r} in {get_alert_sequence(self.monitor)}.")

    def follow_advice(self, rule):
        alert = get_open_alert(self.monitor, rule)

        def make_acquisition(model):
            classes = {
                c.__name__: c for c in (LogExpectedImprovement, qLogNoisyExpectedImprovement)
            }
            names = {"model": model, "train_X": self.x, "train_Y": self.y, **classes}
            return run_snippet(alert, "acquisition", **names)["acquisition"]

        torch.manual_seed(0)
        self.run_until(f"-{rule}", make_acquisition)


def measure_peak(x):
    return np.exp(-3 * ((x - 0.6) ** 2).sum(axis=-1))


@register_advice("BoTorch", "wrong_direction", "over_exploration", "under_exploration")
@pytest.mark.parametrize(
    ("rule", "dimension", "beta", "width"),
    [
        ("wrong_direction", 2, 1, 1),
        ("over_exploration", 4, 1e3, 1),
        ("under_exploration", 3, 1, 0.1),
    ],
)
def test_replacing_the_acquisition_function(rule, dimension, beta, width):
    labels = {"bounds": [(0, 1)] * dimension, "minimize": rule == "wrong_direction"}
    with gpmonitor.Monitor("loop", mlflow=False, **labels) as monitor:
        loop = Loop(monitor, sample_inputs(6 * dimension, dimension)[0], measure_peak)
        loop.run_until(rule, partial(UpperConfidenceBound, beta=beta), width)
        best_before = loop.y.min() if labels["minimize"] else -loop.y.max()
        loop.follow_advice(rule)
    assert (loop.y.min() if labels["minimize"] else -loop.y.max()) < best_before


@register_advice("BoTorch", "stale_model")
def test_rebuilding_a_stale_model():
    x, y = sample_inputs(15)
    stale = fit_model(x[:14], y[:14])
    alert = get_open_alert(observe_models(*[stale] * 5), "stale_model")
    names = {"train_X": torch.tensor(x), "train_Y": torch.tensor(y)[:, None]}
    model = run_snippet(alert, "SingleTaskGP", SingleTaskGP=SingleTaskGP, **names)["model"]
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    assert get_alert_sequence(observe_models(model))[-1] == "-stale_model"


@register_advice("BoTorch", "no_feasible_trial")
@pytest.mark.parametrize(("limits", "fires"), [((None, 0), True), ((0, None), False)])
def test_correcting_the_sign_of_a_constraint(limits, fires):
    x = sample_inputs(25)[0]
    model = SingleTaskGP(torch.tensor(x), torch.tensor(np.c_[evaluate_hill(x), 1 + x[:, 0]]))
    diagnosis = gpmonitor.diagnose(
        model, bounds=UNIT_BOUNDS, outcome_names=["gain", "slack"], constraints={"slack": limits}
    )
    findings = diagnosis.outcomes["gain"].findings
    expected = [(x[:, 0].argmin(),)] if fires else []
    assert [alert.trials for alert in findings if alert.rule == "no_feasible_trial"] == expected
