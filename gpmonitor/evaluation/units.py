"""Recovers the scaling that a user applied by hand, from `train=` and the model's own data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpmonitor.campaign import Observations, Outcome, Parameter
from gpmonitor.labels import Labels
from gpmonitor.surrogate import Coupled, Fit, Joint, Surrogate
from gpmonitor.transforms import OutcomeMap
from gpmonitor.utils.arrays import Array, is_constant

_IDENTITY = OutcomeMap()
_INPUT_WARPS = (_IDENTITY, _IDENTITY.then("log"))
_TARGET_WARPS = (*_INPUT_WARPS, _IDENTITY.then("bilog", 0))  # bilog is log1p for values >= 0
_FLOAT32_ERROR = 4 * float(np.finfo(np.float32).eps)  # the scaling may have run in float32
_TOLERANCE_LIMITS = (1e-5, 0.01)  # fractions of the range of the targets


@dataclass(frozen=True)
class UserUnits:
    """One outcome's rows in the user's units, and the maps to what the model was given."""

    inputs: Array  # (n, d)
    values: Array  # (n,)
    input_maps: Sequence[OutcomeMap]  # one for each column
    value_map: OutcomeMap
    is_integer: Sequence[bool]  # for each column, whether the model takes it as an index
    rivals: Array | None = None

    @classmethod
    def from_data(cls, data: Observations, inputs: Array, values: Array) -> UserUnits:
        """Match `data`, as the model holds them, to the user's `inputs` and `values`.

        A NaN in `values` marks a row that this outcome's model was not given.

        Raises:
            ValueError: if no supported map takes the user's data to the model's.
        """
        name = data.outcome.name
        if len(values) != len(data.values):
            inputs, values = inputs[~np.isnan(values)], values[~np.isnan(values)]
        if len(values) != len(data.values):
            raise ValueError(
                f"train: Y has {len(values)} results for {name}, but its model has "
                f"{len(data.values)}. Pass the rows that the model was fitted to, with NaN in Y "
                "where a model of a list lacks a row."
            )
        if data.kind == "label":
            values = np.where(values == -1, 0, values)
        input_maps = _recover_input_maps(data, inputs)
        value_map = find_map(values, data.values, _TARGET_WARPS)
        if value_map is None:
            cause = _describe_mismatch(values, data.values, _TARGET_WARPS)
            raise ValueError(f"train: Y does not match the model's targets for {name}: {cause}.")
        if data.kind != "measurement" and value_map.steps:
            raise ValueError(f"train: Y must equal the model's {data.kind}s for {name}.")
        is_integer = np.array([p.discrete or p.choices is not None for p in data.parameters])
        is_integer &= (data.inputs == data.inputs.round()).all(axis=0)
        return cls(inputs, values, input_maps, value_map, is_integer.tolist())

    @classmethod
    def from_comparisons(cls, data: Observations, inputs: Array, pairs: Array) -> UserUnits:
        """Like `from_data`, for a preference model. `pairs` holds row indices of `inputs`."""
        if pairs.shape != (len(data.values), 2) or not np.isin(pairs, range(len(inputs))).all():
            raise ValueError(
                f"train: for this preference model, Y must have shape ({len(data.values)}, 2) and "
                "hold row indices of X: the winner, then the loser."
            )
        earlier, later = inputs[np.sort(pairs.astype(np.intp)).T]
        points = replace(data, inputs=np.vstack(np.hsplit(data.points, 2)))
        input_maps = _recover_input_maps(points, np.vstack([earlier, later]))
        return cls(earlier, data.values, input_maps, _IDENTITY, [False] * len(input_maps), later)

    def encode_inputs(self, inputs: Array) -> Array:
        with np.errstate(all="ignore"):
            columns = [m.forward(x) for m, x in zip(self.input_maps, inputs.T, strict=True)]
        encoded = np.column_stack(columns)
        is_index = np.asarray(self.is_integer) & np.isclose(encoded, encoded.round(), atol=1e-5)
        return np.where(is_index, encoded.round(), encoded)

    def convert_labels(self, labels: Labels) -> Labels:
        """Return `labels` with the bounds in the units that the model was given."""
        if labels.bounds is None:
            return labels
        parameters = labels.parameters(self.inputs)
        ends = self.encode_inputs(np.array([(p.low, p.high) for p in parameters]).T)
        for p, pair in zip(parameters, ends.T, strict=True):
            if not np.isfinite(pair).all():
                raise ValueError(
                    f"bounds: the model takes the logarithm of {p.name}, so its lower bound must "
                    f"be positive, not {p.low:g}."
                )
        names = [p.name for p in parameters]
        return replace(labels, bounds=dict(zip(names, np.sort(ends.T), strict=True)))

    def convert_surrogate(self, gp: Surrogate, labels: Labels) -> Surrogate:
        """Return `gp` in the user's units. For a refit, `data.trials` index the full data."""
        data = gp.data
        rows = data.trials
        values = self.values[rows]
        variances = data.variances
        if variances is not None:
            variances = variances / self.value_map.slope(values) ** 2
        to_model = OutcomeMap(self.value_map.steps + gp.to_model.steps)
        return replace(
            gp,
            data=replace(
                data,
                outcome=self._convert_outcome(data.outcome, labels),
                parameters=self._convert_parameters(data.parameters, labels),
                inputs=self.inputs[rows],
                values=values,
                variances=variances,
                rivals=self.rivals,
            ),
            encode=lambda inputs: gp.encode(self.encode_inputs(inputs)),
            to_model=to_model,
            y=to_model.forward(values),  # or float32 rounding would count as clipping
            has_user_data=True,
        )

    def _convert_outcome(self, outcome: Outcome, labels: Labels) -> Outcome:
        """By default the model's targets are maximized, so negated results are minimized."""
        if labels.minimize is not None or outcome.minimize is None:
            return outcome
        return replace(outcome, minimize=bool((self.value_map.slope(self.values) < 0).any()))

    def _convert_parameters(
        self, parameters: Sequence[Parameter], labels: Labels
    ) -> tuple[Parameter, ...]:
        converted = []
        user_parameters = labels.parameters(self.inputs)
        for p, user_parameter, to_model, values in zip(
            parameters, user_parameters, self.input_maps, self.inputs.T, strict=True
        ):
            low, high = user_parameter.low, user_parameter.high
            if p.bounded and not user_parameter.bounded:  # the bounds of the model's Normalize
                low, high = np.sort(to_model.inverse(np.array([p.low, p.high]))).tolist()
            p = replace(p, low=low, high=high, log=not to_model.is_linear)
            if (p.discrete or p.choices is not None) and to_model.steps:
                levels = (
                    to_model.inverse(np.arange(len(p.choices), dtype=float))
                    if p.choices
                    else values
                )
                p = replace(
                    p, choices=None, discrete=True, levels=tuple(np.unique(levels).tolist())
                )
            converted.append(p)
        return tuple(converted)


def recover_units(fit: Fit, inputs: Array, values: Array) -> list[UserUnits]:
    """Return the maps of each outcome, from the `inputs` and (n, outputs) `values` of `train=`."""
    if len(fit) == 1 and fit[0].data.kind == "preference":
        return [UserUnits.from_comparisons(fit[0].data, inputs, values)]
    if values.shape[1] != len(fit):
        raise ValueError(f"train: Y has {values.shape[1]} columns, but the model has {len(fit)}.")
    return [UserUnits.from_data(gp.data, inputs, y) for gp, y in zip(fit, values.T, strict=True)]


def convert_fit(fit: Fit, units: Sequence[UserUnits], labels: Labels) -> list[Surrogate]:
    """Convert each surrogate. The outputs of a joint GP still share one `Joint`."""
    converted = [u.convert_surrogate(gp, labels) for gp, u in zip(fit, units, strict=True)]
    coupled = [gp for gp in converted if isinstance(gp, Coupled)]
    joints: dict[Joint, Joint] = {
        joint: replace(joint, to_model=[gp.to_model for gp in coupled if gp.joint is joint])
        for joint in {gp.joint for gp in coupled}
    }
    return [
        replace(gp, joint=joints[gp.joint]) if isinstance(gp, Coupled) else gp for gp in converted
    ]


def find_map(source: Array, target: Array, warps: Sequence[OutcomeMap]) -> OutcomeMap | None:
    """Return the first of `warps` that, followed by an affine map, takes `source` to `target`."""
    is_finite = np.isfinite(target)
    if (np.isfinite(source) != is_finite).any():
        return None
    source, target = source[is_finite], target[is_finite]
    if not len(source):
        return _IDENTITY
    rounding = _FLOAT32_ERROR * np.abs(target).max()
    if np.abs(source - target).max() <= rounding:
        return _IDENTITY
    if is_constant(source):  # one value determines the shift and not the scale
        shift = source[0] - target[0]
        return _IDENTITY.then("standardize", shift, 1) if np.ptp(target) <= rounding else None
    if is_constant(target):
        return None
    for warp in warps:
        with np.errstate(all="ignore"):
            warped = warp.forward(source)
        if not np.isfinite(warped).all() or is_constant(warped):
            continue
        centered = warped - warped.mean()
        slope = centered @ (target - target.mean()) / (centered @ centered)
        error = np.abs(slope * centered + target.mean() - target).max()
        tolerance = rounding + _FLOAT32_ERROR * abs(slope) * np.abs(warped).max()
        if error <= np.clip(tolerance, *np.ptp(target) * np.array(_TOLERANCE_LIMITS)):
            return warp.then("standardize", warped.mean() - target.mean() / slope, 1 / slope)
    return None


def _recover_input_maps(data: Observations, inputs: Array) -> list[OutcomeMap]:
    if inputs.shape[1] != data.inputs.shape[1]:
        raise ValueError(
            f"train: X has {inputs.shape[1]} columns, but the model takes {data.inputs.shape[1]}."
        )
    maps = []
    for column, (source, target) in enumerate(zip(inputs.T, data.inputs.T, strict=True)):
        if (input_map := find_map(source, target, _INPUT_WARPS)) is None:
            cause = _describe_mismatch(source, target, _INPUT_WARPS)
            for other, candidate in enumerate(inputs.T):
                if find_map(candidate, target, _INPUT_WARPS) is not None:
                    cause = f"column {other} does, so the columns are in another order"
            raise ValueError(
                f"train: column {column} of X does not match the model's input "
                f"{data.parameters[column].name}: {cause}."
            )
        maps.append(input_map)
    return maps


def _describe_mismatch(source: Array, target: Array, warps: Sequence[OutcomeMap]) -> str:
    if rows := np.flatnonzero(~np.isfinite(source) & np.isfinite(target)).tolist():
        return f"row {rows[0]} is {source[rows[0]]}"
    if any(find_map(np.sort(source), np.sort(sign * target), warps) for sign in (1, -1)):
        return "the rows are in another order"
    return (
        "no affine map, with or without a logarithm, takes one to the other. Pass the same data "
        "in the same order, without clipping or other transforms"
    )
