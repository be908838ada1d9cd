"""Variants of SingleTaskGP on the data of `reference_metrics`, and a loop that observes them."""

import torch
from botorch.models import SingleTaskGP
from botorch.models.transforms.input import InputStandardize, Normalize
from gpytorch.kernels import MaternKernel, RQKernel, ScaleKernel

import gpmonitor
from tests.helpers.reference_metrics import BOUNDS, perturb_hyperparameters, sample_data

TWO_OUTPUTS = torch.Size([2])


def make_single_task_gp(x, y, variances=None, **options):
    options.setdefault("input_transform", Normalize(3, bounds=BOUNDS))
    return perturb_hyperparameters(SingleTaskGP(x, y, variances, **options))


def make_variances(y):
    return torch.linspace(0.5, 3, y.numel(), dtype=y.dtype).reshape(y.shape)


def _make_matern_kernel(nu):
    kernel = MaternKernel(nu, ard_num_dims=3, batch_shape=TWO_OUTPUTS)
    return ScaleKernel(kernel, batch_shape=TWO_OUTPUTS)


# The output count, and a function from the targets to the model's options.
EXACT_MODELS = {
    "default": (1, lambda y: {}),
    "fixed noise": (1, lambda y: {"variances": make_variances(y)}),
    "two outputs": (2, lambda y: {}),
    "two outputs, fixed noise": (2, lambda y: {"variances": make_variances(y)}),
    "learned bounds": (1, lambda y: {"input_transform": Normalize(3)}),
    "standardized inputs": (1, lambda y: {"input_transform": InputStandardize(3)}),
    "matern 1.5": (2, lambda y: {"covar_module": _make_matern_kernel(1.5)}),
    "matern 2.5": (2, lambda y: {"covar_module": _make_matern_kernel(2.5)}),
    "other kernel": (2, lambda y: {"covar_module": RQKernel(batch_shape=TWO_OUTPUTS)}),
    "shared kernel": (2, lambda y: {"covar_module": RQKernel(ard_num_dims=3)}),
}


def build_exact_model(name, n=14):
    """Return a model of the first `n` of 20 rows, and all 20 inputs and targets."""
    output_count, make_options = EXACT_MODELS[name]
    x, y = sample_data(20, outputs=output_count)
    return make_single_task_gp(x[:n], y[:n], **make_options(y[:n])), x, y


def observe_in_turn(*models, **options):
    """Return a closed monitor that observed `models` without an error."""
    with gpmonitor.Monitor(mlflow=False, **options) as monitor:
        for model in models:
            monitor.observe(model)
    assert not [alert for alert in monitor.alerts if alert.rule == "monitor_error"]
    return monitor
