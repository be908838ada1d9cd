"""How a library fits each candidate, and the code that selects it.

This module exports all that a `Toolkit` subclass needs:

- `ModelConfig`, a candidate: a `Kernel`, a `Transform` (such as `IDENTITY` or `LOG`) and a `Noise`.
  `CurrentConfig` describes the user's model in the same terms.
- `FitConfig`, the result of `Toolkit.routine`: a `Hyperprior` for each hyperparameter. `FLAT` and
  `make_log_normal_prior` are common ones, and the constants below are BoTorch's defaults.
- `MapFitter`, which fits a stationary GP, and `minimize_loss`, its optimizer.
- `standardize_targets`, which clips infinite observations and standardizes the rest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gpmonitor.campaign import scale_to_unit
from gpmonitor.comparison.candidates import (
    IDENTITY,
    LOG,
    CurrentConfig,
    ModelConfig,
    Noise,
    Transform,
    get_candidate_transforms,
)
from gpmonitor.gp.fitting import minimize_loss
from gpmonitor.gp.map_fitting import (
    FLAT,
    SMOOTHNESSES,
    FitConfig,
    Hyperprior,
    Kernel,
    MapFitter,
    make_log_normal_prior,
)
from gpmonitor.kernels import Stationary
from gpmonitor.metrics.flags import Flag
from gpmonitor.surrogate import Exact, Regression, Surrogate
from gpmonitor.transforms import OutcomeMap, standardize_targets
from gpmonitor.utils.arrays import Array, is_constant

__all__ = [
    "FLAT",
    "IDENTITY",
    "LOG",
    "MIN_KNOWN_NOISE_VARIANCE",
    "MIN_LENGTHSCALE",
    "MIN_NOISE_VARIANCE",
    "NOISE_PRIOR",
    "SMOOTHNESSES",
    "CannotChangeError",
    "CurrentConfig",
    "FitConfig",
    "Hyperprior",
    "Kernel",
    "MapFitter",
    "ModelConfig",
    "Noise",
    "Toolkit",
    "Transform",
    "get_candidate_transforms",
    "get_lengthscale_prior",
    "make_log_normal_prior",
    "minimize_loss",
    "standardize_targets",
]

MIN_KNOWN_NOISE_VARIANCE = 1e-6  # For standardized targets.
MIN_NOISE_VARIANCE = 1e-4
MIN_LENGTHSCALE = 0.025  # On the unit cube.
NOISE_PRIOR = (-4.0, 1.0)  # The mean and SD of the log of the noise variance.


def get_lengthscale_prior(input_count: int) -> tuple[float, float]:
    """Return the mean and SD of a log length scale, in a model with `input_count` of them."""
    return math.sqrt(2) + math.log(input_count) / 2, math.sqrt(3)


class CannotChangeError(Exception):
    """The library cannot use a candidate. The message is a sentence that tells the user why."""


@dataclass(frozen=True)
class Toolkit:
    """How a library fits and builds candidates for one outcome. The defaults are BoTorch's.

    A `fold` is the user's model, refitted without the held-out rows. A method that takes one must
    not derive constants from any other data.
    """

    gp: Surrogate  # the user's model, on all rows
    ddof: ClassVar[int] = 1  # of the SD that standardizes the targets

    def lines(self, choice: ModelConfig) -> str:
        """Return Python code that switches the user's model to `choice`.

        Raises:
            CannotChangeError: If the library cannot use `choice`.
        """
        raise CannotChangeError("The adapter for this library has no lines that make the change.")

    def current(self) -> CurrentConfig:
        """Return the configuration of the user's model."""
        gp = self.gp
        kernel = None
        prior = gp.prior if isinstance(gp, Exact) else None
        if isinstance(prior, Stationary) and prior.smoothness in SMOOTHNESSES:
            are_equal = len(prior.lengthscales) > 1 and is_constant(prior.lengthscales)
            kernel = Kernel(prior.smoothness, are_equal and not gp.signs.get(Flag.UNFITTED))
        nonlinear_steps = tuple(step for step in gp.to_model.steps if step[0] != "standardize")
        transforms = {(): IDENTITY, LOG.to_model.steps: LOG}
        has_known_noise = isinstance(gp, Regression) and gp.stated_noise is not None
        return CurrentConfig(
            kernel, transforms.get(nonlinear_steps), "stated" if has_known_noise else "fitted"
        )

    def transforms(self) -> list[Transform]:
        """Return the outcome transforms to compare."""
        return get_candidate_transforms(self.gp.data.values, self.gp.data.variances)

    def get_log_cutoff(self) -> float:
        """Return the magnitude below which generated code must not take the logarithm of a result.

        No data can rule out a later result of 0. This power of ten is 10 to 100 times below the
        smallest magnitude so far, so it leaves the model that was scored unchanged.
        """
        magnitudes = np.abs(self.gp.data.values)
        return float(f"1e{math.floor(math.log10(magnitudes[magnitudes > 0].min())) - 1}")

    def format_scalar_transform(self, transform: Transform) -> str:
        """Return a Python expression in `value` that is increasing on all real numbers."""
        code = transform.code.format(m="math", y="value")
        if not transform.domain_sign:
            return code
        cutoff = self.get_log_cutoff()
        # asinh continues the logarithm with the same value and slope.
        if transform.domain_sign > 0:
            tail = f"math.log({cutoff:g}) + math.asinh(value / {cutoff:g} - 1)"
            return f"{code} if value >= {cutoff:g} else {tail}"
        tail = f"-math.log({cutoff:g}) + math.asinh(value / {cutoff:g} + 1)"
        return f"{code} if value <= {-cutoff:g} else {tail}"

    def noises(self) -> list[Noise]:
        """Return the noise models to compare."""
        return ["fitted"] if self.gp.data.variances is None else ["fitted", "stated"]

    def routine(self, lengthscales: int) -> FitConfig:
        """Return how the library fits a model whose number of length scales is `lengthscales`."""
        return FitConfig(
            make_log_normal_prior(*get_lengthscale_prior(lengthscales), MIN_LENGTHSCALE),
            make_log_normal_prior(*NOISE_PRIOR, MIN_NOISE_VARIANCE),
        )

    def get_category_levels(self) -> dict[int, Array]:
        """Return the levels of each categorical input, by column index."""
        choices = [parameter.choices or () for parameter in self.gp.data.parameters]
        return {i: np.arange(len(c), dtype=float) for i, c in enumerate(choices) if len(c) > 1}

    def encoding(self, fold: Surrogate) -> tuple[Callable[[Array], Array], tuple[int, ...]]:
        """Return the map to the unit cube, and the categorical columns. One-hot leaves none."""
        levels = self.get_category_levels()

        def encode_inputs(inputs: Array) -> Array:
            columns = list(scale_to_unit(fold.data.parameters, inputs).T[:, :, None])
            for i, values in levels.items():
                columns[i] = inputs[:, i, None] == values
            return np.hstack(columns, dtype=float)

        return encode_inputs, ()

    def targets(self, fold: Surrogate, transform: Transform) -> tuple[OutcomeMap, Array]:
        """Return the map from the user's units to the targets, and the targets of `fold`."""
        return standardize_targets(fold.data.values, transform.to_model, ddof=self.ddof)

    def fit_candidate(self, fold: Surrogate, choice: ModelConfig) -> Exact:
        """Return the model that the code of `lines` builds, fitted to the rows of `fold`."""
        data = fold.data
        encode, categorical = self.encoding(fold)
        x = encode(data.inputs)
        to_model, y = self.targets(fold, choice.transform)
        known_noise = None
        if choice.noise != "fitted":
            variances = data.variances if choice.noise == "stated" else np.zeros(len(y))
            assert variances is not None
            known_noise = np.fmax(
                variances * to_model.slope(data.values) ** 2, MIN_KNOWN_NOISE_VARIANCE
            )
        fit_config = self.routine(1 if choice.kernel.is_shared else x.shape[1])
        prior, noise = MapFitter(x, y, choice.kernel, known_noise, categorical).fit(fit_config)
        return Exact(
            data=data,
            encode=encode,
            to_model=to_model,
            x=x,
            y=y,
            prior=prior,
            fitted_noise=noise,
            stated_noise=known_noise,
            min_stated_noise=MIN_KNOWN_NOISE_VARIANCE,
        )
