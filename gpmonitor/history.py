"""Converts a campaign's records to a DataFrame."""

from collections.abc import Iterable

lazy from pandas import DataFrame

from gpmonitor.records import Record

HISTORY_COLUMNS = ("step", "trial", "outcome", "n_train", "source", "verdict")


def make_history_frame(records: Iterable[Record]) -> DataFrame:
    """Return a row per step and outcome, with `HISTORY_COLUMNS` and a column per metric."""
    rows = [
        {
            "step": record.step,
            "trial": record.trial,
            "outcome": name,
            "n_train": assessment.n_train,
            "source": assessment.source,
            "verdict": assessment.verdict,
            **assessment.metrics,
        }
        for record in sorted(records, key=lambda record: record.step)
        for name, assessment in record.outcomes.items()
    ]
    return DataFrame(rows) if rows else DataFrame(columns=list(HISTORY_COLUMNS))
