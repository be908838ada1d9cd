"""Parameter importance, from length scales."""

from collections.abc import Mapping


def compute_importance(lengthscales: Mapping[str, float]) -> dict[str, float]:
    """Return (1/l) / sum(1/l), with each length scale l on its input's unit range."""
    total = sum(1 / length for length in lengthscales.values())
    return {name: 1 / length / total for name, length in lengthscales.items()}
