"""The map from an outcome in the user's units to the space in which the GP models it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpmonitor.utils.arrays import Array, is_constant


class _StepFunctions(NamedTuple):
    forward: Callable[..., Array]
    inverse: Callable[..., Array]
    slope: Callable[..., Array | float]


_STEP_FUNCTIONS = {
    "standardize": _StepFunctions(
        lambda y, shift, scale: (y - shift) / scale,
        lambda t, shift, scale: t * scale + shift,
        lambda y, shift, scale: 1 / scale,
    ),
    "log": _StepFunctions(np.log, np.exp, np.reciprocal),
    "bilog": _StepFunctions(
        lambda y, center: center + np.sign(y - center) * np.log1p(np.abs(y - center)),
        lambda t, center: center + np.sign(t - center) * np.expm1(np.abs(t - center)),
        lambda y, center: 1 / (1 + np.abs(y - center)),
    ),
    # The inverse keeps the sign so that it stays monotone where a Gaussian's tail crosses zero.
    "power": _StepFunctions(
        np.power,
        lambda t, power: np.sign(t) * np.abs(t) ** (1 / power),
        lambda y, power: power * y ** (power - 1),
    ),
}

Step = tuple[str, tuple[float, ...]]


@dataclass(frozen=True)
class OutcomeMap:
    """Monotone steps, applied in order. Each is a kind and its constants.

    >>> OutcomeMap().then("log").then("standardize", 1.0, 2.0).forward(np.array([np.e**3]))
    array([1.])
    """

    steps: tuple[Step, ...] = ()

    def then(self, kind: str, *constants: float) -> OutcomeMap:
        """Return this map followed by "standardize", "log", "bilog" or "power"."""
        return OutcomeMap((*self.steps, (kind, tuple(map(float, constants)))))

    @property
    def is_linear(self) -> bool:
        return all(kind == "standardize" for kind, _ in self.steps)

    def forward(self, values: Array) -> Array:
        for kind, constants in self.steps:
            values = _STEP_FUNCTIONS[kind].forward(values, *constants)
        return values

    def inverse(self, targets: Array) -> Array:
        for kind, constants in reversed(self.steps):
            targets = _STEP_FUNCTIONS[kind].inverse(targets, *constants)
        return targets

    def slope(self, values: Array) -> Array:
        """Return the derivative of `forward`, which is negative for a decreasing map."""
        slope = np.ones_like(values)
        for kind, constants in self.steps:
            slope = slope * _STEP_FUNCTIONS[kind].slope(values, *constants)
            values = _STEP_FUNCTIONS[kind].forward(values, *constants)
        return slope

    def log_jacobian(self, values: Array) -> float:
        """Return the term that converts a log density of the targets to one of `values`."""
        return float(np.log(np.abs(self.slope(values))).sum())

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(kind for kind, _ in self.steps)) or "none"


def clip_infinities(values: Array) -> Array:
    """Clip infinite values to the range of the finite ones, if there are any."""
    finite = values[np.isfinite(values)]
    return values.clip(finite.min(), finite.max()) if len(finite) else values


def standardize_targets(
    values: Array, transform: OutcomeMap | None = None, *, ddof: int = 0
) -> tuple[OutcomeMap, Array]:
    """Clip infinite values to the finite range, apply `transform`, and standardize.

    Args:
        values: Observations in the user's units. At least one must be finite.
        transform: The map to apply before standardizing.
        ddof: The delta degrees of freedom of the SD. Constant values are only centered.

    Returns:
        The whole map from `values` to the targets, and the targets.
    """
    transform = transform or OutcomeMap()
    transformed = transform.forward(clip_infinities(values))
    shift = transformed.mean()
    scale = 1.0 if is_constant(transformed) else transformed.std(ddof=ddof)
    return transform.then("standardize", shift, scale), (transformed - shift) / scale
