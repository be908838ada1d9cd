"""Small data sets, and expected values by brute force."""

import numpy as np
import torch
from scipy import stats
from sklearn.metrics import r2_score

import gpmonitor

BOUNDS = torch.tensor([[20.0, 0.5, -3.0], [80.0, 2.5, 3.0]], dtype=torch.float64)


def sample_data(n, seed=0, outputs=1):
    """Return inputs within BOUNDS, and positive targets on a scale far from 1."""
    rng = np.random.default_rng(seed)
    unit = torch.tensor(rng.random((n, 3)))
    signal = [torch.sin(4 * unit[:, 0] + k) + (k + 1) * unit[:, 1] for k in range(outputs)]
    noisy = torch.stack(signal, 1) + torch.tensor(rng.normal(0, 0.1, (n, outputs)))
    return BOUNDS[0] + unit * (BOUNDS[1] - BOUNDS[0]), 50 + 12 * noisy


def to_unit(x):
    return (x - BOUNDS[0]) / (BOUNDS[1] - BOUNDS[0])


def perturb_hyperparameters(model, seed=0):
    """Perturb the hyperparameters so that they differ, without the cost of a fit."""
    rng = np.random.default_rng(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            shift = torch.tensor(rng.uniform(0.02, 0.25, tuple(parameter.shape))).to(parameter)
            parameter += shift * parameter.abs().clamp(0.1, 1)
    return model


def to_numpy(tensor):
    return tensor.detach().double().numpy()


def diagnose_only_outcome(model, **options):
    (outcome,) = gpmonitor.diagnose(model, **options).outcomes.values()
    return outcome


def predict_left_out(mean, covariance, y, size=1):
    """Predict each block of `size` rows from the other rows, with a separate linear solve."""
    means, variances = [], []
    for held_out in np.arange(len(y)).reshape(-1, size):
        remaining = np.setdiff1d(np.arange(len(y)), held_out)
        cross = covariance[np.ix_(remaining, held_out)]
        gain = np.linalg.solve(covariance[np.ix_(remaining, remaining)], cross).T
        means += list(mean[held_out] + gain @ (y - mean)[remaining])
        variances += list(np.diag(covariance[np.ix_(held_out, held_out)] - gain @ cross))
    return np.array(means), np.sqrt(variances)


def compute_scores(prefix, observed, mean, sd):
    """Return the scores of Gaussian predictions. CRPS has tests of its own."""
    z = (observed - mean) / sd
    by_name = {
        "r2": r2_score(observed, mean),
        "kendall_tau": stats.kendalltau(observed, mean).statistic,
        "rmse": np.sqrt(np.mean((observed - mean) ** 2)),
        "coverage_95": np.mean(np.abs(z) <= stats.norm.ppf(0.975)),
        "z_sd": np.std(z),
        "nlpd": -stats.norm.logpdf(observed, mean, sd).mean(),
    }
    return {f"{prefix}_{name}": value for name, value in by_name.items()}


def assert_metrics(metrics, expected, tolerance=1e-8):
    for name, value in expected.items():
        np.testing.assert_allclose(metrics[name], value, tolerance, tolerance, err_msg=name)
