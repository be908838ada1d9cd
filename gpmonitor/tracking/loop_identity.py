"""Matches a raw loop's model to a stored campaign, by its data and structure."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpmonitor.campaign import Observations
from gpmonitor.evaluation.row_matching import (
    RowMatch,
    get_rounding_tolerances,
    is_same_loop,
    restore_rounding,
)
from gpmonitor.storage.serialization import decode_array, encode_array
from gpmonitor.storage.writer import WriterStatus
from gpmonitor.tracking.campaign_key import MAX_STEPS_LOST_IN_CRASH
from gpmonitor.utils.arrays import Array, Indices, compute_median

MAX_RELATIVE_ROUNDING = 1e-5  # of a typical value; it covers a few operations in float32


@dataclass(frozen=True)
class Rows:
    """One outcome's training data."""

    points: Array  # (n, d)
    values: Array  # (n,)
    first_steps: Indices  # (n,), the step at which each row first had its current value
    variances: Array | None  # (n,), the known noise


@dataclass(frozen=True)
class ObservedModel:
    """A model as `observe` received it."""

    data: Mapping[str, Observations]
    state: Mapping[str, Array]
    descriptions: Mapping[str, Mapping[str, str]]  # by outcome


@dataclass(frozen=True)
class Checkpoint:
    """The model of a campaign's last step."""

    step: int
    rows: Mapping[str, Rows]
    state: Mapping[str, Array]
    descriptions: Mapping[str, Mapping[str, str]]

    @classmethod
    def create(cls, step: int, model: ObservedModel, previous: Checkpoint | None) -> Checkpoint:
        rows = {}
        for name, data in model.data.items():
            first_steps = np.full(len(data.values), step)
            if previous and (earlier := previous.rows.get(name)):
                match = RowMatch.from_rows(earlier.points, earlier.values, data)
                inherited = earlier.first_steps[match.is_unchanged]
                first_steps[match.current_rows[match.is_unchanged]] = np.minimum(inherited, step)
            rows[name] = Rows(data.points.copy(), data.values.copy(), first_steps, data.variances)
        return cls(step, rows, model.state, model.descriptions)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Checkpoint:
        """Without "first_steps" and "descriptions", only the last step's data can be matched."""
        rows = {}
        for name, encoded in stored["data"].items():
            points, values = map(decode_array, encoded)
            first_steps = stored.get("first_steps", {}).get(name, np.zeros(len(values), int))
            variances = stored.get("variances", {}).get(name)
            rows[name] = Rows(
                points, values, np.array(first_steps), variances and decode_array(variances)
            )
        state = {path: decode_array(encoded) for path, encoded in stored["state"].items()}
        return cls(stored["step"], rows, state, stored.get("descriptions", {}))

    def to_json(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "data": {
                name: [encode_array(r.points), encode_array(r.values)]
                for name, r in self.rows.items()
            },
            "first_steps": {name: r.first_steps.tolist() for name, r in self.rows.items()},
            "variances": {
                name: encode_array(r.variances)
                for name, r in self.rows.items()
                if r.variances is not None
            },
            "state": {path: encode_array(array) for path, array in self.state.items()},
            "descriptions": self.descriptions,
        }

    def restore_rounding(self, name: str, data: Observations) -> Observations:
        """Return the `data` of outcome `name`, with earlier rows exactly as they were recorded."""
        if (rows := self.rows.get(name)) is None:
            return data
        # The median keeps one huge value from hiding a correction of another.
        limit = MAX_RELATIVE_ROUNDING * compute_median(np.abs(rows.values))
        tolerance = np.minimum(get_rounding_tolerances(rows.values), limit)
        data = replace(data, values=restore_rounding(rows.values, data.values, tolerance))
        if data.variances is None or rows.variances is None:
            return data
        tolerance = MAX_RELATIVE_ROUNDING * rows.variances
        return replace(data, variances=restore_rounding(rows.variances, data.variances, tolerance))

    def has_structure_of(self, model: ObservedModel) -> bool:
        shared_names = self.descriptions.keys() & model.descriptions.keys()
        return self.state.keys() == model.state.keys() and all(
            self.descriptions[name] == model.descriptions[name] for name in shared_names
        )

    def has_state_of(self, model: ObservedModel) -> bool:
        return self.state.keys() == model.state.keys() and all(
            array.shape == model.state[path].shape
            and np.allclose(array, model.state[path], equal_nan=True)
            for path, array in self.state.items()
        )


@dataclass(frozen=True)
class DataMatch:
    """How a model's data compare with a checkpoint's. A step is infinite if there is none."""

    unchanged_count: int
    first_missing_step: float
    first_changed_step: float
    is_correction: bool  # else the changed values are the results of another run
    has_new_rows: bool
    is_initial_design: bool  # the model has only rows that the campaign had at step 0

    @classmethod
    def compute(cls, checkpoint: Checkpoint, model: ObservedModel) -> DataMatch | None:
        """Return None if no outcome has the same name."""
        names = [name for name in checkpoint.rows if name in model.data]
        if not names:
            return None
        rows = [checkpoint.rows[name] for name in names]
        matches = [
            RowMatch.from_rows(earlier.points, earlier.values, model.data[name])
            for name, earlier in zip(names, rows, strict=True)
        ]
        steps = np.concatenate([earlier.first_steps for earlier in rows]).astype(float)
        is_present = np.concatenate([match.current_rows >= 0 for match in matches])
        is_unchanged = np.concatenate([match.is_unchanged for match in matches])
        changed_steps = steps[is_present & ~is_unchanged]
        first_changed_step = changed_steps.min(initial=math.inf)
        # Every result of two or more final steps differs.
        is_rerun = (
            len(set(changed_steps)) > 1 and not is_unchanged[steps >= first_changed_step].any()
        )
        has_new_rows = sum(len(model.data[name].values) for name in names) > is_present.sum()
        return cls(
            unchanged_count=int(is_unchanged.sum()),
            first_missing_step=steps[~is_present].min(initial=math.inf),
            first_changed_step=first_changed_step,
            is_correction=not is_rerun and all(match.has_overlap for match in matches),
            has_new_rows=bool(has_new_rows),
            is_initial_design=not has_new_rows and not steps[is_present].any(),
        )


@dataclass(frozen=True)
class Continuation:
    """How a model can continue one campaign: by resuming it, or in a fork of its first steps."""

    can_resume: bool
    common_step_count: int
    rank: tuple[bool, int, bool]  # the campaign with the highest rank is chosen


def plan_continuation(
    checkpoint: Checkpoint,
    model: ObservedModel,
    writer_status: WriterStatus,
    *,
    is_named: bool,
    is_repair: bool = False,
) -> Continuation | None:
    """Return None if the model has no history in common with the checkpoint's campaign.

    With `is_repair`, missing and changed rows are the user's edits, and no sign of another run.
    """
    if (match := DataMatch.compute(checkpoint, model)) is None:
        return None
    is_concurrent, is_same_structure = writer_status == "open", checkpoint.has_structure_of(model)
    divergent_step = match.first_missing_step
    if is_concurrent or not match.is_correction:
        divergent_step = min(divergent_step, match.first_changed_step)
    if math.isfinite(divergent_step) and not is_repair:
        common_step_count = int(divergent_step) if not match.is_initial_design else 0
        lost_step_count = checkpoint.step + 1 - common_step_count
        is_crash = writer_status == "crashed" and lost_step_count <= MAX_STEPS_LOST_IN_CRASH
        can_resume = is_crash and is_same_structure and common_step_count > 0
    elif is_same_structure:
        common_step_count = max(int(rows.first_steps.max()) for rows in checkpoint.rows.values())
        can_resume = not is_concurrent or match.has_new_rows or checkpoint.has_state_of(model)
    else:  # the loop has changed its model, or this is a second model of the same data
        common_step_count = 0
        can_resume = not is_concurrent and (match.has_new_rows or is_named)
    if not can_resume and not (is_same_structure and common_step_count):
        return None
    rank = (can_resume and is_same_structure, match.unchanged_count, can_resume)
    return Continuation(can_resume, common_step_count, rank)


def is_new_loop(checkpoint: Checkpoint, model: ObservedModel) -> bool:
    """Whether a monitor that last recorded `checkpoint` has received the model of another loop."""
    match = DataMatch.compute(checkpoint, model)
    if match and match.is_initial_design:  # a second run, unless only a few rows were dropped
        step_count = max(len(np.unique(rows.first_steps)) for rows in checkpoint.rows.values())
        if step_count - 1 > MAX_STEPS_LOST_IN_CRASH:
            return True
    return not any(
        is_same_loop(rows.points, rows.values, data)
        for rows in checkpoint.rows.values()
        for data in model.data.values()
    )
