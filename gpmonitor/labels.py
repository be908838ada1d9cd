"""The metadata that a raw model lacks: names, bounds, directions and constraints."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from gpmonitor.campaign import Outcome, Parameter, get_default_outcome_names
from gpmonitor.utils.arrays import Array, as_array
from gpmonitor.utils.text import check_choices, format_unknown_choice


@dataclass(frozen=True)
class Labels:
    parameter_names: Sequence[str] | None = None
    outcome_names: Sequence[str] | None = None
    bounds: Any = None  # (2, d) as in BoTorch, d pairs, or a dict of pairs
    minimize: Any = None  # a bool, a bool for each outcome, or the names of outcomes
    constraints: Any = None  # {outcome: (lower, upper)}, with None for no limit

    @classmethod
    def from_options(cls, provided: Mapping[str, Any], other_options: Sequence[str]) -> Labels:
        """Build labels from keyword options, and validate all that does not need a model.

        Args:
            provided: The keyword options that the caller did not consume.
            other_options: The names of the caller's own options, for error messages.

        Raises:
            TypeError: If an option is unknown or has the wrong type.
            ValueError: If an option has an invalid value.
        """
        valid = [field.name for field in fields(cls)]
        if unknown := [option for option in provided if option not in valid]:
            raise TypeError(format_unknown_choice("option", unknown[0], [*other_options, *valid]))
        names = {
            o: _parse_distinct_names(o, provided.get(o))
            for o in ("parameter_names", "outcome_names")
        }
        labels = cls(**{**provided, **names})
        if not isinstance(labels.minimize, bool | np.bool_ | Iterable | None):
            raise TypeError(
                "minimize must be True or False, one of those for each outcome, or the names of "
                f"outcomes, not {labels.minimize!r}."
            )
        labels.get_constraint_limits()
        if labels.outcome_names is not None:
            labels.outcomes(len(labels.outcome_names))
        if labels.bounds is not None:
            parameter_names = labels.parameter_names
            labels._get_bounds_interpretations(
                parameter_names or (labels.bounds if _is_named(labels.bounds) else ())
            )
        return labels

    def reject_for_host(self, library: str) -> None:
        """Raise TypeError if any label is set, because a host has its own."""
        if provided := [name for name, value in vars(self).items() if value is not None]:
            raise TypeError(
                f"{', '.join(provided)}: only for raw models. In {library}, the names, bounds and "
                "directions come from the campaign itself."
            )

    def parameters(self, inputs: Array, model_bounds: Array | None = None) -> tuple[Parameter, ...]:
        """Return a parameter for each column of `inputs`.

        Bounds are the user's, else the (2, d) `model_bounds`, else the range of `inputs`.
        """
        count = inputs.shape[1]
        default = [f"x{i}" for i in range(count)]
        provided = self.parameter_names or (list(self.bounds) if _is_named(self.bounds) else None)
        option = "parameter_names" if self.parameter_names else "bounds"
        names = _check_length(option, provided or default, count, "inputs")
        data_range = np.array([inputs.min(0), inputs.max(0)])
        bounds = model_bounds if self.bounds is None else self._resolve_bounds(names, data_range)
        return tuple(
            Parameter(name, low, high, bounded=bounds is not None)
            for name, low, high in zip(
                names, *(data_range if bounds is None else bounds).tolist(), strict=True
            )
        )

    def outcomes(self, count: int) -> tuple[Outcome, ...]:
        """Return `count` outcomes. One that `constraints` names is not an objective."""
        outcomes = self._get_directed_outcomes(count)
        limits = self.get_constraint_limits()
        names = [outcome.name for outcome in outcomes]
        check_choices("constraints", "outcome", limits, names)
        return tuple(
            Outcome(o.name, None, *limits[o.name]) if o.name in limits else o for o in outcomes
        )

    def get_constraint_limits(self) -> dict[str, tuple[float, float]]:
        """Return the inclusive (lower, upper) limits by outcome, infinite if there is none."""
        if self.constraints is None:
            return {}
        if not isinstance(self.constraints, Mapping):
            raise TypeError(
                "constraints must be a dict of (lower, upper) limits by outcome name, such as "
                f"{{'slack': (None, 0)}}, not a {type(self.constraints).__name__}."
            )
        return {name: _parse_constraint(name, pair) for name, pair in self.constraints.items()}

    def _get_directed_outcomes(self, count: int) -> tuple[Outcome, ...]:
        provided = self.outcome_names or get_default_outcome_names(count)
        names = _check_length("outcome_names", provided, count, "outputs")
        minimize = False if self.minimize is None else self.minimize
        if isinstance(minimize, bool | np.bool_):
            return tuple(Outcome(name, bool(minimize)) for name in names)
        if isinstance(minimize, Mapping):
            check_choices("minimize", "outcome", minimize, names)
            minimize = [name for name, is_minimized in minimize.items() if is_minimized]
        items = [minimize] if isinstance(minimize, str) else list(minimize)
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            flags = _check_length("minimize", items, count, "outputs")
            return tuple(map(Outcome, names, map(bool, flags), strict=False))
        check_choices("minimize", "outcome", items, names)
        if constrained := [name for name in self.get_constraint_limits() if name in items]:
            name = constrained[0]
            raise ValueError(f"minimize names {name!r}, which is in constraints: not an objective.")
        return tuple(Outcome(name, name in items) for name in names)

    def _resolve_bounds(self, names: Sequence[str], data_range: Array) -> Array:
        interpretations = self._get_bounds_interpretations(names)
        if len(interpretations) == 2 and not np.array_equal(interpretations[0], interpretations[1]):
            # With two inputs, rows may be (lower, upper) or one pair for each input.
            interpretations = [
                b
                for b in interpretations
                if (b[0] <= data_range[0]).all() and (data_range[1] <= b[1]).all()
            ]
            if len(interpretations) != 1:
                raise ValueError(
                    "bounds is 2 x 2 and the data do not show whether its rows are (lower, upper) "
                    f"or the two inputs. Pass a dict: {{{names[0]!r}: (low, high), ...}}."
                )
        return interpretations[0]

    def _get_bounds_interpretations(self, names: Sequence[str]) -> list[Array]:
        if _is_named(self.bounds):
            check_choices("bounds", "parameter", self.bounds, names)
            if missing := [name for name in names if name not in self.bounds]:
                raise ValueError(f"bounds lacks {', '.join(missing)}.")
            tables = [_parse_bounds_rows([self.bounds[name] for name in names]).T]
        else:
            tables = [_parse_bounds_rows(self.bounds), _parse_bounds_rows(self.bounds).T]
        shaped = [b for b in tables if b.ndim == 2 and b.shape == (2, len(names) or b.shape[1])]
        if not shaped:
            raise ValueError(
                f"bounds has shape {tables[0].shape}. It must be (2, {len(names) or 'd'}), lower "
                "then upper, or a (low, high) pair for each input, in a list or a dict."
            )
        for is_below in (np.less, np.less_equal):  # equal bounds fix an input
            if ordered := [b for b in shaped if np.isfinite(b).all() and is_below(*b).all()]:
                return ordered
        raise ValueError("bounds must be finite, with each lower bound below its upper bound.")


def _parse_constraint(name: str, pair: Any) -> tuple[float, float]:
    try:
        lower, upper = [] if isinstance(pair, str) else pair
        lower = -math.inf if lower is None else float(lower)
        upper = math.inf if upper is None else float(upper)
    except TypeError, ValueError:
        raise TypeError(
            f"constraints[{name!r}] must be a pair (lower, upper) of numbers or None, not {pair!r}."
        ) from None
    if not lower <= upper or (math.isinf(lower) and math.isinf(upper)):
        raise ValueError(
            f"constraints[{name!r}] is {pair!r}. It needs a finite limit, and lower <= upper."
        )
    return lower, upper


def _parse_bounds_rows(rows: Any) -> Array:
    try:
        return np.array([as_array(row) for row in rows])
    except TypeError, ValueError:
        raise ValueError("bounds must hold a low and a high number for each input.") from None


def _is_named(bounds: object) -> bool:
    return isinstance(bounds, Mapping)


def _parse_distinct_names(option: str, provided: Any) -> list[str] | None:
    if provided is None:
        return None
    if not isinstance(provided, Iterable):
        raise TypeError(f"{option} must be a list of names, not {provided!r}.")
    names = [provided] if isinstance(provided, str) else [str(name) for name in provided]
    if len(set(names)) < len(names):
        raise ValueError(f"{option} repeats a name: {names}.")
    return names


def _check_length(option: str, items: Sequence[Any], count: int, noun: str) -> Sequence[Any]:
    if len(items) != count:
        raise ValueError(f"{option} has {len(items)} entries, but the model has {count} {noun}.")
    return items
