"""The column of trial states in Optuna's `trials_dataframe()` and Ax's `summarize()`."""

from gpmonitor_adapters.tables.table import Column, format_cell, normalize_name, split_words

_COLUMN_NAMES = ("state", "trial_status")
_STATES = {
    **dict.fromkeys(["complete", "completed"], "complete"),
    **dict.fromkeys(["pruned", "early_stopped"], "pruned"),
    **dict.fromkeys(["fail", "failed", "abandoned", "stale"], "failed"),
    **dict.fromkeys(["running", "waiting", "candidate", "staged"], "pending"),
}


def parse_trial_states(column: Column) -> list[str | None] | None:
    """Return each row's state, or None if `column` holds something else, such as solid or liquid.

    A state is "complete", "pruned", "failed" or "pending", and None for an empty cell.
    """
    if normalize_name(column.name) not in _COLUMN_NAMES:
        return None
    labels = ["_".join(split_words(format_cell(cell))) for cell in column.cells]
    states = [_STATES.get(label) for label in labels]
    return states if "complete" in states and set(labels) <= {*_STATES, ""} else None
