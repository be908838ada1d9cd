"""Lets gpmonitor read scikit-learn's GaussianProcessRegressor. docs/adapters.md explains it."""

from copy import deepcopy

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor

from gpmonitor.adapter import ModelAdapter, unsupported
from gpmonitor.campaign import Observations
from gpmonitor.surrogate import Exact
from gpmonitor.transforms import OutcomeMap


class KernelPrior:
    """A zero mean and a fitted kernel. Given two arguments, a kernel leaves out its white noise."""

    def __init__(self, kernel):
        self.kernel = kernel

    def at(self, x):
        return np.zeros(len(x)), self.kernel(x, x)

    def between(self, x, new):
        return np.zeros(len(new)), self.kernel(new, new).diagonal().copy(), self.kernel(x, new)


class SklearnAdapter(ModelAdapter):
    library = "scikit-learn"

    def __init__(self, model):
        if not isinstance(model, GaussianProcessRegressor):
            raise unsupported(model)
        if not hasattr(model, "kernel_"):
            raise ValueError("This GaussianProcessRegressor is not fitted. Call fit(X, y) first.")
        self.model = model

    def read(self, labels):
        targets = np.array(self.model.y_train_, float).reshape(len(self.model.X_train_), -1)
        outcomes = labels.outcomes(targets.shape[1])
        return [
            self.read_output(output_index, targets[:, output_index], o, labels)
            for output_index, o in enumerate(outcomes)
        ]

    def read_output(self, output_index, y, outcome, labels):
        model, kernel = self.model, deepcopy(self.model.kernel_)
        x = np.array(model.X_train_, float)
        parameters = labels.parameters(x)
        shift, scale = (
            np.ravel(model._y_train_mean)[output_index],
            np.ravel(model._y_train_std)[output_index],
        )
        to_model = OutcomeMap().then("standardize", shift, scale)
        return Exact(
            data=Observations(outcome, parameters, np.arange(len(y)), x, to_model.inverse(y)),
            encode=lambda inputs: inputs,
            to_model=to_model,
            x=x,
            y=y,
            prior=KernelPrior(kernel),
            fitted_noise=(kernel(x[:1]) - kernel(x[:1], x[:1])).item(),
            stated_noise=model.alpha * np.ones(len(y)),
            description={"model": "GaussianProcessRegressor"},
            **read_length_scales(kernel, parameters),
        )


def read_length_scales(kernel, parameters):
    length_scales = [v for name, v in kernel.get_params().items() if name.endswith("length_scale")]
    if len(length_scales) != 1 or np.size(length_scales[0]) != len(parameters):
        reason = "the kernel does not have one length scale for each input"
        return {"unavailable": {"importance": reason, "lengthscale": reason}}
    pairs = zip(parameters, np.ravel(length_scales[0]), strict=True)
    return {"lengthscales": {p.name: s / (p.high - p.low) for p, s in pairs if p.high > p.low}}
