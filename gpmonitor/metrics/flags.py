"""Facts about a model that an `Assessment` stores for rules, apart from any display text."""

from enum import StrEnum
from typing import cast

from gpmonitor.campaign import Kind
from gpmonitor.records import Assessment

RESULT_KIND_KEY = "results"  # The stored key of the `Kind` in `Assessment.description`.


class Flag(StrEnum):
    """A stored key of `Assessment.signs`, whose value is 1 if the flag is set."""

    UNFITTED = "unfitted"  # All hyperparameters have their initial values.
    SINGULAR = "singular"  # The kernel matrix has no Cholesky factor, even with jitter.
    FITTED_NOISE = "fitted_noise"  # The noise is Gaussian and fitted, with no known part.
    NONLINEAR_TRANSFORM = "nonlinear_transform"  # The outcome transform is not affine.

    def is_set(self, assessment: Assessment) -> bool:
        return bool(assessment.signs.get(self))


def get_result_kind(assessment: Assessment) -> Kind:
    """Return whether the observations are measurements, labels, counts or preferences."""
    return cast(Kind, assessment.description.get(RESULT_KIND_KEY, "measurement"))
