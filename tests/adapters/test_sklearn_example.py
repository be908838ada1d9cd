"""The example plug-in, found through its entry point."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

import gpmonitor
from gpmonitor import adapter
from tests.helpers.docs import run_examples
from tests.helpers.reference_metrics import (
    BOUNDS,
    assert_metrics,
    compute_scores,
    sample_data,
    to_numpy,
)

EXAMPLE = Path(__file__).parents[2] / "examples" / "sklearn_adapter"
X, Y = map(to_numpy, sample_data(20, outputs=2))


@pytest.fixture(autouse=True)
def install_example(tmp_path, monkeypatch):
    """Create the distribution metadata that installing the example would."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    ((group, entries),) = project["entry-points"].items()
    info = tmp_path / "gpmonitor_sklearn-0.1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text(f"[{group}]\nsklearn = {entries['sklearn']}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLE)
    adapter._get_installed_adapters.cache_clear()
    yield
    adapter._get_installed_adapters.cache_clear()


def test_documented_example_runs(capsys):
    run_examples("adapters.md")
    assert float(capsys.readouterr().out) > 0.9


def fit_regressor(n, y, normalize=True):
    kernel = 2.0 * Matern([30, 2, 12], nu=2.5) + WhiteKernel(0.05)
    return GaussianProcessRegressor(kernel, optimizer=None, normalize_y=normalize).fit(X[:n], y[:n])


@pytest.mark.parametrize("normalize", [True, False])
def test_scores_equal_scikit_learns_own(normalize):
    model = fit_regressor(14, Y, normalize)
    outcomes = gpmonitor.diagnose(model, test=(X[14:], Y[14:]), bounds=BOUNDS).outcomes.values()
    mean, sd = model.predict(X[14:], return_std=True)
    for k, outcome in enumerate(outcomes):
        assert_metrics(outcome.metrics, compute_scores("test", Y[14:, k], mean[:, k], sd[:, k]))
        assert outcome.importance == pytest.approx({"x0": 4 / 7, "x1": 2 / 7, "x2": 1 / 7})
    jacobian = -14 * np.log(Y[:14].std(0)).sum() if normalize else 0
    total = sum(outcome.metrics["log_marginal_likelihood"] for outcome in outcomes)
    assert total == pytest.approx(model.log_marginal_likelihood() + jacobian)


def test_a_loop_that_refits_one_estimator():
    model = fit_regressor(14, Y[:, 0])
    mean, sd = model.predict(X[14:15], return_std=True)
    with gpmonitor.Monitor(mlflow=False) as monitor:
        monitor.observe(model)
        monitor.observe(model.fit(X[:15], Y[:15, 0]))
    assert monitor.history()["forecast_z"][1] == pytest.approx((Y[14, 0] - mean[0]) / sd[0])


def test_unsupported_models_are_rejected():
    with pytest.raises(ValueError, match="not fitted"):
        gpmonitor.diagnose(GaussianProcessRegressor())
    with pytest.raises(TypeError, match=r"cannot read .*GaussianProcessClassifier"):
        gpmonitor.diagnose(GaussianProcessClassifier())
    with pytest.raises(TypeError, match="train cannot be used with a GaussianProcess"):
        gpmonitor.diagnose(fit_regressor(14, Y), train=(X, Y))
