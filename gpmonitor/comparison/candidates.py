"""The candidates of `compare`: kernels, outcome transforms and noise models."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from gpmonitor.gp.map_fitting import Kernel
from gpmonitor.transforms import OutcomeMap
from gpmonitor.utils.arrays import Array

Noise = Literal["fitted", "stated", "no"]
_MIN_SDS_FROM_ZERO = 3


@dataclass(frozen=True)
class Transform:
    """An increasing outcome transform, which preserves the direction of optimization."""

    name: str
    to_model: OutcomeMap = field(default_factory=OutcomeMap)
    # Python templates in an observation {y} and a module {m}, which is `math` or `torch`.
    code: str = "{y}"
    variance_divisor: str = "1"  # The reciprocal of the squared derivative.
    domain_sign: int = 0  # 1 or -1 if `code` is defined only for results of that sign


IDENTITY = Transform("y")
LOG = Transform("log(y)", OutcomeMap().then("log"), "{m}.log({y})", "{y} ** 2", 1)
_NEGATION = OutcomeMap().then("standardize", 0, -1)
_MIRRORED_LOG = Transform(
    "-log(-y)",
    _NEGATION.then("log").then("standardize", 0, -1),
    "-{m}.log(-{y})",
    "{y} ** 2",
    -1,
)
# Its code keeps the sign, so that a later observation across zero does not raise.
_SQRT = Transform(
    "sqrt(y)",
    OutcomeMap().then("power", 0.5),
    "{m}.copysign(abs({y}) ** 0.5, {y})",
    "(4 * abs({y}))",
)
_MIRRORED_SQRT = replace(
    _SQRT, name="-sqrt(-y)", to_model=_NEGATION.then("power", 0.5).then("standardize", 0, -1)
)


def get_candidate_transforms(values: Array, variances: Array | None = None) -> list[Transform]:
    """Return the transforms that give all `values` a finite density, starting with `IDENTITY`.

    A logarithm or a root is excluded if `variances` puts zero within 3 SD of a result.
    """
    is_zero_within_noise = (
        variances is not None and (values**2 <= _MIN_SDS_FROM_ZERO**2 * variances).any()
    )
    values = values[np.isfinite(values)]
    magnitudes = np.sort(np.abs(values[values != 0]))
    if ((values > 0).all() or (values < 0).all()) and not is_zero_within_noise:
        log, sqrt = (LOG, _SQRT) if values[0] > 0 else (_MIRRORED_LOG, _MIRRORED_SQRT)
        # If the smallest magnitudes differ by a factor of 2, noise may soon take a value across
        # zero, where the derivative of the square root is unbounded.
        nears_zero = 2 * magnitudes[0] < magnitudes[:5][-1]
        return [IDENTITY, log, _make_signed_log(magnitudes) if nears_zero else sqrt]
    return [IDENTITY, _make_signed_log(magnitudes)]


def _make_signed_log(magnitudes: Array) -> Transform:
    """Return a map that is linear for small values, which may be noise, and logarithmic beyond."""
    scale = float(f"1e{math.ceil(math.log10(np.quantile(magnitudes, 0.25)))}")
    return Transform(
        f"sign(y) log(1 + |y|/{scale:g})",
        OutcomeMap().then("standardize", 0, scale).then("bilog", 0),
        f"{{m}}.copysign({{m}}.log1p(abs({{y}}) / {scale:g}), {{y}})",
        f"({scale:g} + abs({{y}})) ** 2",
    )


@dataclass(frozen=True)
class ModelConfig:
    """A candidate model."""

    kernel: Kernel
    transform: Transform
    noise: Noise

    def __str__(self) -> str:
        outcome = "" if self.transform == IDENTITY else f" of {self.transform.name}"
        return f"{self.kernel}{outcome}, {self.noise} noise"


@dataclass(frozen=True)
class CurrentConfig:
    """The user's model in terms of `ModelConfig`. A part that is not a candidate is None."""

    kernel: Kernel | None
    transform: Transform | None
    noise: Noise | None

    def count_changes(self, config: ModelConfig) -> int:
        """Return the number of parts in which `config` differs from this model."""
        kernel = self.kernel
        return (
            (kernel is None or kernel.smoothness != config.kernel.smoothness)
            + (config.kernel.is_shared != (kernel is not None and kernel.is_shared))
            + (config.transform != self.transform)
            + (config.noise != self.noise)
        )
