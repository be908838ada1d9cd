"""A monitored BoTorch loop behaves exactly like an unmonitored one."""

import copy
import pickle

import torch
from botorch.acquisition import qLogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood

import gpmonitor
from tests.helpers.hosts import get_monitor_errors, get_process_state, seed_everything

BOUNDS = torch.tensor([[0.0, 0.0], [5.0, 5.0]], dtype=torch.float64)


def run_loop(observe):
    seed_everything()
    x = 5 * torch.rand(6, 2, dtype=torch.float64)
    for _ in range(3):
        y = x.sin().sum(1, keepdim=True)
        model = SingleTaskGP(x, y, input_transform=Normalize(2))
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        observe(model)
        saved = pickle.dumps(copy.deepcopy(model).state_dict()["likelihood.noise_covar.raw_noise"])
        acquisition = qLogExpectedImprovement(model, y.max())
        x = torch.cat(
            [x, optimize_acqf(acquisition, BOUNDS, q=2, num_restarts=2, raw_samples=16)[0]]
        )
    assert b"gpmonitor" not in pickle.dumps(model)
    return x.tolist(), pickle.loads(saved).tolist(), get_process_state()


def test_the_campaign_and_the_process_are_unchanged():
    run_loop(lambda model: None)  # BoTorch's own lazy imports add warning filters
    with gpmonitor.Monitor("loop") as monitor:
        monitored = run_loop(monitor.observe)
    assert monitored == run_loop(lambda model: None)
    assert not get_monitor_errors(monitor)
    assert list(monitor.history().n_train) == [6, 8, 10]
