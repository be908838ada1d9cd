"""Describes pending trials and their reviews in the terminal, the notebook and the report."""

import math
from collections.abc import Sequence

from gpmonitor.evaluation.review_record import CandidateReview
from gpmonitor.report.formatting import format_value
from gpmonitor.storage.pending_trials import ReviewedTrial

MAX_LISTED_TRIALS = 10


def format_review(trial: ReviewedTrial) -> str:
    """Return the review on one line, with the duplicate and extrapolation flags first."""
    if not trial.reviews:
        return "not reviewed"
    first = trial.reviews[0]
    flags = {"duplicate": first.is_duplicate, "extrapolation": first.is_extrapolation}
    parts = [flag for flag, is_set in flags.items() if is_set]
    parts += [_format_prediction(row) for row in trial.reviews if math.isfinite(row.mean)]
    if first.probability_feasible < 1:
        parts.append(f"P(feasible) {first.probability_feasible:.0%}")
    return "; ".join(parts) or "no prediction"


def format_pending_lines(trials: Sequence[ReviewedTrial]) -> list[str]:
    """Return a line for each of the last `MAX_LISTED_TRIALS` trials, and a count of the others."""
    lines = []
    for trial in trials[-MAX_LISTED_TRIALS:]:
        params = ", ".join(f"{name} {format_value(value)}" for name, value in trial.params.items())
        lines.append(f"Pending trial {trial.number} ({params}): {format_review(trial)}")
    if omitted := trials[:-MAX_LISTED_TRIALS]:
        lines.insert(0, f"Earlier pending trials, not listed: {len(omitted)}")
    return lines


def _format_prediction(review: CandidateReview) -> str:
    text = f"forecast {review.outcome} {review.mean:.4g}"
    if math.isfinite(review.lower):
        text += f" (95% interval {review.lower:.4g} to {review.upper:.4g})"
    if math.isfinite(review.probability_of_improvement):
        text += f", P(improvement) {review.probability_of_improvement:.0%}"
    return text
