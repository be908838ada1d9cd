"""Follows each piece of advice in the middle of a BoTorch loop that resumes from its journal."""

import gpytorch
import numpy as np
import pytest
import torch
from botorch.acquisition import qLogExpectedImprovement, qLogNoisyExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import ModelListGP, SingleTaskGP, SingleTaskVariationalGP
from botorch.models.transforms import Normalize

import gpmonitor
from tests.helpers import comparison
from tests.helpers.alerts import evaluate_hill, fit_model, sample_inputs
from tests.helpers.remedies import (
    UNIT_BOUNDS,
    assert_healthy,
    continue_loop,
    get_open_alert,
    make_boundary_history,
    make_faulty_history,
    make_noisy_pairs,
    measure_slope,
    observe_models,
    register_advice,
    run_snippet,
    suggest_point,
)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def make_clustered_data():
    x, _ = sample_inputs(40)
    x[10:] = [0.6, 0.4] + 1e-4 * (x[10:] - 0.5)
    return x, evaluate_hill(x)


def observe_growing_data(x, y, **options):
    """Observe two steps, from which the monitor infers that the rows are chronological."""
    return observe_models(fit_model(x[:-2], y[:-2]), fit_model(x, y), **options)


@register_advice("BoTorch", "outlier", "drift")
@pytest.mark.parametrize("rule", ["outlier", "drift"])
@pytest.mark.parametrize("deletes_rows", [False, True])
def test_correcting_or_deleting_faulty_rows(rule, deletes_rows):
    x, y, correct = make_faulty_history(rule)
    rows = list(get_open_alert(observe_growing_data(x, y), rule).trials)
    if deletes_rows:
        x, y = np.delete(x, rows, axis=0), np.delete(y, rows)
    else:
        y[rows] = correct[rows]
    _, model, _ = continue_loop(fit_model, x, y)
    assert assert_healthy(model, rule).metrics["loo_rmse"] < 3


@register_advice("BoTorch", "noise_increase")
def test_stating_a_variance_for_each_row():
    x, y, _ = make_faulty_history("noise_increase")
    onset = get_open_alert(observe_growing_data(x, y), "noise_increase").trials[0]

    def fit_advised_model(x, y):
        variances = np.where(np.arange(len(y)) < onset, 1.0, 15.0**2)
        tensors = map(torch.tensor, (x, y[:, None], variances[:, None]))
        return comparison.fit_model(SingleTaskGP(*tensors))

    _, model, _ = continue_loop(fit_advised_model, x, y)
    points = sample_inputs(200, seed=1)[0]
    errors = [
        np.abs(
            m.posterior(torch.tensor(points)).mean.detach().numpy()[:, 0] - evaluate_hill(points)
        ).mean()
        for m in (fit_model(x, y), model)
    ]
    assert errors[1] < errors[0]
    assert_healthy(model, "noise_increase")


@register_advice("BoTorch", "noise_mismatch", "overconfident")
@pytest.mark.parametrize(
    ("rule", "offset", "variance"), [("noise_mismatch", 0, 36), ("overconfident", 1e-5, None)]
)
def test_changing_the_noise(rule, offset, variance):
    x, y = make_noisy_pairs(offset)
    get_open_alert(observe_models(fit_model(x, y, 0.01), mute={"noise_mismatch"} - {rule}), rule)
    _, model, _ = continue_loop(lambda x, y: fit_model(x, y, variance), x, y)
    assert assert_healthy(model, rule).metrics["noise_sd"] == pytest.approx(6, rel=0.5)


@register_advice("BoTorch", "unscaled_inputs")
def test_normalizing_the_inputs():
    x, y = sample_inputs(30)
    scale = np.array([5000.0, 1.0])
    bounds = torch.tensor(np.array([0 * scale, scale]))
    alert = get_open_alert(observe_models(fit_model(x * scale, y)), "unscaled_inputs")

    def fit_advised_model(x, y):
        names = run_snippet(alert, "Normalize", Normalize=Normalize, d=2, bounds=bounds)
        return fit_model(x, y, input_transform=names["input_transform"])

    _, model, monitor = continue_loop(
        fit_advised_model, x * scale, y, lambda p: evaluate_hill(p / scale), bounds
    )
    assert assert_healthy(model, "unscaled_inputs").verdict == "trust"
    assert monitor.latest.outcomes["objective"].findings == []


@register_advice("BoTorch", "fit_failed")
@pytest.mark.parametrize(
    ("objective", "make_model"),
    [
        ("ExactMarginalLogLikelihood", SingleTaskGP),
        ("SumMarginalLogLikelihood", lambda x, y: ModelListGP(SingleTaskGP(x, y))),
        ("VariationalELBO", lambda x, y: SingleTaskVariationalGP(x, y, inducing_points=12)),
    ],
)
def test_fitting_a_model_that_was_not_fitted(objective, make_model):
    x, y = sample_inputs(20, noise=3)
    y = (y - 50) / 25

    def build_model(x, y):
        return make_model(torch.tensor(x), torch.tensor(y)[:, None])

    def fit_advised_model(x, y):
        model = build_model(x, y)
        names = run_snippet(alert, objective, model=model, train_X=x, **vars(gpytorch.mlls))
        fit_gpytorch_mll(names["mll"], optimizer_kwargs={"options": {"maxiter": 60}})
        return model

    unfitted = build_model(x, y)
    unfitted.posterior(torch.tensor(x))  # initializes a variational distribution
    alert = get_open_alert(observe_models(unfitted), "fit_failed")
    _, model, _ = continue_loop(
        fit_advised_model, x, y, lambda point: (evaluate_hill(point) - 50) / 25
    )
    assert assert_healthy(model, "fit_failed").metrics["loo_r2"] > 0.7


def test_standardizing_results_after_a_poor_fit():
    x, y = sample_inputs(20)
    likelihood = gpytorch.likelihoods.GaussianLikelihood()
    model = SingleTaskGP(
        *map(torch.tensor, (x, y[:, None])), None, likelihood, outcome_transform=None
    )
    model.covar_module.lengthscale = 0.3
    get_open_alert(observe_models(model), "fit_failed")
    assert assert_healthy(continue_loop(fit_model, x, y)[1], "fit_failed").verdict == "trust"


@register_advice("BoTorch", "ill_conditioned")
def test_fitting_the_noise_of_clustered_points():
    x, y = make_clustered_data()
    with gpytorch.settings.min_fixed_noise(double_value=1e-14):
        model = SingleTaskGP(*map(torch.tensor, (x, y[:, None], 0 * y[:, None])))
    model.covar_module.lengthscale = 0.4
    get_open_alert(observe_models(model), "ill_conditioned")
    _, model, _ = continue_loop(fit_model, x, y)
    assert assert_healthy(model, "ill_conditioned").metrics["condition_number"] < 1e10


@register_advice("BoTorch", "low_precision")
def test_converting_to_float64():
    x, y = make_clustered_data()
    alert = get_open_alert(observe_models(fit_model(x, y, dtype=torch.float32)), "low_precision")
    tensors = {"train_X": x, "train_Y": y, "bounds": [[0, 0], [1, 1]]}
    names = run_snippet(
        alert, "double", **{n: torch.tensor(v, dtype=torch.float32) for n, v in tensors.items()}
    )
    x, y = names["train_X"].numpy(), names["train_Y"].numpy()
    _, model, monitor = continue_loop(fit_model, x, y, limits=names["bounds"])
    assert_healthy(model, "low_precision")
    assert "low_precision" not in [a.rule for a in monitor.latest.outcomes["objective"].findings]


@register_advice("BoTorch", "repeating")
def test_passing_pending_points():
    x = np.r_[sample_inputs(10)[0], [[0.3, 0.3]] * 5]
    y = evaluate_hill(x) + np.random.default_rng(1).normal(size=15)
    alert = get_open_alert(observe_growing_data(x, y), "repeating")
    names = {"model": fit_model(x, y), "train_X": torch.tensor(x)}
    names["qLogNoisyExpectedImprovement"] = qLogNoisyExpectedImprovement
    batch = np.empty((0, 2))
    for _ in range(3):
        pending = torch.tensor(batch) if len(batch) else None
        acquisition = run_snippet(alert, "acquisition", X_pending=pending, **names)["acquisition"]
        batch = np.r_[batch, suggest_point(acquisition)]
    assert len(np.unique(np.r_[x[-1:], batch].round(2), axis=0)) == 4
    observe_models(fit_model(np.r_[x, batch], np.r_[y, evaluate_hill(batch)]))


@register_advice("BoTorch", "at_boundary")
def test_widening_the_bounds():
    x, y = make_boundary_history()
    get_open_alert(observe_models(fit_model(x, y), bounds=UNIT_BOUNDS), "at_boundary")
    bounds, labels = torch.tensor([[0, 0], [2, 1]]).double(), {"a": (0, 2), "b": (0, 1)}

    def fit_advised_model(x, y):
        return fit_model(x, y, input_transform=Normalize(2, bounds=bounds))

    point, model, _ = continue_loop(fit_advised_model, x, y, measure_slope, bounds, bounds=labels)
    assert measure_slope(point) > y.max()
    assert_healthy(model, "at_boundary", bounds=labels)


@register_advice("BoTorch", "skewed_outcome")
@pytest.mark.parametrize(("sign", "relative_sd"), [(1, None), (1, 0.06), (-1, 0.06)])
def test_the_code_from_compare_survives_a_later_result_of_zero(sign, relative_sd, monkeypatch):
    monkeypatch.setattr("gpmonitor.evaluation.cross_validation.FOLDS", 4)

    def to_tensors(x, y):
        train_y = torch.tensor(y)[:, None]
        variances = relative_sd and (relative_sd * train_y) ** 2 + 1e-4
        return {"train_X": torch.tensor(x), "train_Y": train_y, "train_Yvar": variances}

    def fit_advised_model(x, y):
        names = to_tensors(x, y)
        exec(lines, names)
        return names["model"]

    x, y = sample_inputs(24, noise=0.5)
    y = sign * np.exp(y / 8)
    model = comparison.fit_model(SingleTaskGP(**to_tensors(x, y)))
    get_open_alert(observe_models(model), "skewed_outcome")
    lines = gpmonitor.compare(model).lines["objective"]
    assert_healthy(fit_advised_model(x, y), "skewed_outcome")
    _, model, _ = continue_loop(fit_advised_model, x, y, lambda _: [0.0])
    best = model.posterior(torch.tensor(x)).mean.max().detach()
    suggest_point(qLogExpectedImprovement(model, best))
