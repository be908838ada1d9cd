"""Converts the BoTorch model of a fitted Ax adapter to surrogates in the user's names and units."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ax.core import ObservationFeatures

from gpmonitor.adapter import Array
from gpmonitor.campaign import (
    PROGRESSION,
    Campaign,
    Observations,
    Outcome,
    Parameter,
    tabulate_points,
)
from gpmonitor.labels import Labels
from gpmonitor.surrogate import Fit, Surrogate
from gpmonitor.transforms import OutcomeMap
from gpmonitor_adapters.ax.internals import get_botorch_model, get_experiment, get_training_data
from gpmonitor_adapters.ax.progression import Progression, read_progression
from gpmonitor_adapters.ax.transfer import check_search_spaces, condition_on_sources
from gpmonitor_adapters.ax.trials import convert_search_space, get_trial_params
from gpmonitor_adapters.gpytorch import GPyTorchAdapter

TARGET_TOLERANCE = 1e-6  # absolute, on targets after Ax's transforms


def convert_model(adapter: Any, campaign: Campaign) -> Fit:
    """Return one surrogate per modeled outcome of `campaign`.

    All state is copied, because the next fit replaces the transforms in `adapter`.

    Raises:
        TypeError: If the model or one of Ax's outcome transforms is unsupported.
    """
    check_search_spaces(adapter)
    columns = list(adapter.parameters)
    signatures = adapter.generator.surrogate.outcomes
    bounds = dict(zip(columns, adapter.generator.search_space_digest.bounds, strict=True))
    fit = GPyTorchAdapter(get_botorch_model(adapter)).read(Labels(columns, signatures, bounds))
    parameters = convert_search_space(adapter.model_space)
    by_signature = {gp.data.outcome.name: condition_on_sources(gp, adapter) for gp in fit}
    return [
        _convert_to_user_units(by_signature[signature], adapter, outcome, parameters)
        for outcome in campaign.outcomes
        if (signature := get_experiment(adapter).metrics[outcome.name].signature) in by_signature
    ]


def _convert_to_user_units(
    gp: Surrogate, adapter: Any, outcome: Outcome, parameters: tuple[Parameter, ...]
) -> Surrogate:
    signature = gp.data.outcome.name
    transforms = dict(adapter.transforms)
    data, progression = _read_observations(adapter, signature, outcome, parameters)
    to_ax = _make_outcome_map(transforms, signature)
    cutoffs = getattr(transforms.get("Winsorize"), "cutoffs", {}).get(signature, (-np.inf, np.inf))
    expected = to_ax.forward(data.values.clip(*cutoffs))
    if expected.shape != gp.y.shape or not np.allclose(
        expected, gp.data.values, atol=TARGET_TOLERANCE
    ):
        raise TypeError(
            f"gpmonitor cannot undo what Ax's transforms ({', '.join(transforms)}) did to "
            f"{outcome.name}."
        )
    encode_for_ax = _make_input_encoder(
        list(transforms.values()), list(adapter.parameters), parameters, progression
    )
    one_hot = getattr(transforms.get("OneHot"), "encoded_parameters", {})
    return replace(
        gp,
        data=data,
        encode=lambda inputs: gp.encode(encode_for_ax(inputs)),
        to_model=OutcomeMap(to_ax.steps + gp.to_model.steps),
        lengthscales=_merge_one_hot_lengthscales(gp.lengthscales, one_hot, parameters),
        signs={"unfitted": gp.signs["unfitted"]},  # Ax scales the inputs itself
    )


def _read_observations(
    adapter: Any, signature: str, outcome: Outcome, parameters: tuple[Parameter, ...]
) -> tuple[Observations, Progression | None]:
    """Return the model's training rows, in the model's order and in the user's units."""
    training = get_training_data(adapter)
    arms = training.arm_data
    points = {
        arm: dict(zip(arms.columns, row, strict=True))
        for arm, row, is_in_design in zip(
            arms.index, arms.to_numpy(), adapter.training_in_design, strict=True
        )
        if is_in_design
    }
    if adapter.model_space.is_hierarchical:
        trials = get_experiment(adapter).trials
        points = {
            arm: point | dict(get_trial_params(trials[arm[0]])) for arm, point in points.items()
        }
    results = training.observation_data
    means, sems = (results[part, signature].to_numpy(float) for part in ("mean", "sem"))
    keys = [key[:2] for key in results.index]
    rows = [i for i, key in enumerate(keys) if key in points and not math.isnan(means[i])]
    inputs = tabulate_points(parameters, [points[keys[i]] for i in rows])
    if progression := read_progression(adapter, signature, results.iloc[rows]):
        parameters = (*parameters, progression.parameter)
        inputs = np.column_stack([inputs, progression.steps])
    data = Observations(
        outcome,
        parameters,
        trials=np.array([keys[i][0] for i in rows], dtype=np.intp),
        inputs=inputs,
        values=means[rows],
        variances=None if np.isnan(sems[rows]).any() else sems[rows] ** 2,
    )
    return data, progression


def _make_outcome_map(transforms: Mapping[str, Any], signature: str) -> OutcomeMap:
    """Winsorize has no inverse, so it is omitted: results are scored as they were measured."""
    to_model = OutcomeMap()
    for name, transform in transforms.items():
        if name == "BilogY" and signature in transform.metric_to_bound:
            to_model = to_model.then("bilog", transform.metric_to_bound[signature])
        elif name == "LogY" and signature in transform.metric_signatures:
            to_model = to_model.then("log")
        elif name == "StandardizeY":
            constants = transform.Ymean[signature], transform.Ystd[signature]
            to_model = to_model.then("standardize", *constants)
    return to_model


def _make_input_encoder(
    transforms: Sequence[Any],
    columns: Sequence[str],
    parameters: Sequence[Parameter],
    progression: Progression | None,
) -> Callable[[Array], Array]:
    def encode_inputs(inputs: Array) -> Array:
        features = []
        for row in inputs.tolist():
            point = {
                p.name: value if p.choices is None else p.choices[int(value)]
                for p, value in zip(parameters, row[: len(parameters)], strict=True)
            }
            # Ax takes the progression from the metadata.
            metadata = {PROGRESSION: progression.normalize_step(row[-1])} if progression else {}
            features.append(ObservationFeatures(point, metadata=metadata))
        for transform in transforms:
            features = transform.transform_observation_features(features)
        return np.array([[float(f.parameters[name]) for name in columns] for f in features])

    return encode_inputs


def _merge_one_hot_lengthscales(
    lengthscales: Mapping[str, float],
    one_hot: Mapping[str, Sequence[str]],
    parameters: Sequence[Parameter],
) -> dict[str, float]:
    """A categorical's length scale makes 1/l the RMS scaled distance between two of its choices."""
    merged = dict(lengthscales)
    for name, columns in one_hot.items():
        if all(column in lengthscales for column in columns):
            merged[name] = float((2 * np.mean([lengthscales[c] ** -2 for c in columns])) ** -0.5)
    return {p.name: merged[p.name] for p in parameters if p.name in merged}
