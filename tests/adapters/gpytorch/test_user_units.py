"""`train=` for models of manually scaled data, against models that scale the data themselves."""

import numpy as np
import pytest
import torch
from botorch import models
from botorch.models import transforms

import gpmonitor
from gpmonitor.evaluation.units import find_map
from gpmonitor.transforms import OutcomeMap
from tests.helpers import model_zoo
from tests.helpers.hosts import get_monitor_errors

BOUNDS = torch.tensor([[20.0, 1e-3], [80.0, 10.0]], dtype=torch.float64)
UNIT = torch.rand(18, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
X = torch.stack([20 + 60 * UNIT[:, 0], 1e-3 * 1e4 ** UNIT[:, 1]], -1)
Y = 100 + 30 * torch.stack([(3 * UNIT[:, 0]).sin() + UNIT[:, 1], UNIT.prod(-1)], -1)
NAMED_BOUNDS = {"x0": (20, 80), "x1": (1e-3, 10)}


def standardize_columns(values):
    return (values - values.mean(0)) / values.std(0)


def build_scaled(targets, variances=None, dtype=torch.float64):
    inputs = UNIT[: len(targets)]
    return models.SingleTaskGP(
        inputs.to(dtype), standardize_columns(targets).to(dtype), variances, outcome_transform=None
    )


def build_reference(values, variances=None, is_log=False):
    log_bounds = torch.stack([BOUNDS[:, 0], BOUNDS[:, 1].log10()], -1)
    inputs = transforms.ChainedInputTransform(
        log=transforms.input.Log10([1]), unit=transforms.Normalize(2, bounds=log_bounds)
    )
    steps = {"log": transforms.Log()} if is_log else {}
    outcome = transforms.ChainedOutcomeTransform(
        **steps, standardize=transforms.Standardize(values.shape[1])
    )
    return models.SingleTaskGP(
        X[: len(values)], values, variances, input_transform=inputs, outcome_transform=outcome
    )


def assert_same_outcomes(actual, expected, rel=1e-6):
    assert actual.outcomes.keys() == expected.outcomes.keys()
    for name, outcome in expected.outcomes.items():
        assert actual.outcomes[name].metrics == pytest.approx(outcome.metrics, rel=rel)
        assert actual.outcomes[name].loo.to_numpy(float) == pytest.approx(
            outcome.loo.to_numpy(float), rel=rel
        )


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("is_log", [False, True])
@pytest.mark.parametrize("output_count", [1, 2])
def test_every_metric_is_in_the_users_units(sign, is_log, output_count):
    values = Y[:14, :output_count]
    options = {"bounds": NAMED_BOUNDS, "test": (X[14:], Y[14:, :output_count])}
    model = build_scaled(sign * (values.log() if is_log else values))
    actual = gpmonitor.diagnose(model, train=(X[:14], values), **options)
    reference = build_reference(values, is_log=is_log)
    assert_same_outcomes(actual, gpmonitor.diagnose(reference, minimize=sign < 0, **options))
    best = values.amax(0) if sign > 0 else values.amin(0)
    assert [o.metrics["best_value"] for o in actual.outcomes.values()] == best.tolist()


def test_float32_and_stated_noise():
    values, variances = Y[:, :1], torch.full((18, 1), 4.0, dtype=torch.float64)
    model = build_scaled(values, (variances / values.var()).float(), torch.float32)
    actual = gpmonitor.diagnose(model, train=(X, values), bounds=NAMED_BOUNDS)
    expected = gpmonitor.diagnose(build_reference(values, variances), bounds=NAMED_BOUNDS)
    assert_same_outcomes(actual, expected, rel=1e-3)
    assert actual.outcomes["objective"].metrics["noise_sd"] == pytest.approx(2)


def test_a_list_of_models_with_different_rows():
    values = Y.clone()
    values[15:, 1] = torch.nan
    model = models.ModelListGP(build_scaled(Y[:, :1]), build_scaled(Y[:15, 1:]))
    reference = models.ModelListGP(build_reference(Y[:, :1]), build_reference(Y[:15, 1:]))
    assert_same_outcomes(
        gpmonitor.diagnose(model, train=(X, values), bounds=NAMED_BOUNDS),
        gpmonitor.diagnose(reference, bounds=NAMED_BOUNDS),
    )


def test_refit_is_in_the_users_units():
    model = build_scaled(Y[:7, :1])
    scaled = gpmonitor.diagnose(model, refit=True).outcomes["objective"]
    actual = gpmonitor.diagnose(model, train=(X[:7], Y[:7, 0]), refit=True).outcomes["objective"]
    expected = scaled.metrics["cv_rmse"] * Y[:7, 0].std().item()
    assert actual.metrics["cv_rmse"] == pytest.approx(expected)


def test_compare_is_in_the_users_units():
    model, values = build_scaled(Y[:8, :1]), Y[:8, 0]
    scaled, actual = (
        gpmonitor.compare(model, train=train).table.set_index("model").nlpd["current"]
        for train in (None, (X[:8], values))
    )
    assert actual == pytest.approx(scaled + values.std().log().item())


def test_forecasts_across_restandardizing_and_a_restart():
    for row_counts in ((10, 11, 12), (13, 14)):
        with gpmonitor.Monitor("scaled", mlflow=False) as monitor:
            for n in row_counts:
                monitor.observe(build_scaled(-Y[:n, :1]), train=(X[:n], Y[:n, :1]))
    history = monitor.history()
    assert not get_monitor_errors(monitor)
    assert list(history.best_value) == [Y[:n, 0].min().item() for n in range(10, 15)]
    assert list(history.observed[1:]) == Y[10:14, 0].tolist()
    for step, n in enumerate(range(10, 14), start=1):
        posterior = build_reference(Y[:n, :1]).posterior(X[n : n + 1], observation_noise=True)
        assert history.forecast_mean[step] == pytest.approx(posterior.mean.item())
        assert history.forecast_sd[step] == pytest.approx(posterior.variance.sqrt().item())


@pytest.mark.parametrize(
    "name",
    [
        "MixedSingleTaskGP",
        "MultiTaskGP",
        "KroneckerMultiTaskGP",
        "SingleTaskMultiFidelityGP",
        "EnsembleMapSaasSingleTaskGP",
        "SingleTaskVariationalGP",
    ],
)
def test_each_family_scales_with_its_units(name):
    model = model_zoo.build_zoo_case(name).model
    fit = gpmonitor.adapter.create_adapter(model).read(gpmonitor.labels.Labels())
    inputs, values = fit[0].data.inputs, np.column_stack([gp.data.values for gp in fit])
    before = gpmonitor.diagnose(model, test=(inputs, values))
    train = (3 * inputs + 7, 50 * values + 1000)
    after = gpmonitor.diagnose(model, train=train, test=train)
    for key, outcome in before.outcomes.items():
        metrics = after.outcomes[key].metrics
        for metric in ("loo_rmse", "test_rmse", "noise_sd"):
            assert metrics[metric] == pytest.approx(50 * outcome.metrics[metric])
        density = outcome.metrics["log_marginal_likelihood"] - values.size * np.log(50)
        assert metrics["log_marginal_likelihood"] == pytest.approx(density)
        assert after.outcomes[key].importance == pytest.approx(outcome.importance)


def test_a_preference_model_takes_its_points_and_comparisons():
    pairs = torch.tensor([[i, i + 1] if Y[i, 0] > Y[i + 1, 0] else [i + 1, i] for i in range(17)])
    model = models.PairwiseGP(UNIT, pairs)
    assert_same_outcomes(
        gpmonitor.diagnose(model, train=(X, pairs), test=(X, pairs)),
        gpmonitor.diagnose(model, test=(UNIT, pairs)),
    )


@pytest.mark.parametrize(
    ("inputs", "values", "cause"),
    [
        (X[:10], Y[:10, 0], "10 results for objective, but its model has 18"),
        (X, Y, "Y has 2 columns"),
        (X[:, :1], Y[:, 0], "X has 1 columns"),
        (X.flip(0), Y[:, 0].flip(0), "rows are in another order"),
        (X.flip(1), Y[:, 0], "columns are in another order"),
        (X, Y[:, 1], "Y does not match"),
        (X, Y[:, 0].clamp(max=140), "Y does not match"),
    ],
)
def test_other_data_are_rejected_with_the_cause(inputs, values, cause):
    with pytest.raises(ValueError, match=cause):
        gpmonitor.diagnose(build_scaled(Y[:, :1]), train=(inputs, values))


def test_random_scalings_are_recovered_beyond_the_data():
    generator, log = np.random.default_rng(0), OutcomeMap().then("log")
    for warp in [OutcomeMap(), log] * 100:
        source = 10 ** generator.uniform(-6, 6) * generator.uniform(1, 5, 12)
        scale = warp.forward(source).std() * generator.choice([-3, 0.2, 1])
        expected = warp.then("standardize", warp.forward(source).min(), scale)
        targets = expected.forward(source).astype(np.float32).astype(float)
        actual = find_map(source, targets, [OutcomeMap(), log])
        np.testing.assert_allclose(actual.forward(9 * source), expected.forward(9 * source), 1e-4)
