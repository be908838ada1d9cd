"""The rule `stale_model`."""

from itertools import takewhile

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.evaluation.raw_model import DATA_CHECKSUM_KEY

# A restart, a notebook cell that runs again and a final `observe` each repeat a model once.
MIN_STALE_STEPS = 5


def check_stale_model(rule_input: RuleInput) -> RuleResult:
    """Fire if a raw loop keeps passing a model with the same structure and training data."""
    current, previous = rule_input.current, rule_input.previous
    checksum = current.signs.get(DATA_CHECKSUM_KEY)
    if checksum is None or not previous:
        return None
    if previous[-1].signs.get(DATA_CHECKSUM_KEY, checksum) != checksum:
        return Resolution("The model has new data.")
    unchanged = takewhile(
        lambda step: (
            step.signs.get(DATA_CHECKSUM_KEY) == checksum
            and step.description == current.description
        ),
        reversed(previous),
    )
    step_count = 1 + len(list(unchanged))
    if step_count < MIN_STALE_STEPS:
        return None
    return Finding(
        f"The last {step_count} observed models all had the same {current.n_train} results.",
        "A model without the new results keeps suggesting the same points. Append each result to "
        "the training data, and rebuild and refit the model inside the loop.",
    )
