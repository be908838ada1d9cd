"""Monitor a BoTorch loop by observing each fitted model, with a custom threshold."""

import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from botorch.test_functions import Branin
from gpytorch.mlls import ExactMarginalLogLikelihood

import gpmonitor

torch.manual_seed(0)
branin = Branin(negate=True)
bounds = branin.bounds
lower, upper = bounds
x = lower + (upper - lower) * torch.rand(8, 2, dtype=torch.float64)

weak_ranking = gpmonitor.Threshold("loo_kendall_tau", below=0.5, for_steps=3, min_points=15)
monitor = gpmonitor.Monitor("branin", parameter_names=["a", "b"], rules=[weak_ranking])

for _ in range(15):
    y = branin(x)[:, None]
    model = SingleTaskGP(x, y, input_transform=Normalize(2, bounds=bounds))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    monitor.observe(model)
    acquisition = LogExpectedImprovement(model, best_f=y.max())
    candidate, _ = optimize_acqf(acquisition, bounds, q=1, num_restarts=4, raw_samples=128)
    x = torch.cat([x, candidate])

print(monitor.history()[["step", "n_train", "loo_r2", "forecast_z", "verdict"]])
