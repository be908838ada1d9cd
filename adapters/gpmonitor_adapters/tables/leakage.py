"""Detects inferred inputs that may be measured results, which would inflate every score."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

import numpy as np
lazy from pandas import DataFrame, get_dummies
lazy from scipy.spatial.distance import cdist

from gpmonitor.adapter import Array
from gpmonitor_adapters.tables.number_parsing import is_missing, is_numeric
from gpmonitor_adapters.tables.table import Column, split_words

MIN_ROWS = 10
MAX_SAMPLE_ROWS = 200
MAX_FACTOR_LEVELS = 5  # A numeric column with no more distinct values is a design factor.
EXACT_CORRELATION = 0.9995  # Allows for rounding.
HIGH_RANK_CORRELATION = 0.8
# The fraction of a column's variance that the other inputs predict. Inputs are set independently
# of one another, whereas a result depends on them.
DEPENDENT_R2 = 0.9
CORROBORATED_DEPENDENT_R2 = 0.5
MIN_ROWS_PER_INPUT = 5  # With fewer, independent inputs can reach that R² by chance.

_RESULT_WORDS = {
    *("yield", "yld", "conversion", "selectivity", "purity", "impurity", "impurities", "ee"),
    *("byproduct", "turnover", "tof", "sty", "efficiency", "pce", "recovery", "productivity"),
    *("titer", "titre", "viability", "accuracy", "rmse", "mse", "mae", "auc", "stdev", "stderr"),
}
# These also qualify inputs, as in `loss_weight`, so they count only as a name's last word.
_RESULT_LAST_WORDS = {
    *("conv", "sel", "ton", "score", "loss", "error", "err", "sd", "std", "sem", "uncertainty"),
    *("result", "response", "output", "outcome", "objective"),
}
_RESULT_CATEGORY_NAMES = {"result", "outcome", "success", "passed", "status"}
_UNIT_WORDS = {"pct", "percent", "perc"}
_COMPUTED_OUTCOME_WORDS = {"cost", "price"}  # Commonly exact functions of the inputs.


class AmbiguousRolesError(ValueError):
    """Some inferred inputs may be results.

    Attributes:
        column_names: The columns whose role is ambiguous.
    """

    column_names: list[str]


def check_no_leakage(reasons: Mapping[str, str], inputs: Sequence[Column]) -> None:
    """Raise `AmbiguousRolesError` if `reasons`, keyed by column name, is not empty."""
    if reasons:
        details = "; ".join(f"{name!r} {reason}" for name, reason in reasons.items())
        error = AmbiguousRolesError(
            f"Cannot determine which columns are inputs: {details}. A result used as an input "
            "inflates the model's scores. Set the option inputs (--inputs) to the columns that "
            f"you control, out of: {', '.join(column.name for column in inputs)}."
        )
        error.column_names = list(reasons)
        raise error


def find_results_by_name(inputs: Sequence[Column], outcomes: Sequence[Column]) -> dict[str, str]:
    """Return a reason for each of `inputs` that is named like a result, keyed by its name."""
    rows = [row for row, cell in enumerate(outcomes[0].cells) if not is_missing(cell)]
    reasons = {}
    for column in inputs:
        words = [word for word in split_words(column.name) if word not in _UNIT_WORDS]
        level_count = len({column.cells[row] for row in rows})
        if not words or level_count < 2 or column.is_categorical:
            continue
        is_measurement = level_count > min(MAX_FACTOR_LEVELS, len(rows) / 2) and is_numeric(column)
        has_result_word = words[-1] in _RESULT_LAST_WORDS or not _RESULT_WORDS.isdisjoint(words)
        if " ".join(words) in _RESULT_CATEGORY_NAMES or (is_measurement and has_result_word):
            reasons[column.name] = "has the name of a result"
    return reasons


def find_results_by_value(
    inputs: Mapping[str, Array],
    outcomes: Mapping[str, Array],
    categorical_names: Collection[str],
    trailing_names: Collection[str],
) -> dict[str, str]:
    """Return a reason for each input whose values behave like a result, keyed by its name.

    Args:
        inputs: The values of each input, in the rows that have a result.
        outcomes: The values of each outcome, in the same rows.
        categorical_names: The inputs whose values are category indices.
        trailing_names: The inputs that an outcome column separates from the first inputs.
    """
    # Replicates would predict each other, so only distinct rows are used.
    frame = DataFrame(inputs).drop_duplicates()
    if len(frame) < MIN_ROWS or len(inputs) < 2:
        return {}
    frame = frame.sample(min(len(frame), MAX_SAMPLE_ROWS), random_state=0)
    names = [
        name
        for name in inputs
        if name not in categorical_names and frame[name].nunique() > MAX_FACTOR_LEVELS
    ]
    reasons: dict[str, str] = {}
    corroborated = set(trailing_names)
    for outcome_name, values in outcomes.items():
        if _COMPUTED_OUTCOME_WORDS.isdisjoint(split_words(outcome_name)):
            rows = frame.index[np.isfinite(values[frame.index])]
            columns = {name: inputs[name][rows] for name in names}
            operands = _find_formula_operands(columns, values[rows])
            if len(operands) < len(inputs):  # Otherwise it is a noiseless function of all inputs.
                reasons |= dict.fromkeys(operands, f"determines {outcome_name!r} exactly")
            corroborated.update(find_correlated_inputs(columns, values[rows]))
    if len(frame) < MIN_ROWS_PER_INPUT * len(inputs):
        corroborated.clear()
    features = get_dummies(frame, columns=list(categorical_names), dtype=float)
    for name in names:
        min_r2 = CORROBORATED_DEPENDENT_R2 if name in corroborated else DEPENDENT_R2
        others = features.drop(columns=name).to_numpy()
        if _compute_dependence(others, frame[name].to_numpy()) > min_r2:
            reasons.setdefault(name, "is predictable from the other columns")
    return reasons


def find_correlated_inputs(
    inputs: Mapping[str, Array], outcome: Array, threshold: float = HIGH_RANK_CORRELATION
) -> list[str]:
    """Return the inputs whose absolute rank correlation with `outcome` exceeds `threshold`."""
    return [
        name
        for name, values in inputs.items()
        if abs(DataFrame({0: values, 1: outcome}).corr("spearman", MIN_ROWS).to_numpy()[0, 1])
        > threshold
    ]


def _find_formula_operands(columns: Mapping[str, Array], outcome: Array) -> list[str]:
    """Return the column, or the pair under one arithmetic operation, that reproduces `outcome`."""
    if len(outcome) < MIN_ROWS:
        return []
    if names := find_correlated_inputs(columns, outcome, EXACT_CORRELATION):
        return names
    with np.errstate(all="ignore"):
        for (first_name, a), (second_name, b) in combinations(columns.items(), 2):
            correlations = np.asarray(np.corrcoef([outcome, a * b, a / b, b / a, a + b, a - b]))[
                0, 1:
            ]
            if (abs(correlations) > EXACT_CORRELATION).any():
                return [first_name, second_name]
    return []


def _compute_dependence(features: Array, target: Array) -> float:
    """Return the leave-one-out R² of a smooth kernel ridge regression of `target` on `features`.

    An exact linear dependence is a constraint on the inputs, as in a mixture, and returns 0.
    """
    features = _standardize_columns(features)
    target = _standardize_columns(target)
    residuals = target - features @ np.linalg.lstsq(features, target)[0]
    if residuals.var() < 1 - EXACT_CORRELATION**2:
        return 0.0
    distances = cdist(features, features, "sqeuclidean") / features.shape[1]
    errors = []
    for lengthscale in (1.5, 4.0):
        eigenvalues, eigenvectors = np.linalg.eigh(np.exp(-distances / (2 * lengthscale**2)))
        for ridge in (1e-4, 1e-2, 1.0):
            inverse = (eigenvectors / (eigenvalues + ridge)) @ eigenvectors.T
            errors.append(np.mean((inverse @ target / inverse.diagonal()) ** 2))  # R&W eq. 5.12
    return float(1 - min(errors))


def _standardize_columns(values: Array) -> Array:
    values = values / np.maximum(abs(values).max(axis=0), np.finfo(float).tiny)  # Avoids overflow.
    std = values.std(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(std > 0, std, 1))
