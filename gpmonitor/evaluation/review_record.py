"""The result of a review. It is apart from the computation, so reading it loads no SciPy."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class CandidateReview:
    """One row of `Monitor.review_candidates`. A number that cannot be computed is NaN."""

    trial: int
    outcome: str
    mean: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    probability_of_improvement: float = math.nan
    probability_feasible: float
    nearest_trial: int | None
    is_duplicate: bool
    is_extrapolation: bool
