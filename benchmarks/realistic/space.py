"""Search spaces, as the lists of parameter dicts that a recording stores."""

import math

import numpy as np


def define_range(name, low, high, *, log=False, discrete=False, condition=None) -> dict:
    """`condition` is (parent, value): the parameter exists only if `parent` has that value."""
    limits = {"name": name, "low": low, "high": high, "log": log, "discrete": discrete}
    return limits | {"choices": None, "condition": condition}


def define_choice(name, *choices) -> dict:
    return define_range(name, 0, 1, discrete=True) | {"choices": list(choices)}


def is_active(parameter: dict, params: dict) -> bool:
    condition = parameter["condition"]
    return condition is None or params[condition[0]] == condition[1]


def define_numeric_column(parameter: dict, low: float, high: float) -> dict:
    """Return the kernel input that maps [low, high] to [0, 1]."""
    if parameter["log"]:
        low, high = math.log(low), math.log(high)
    kind = "log" if parameter["log"] else "linear"
    return {"parameter": parameter["name"], "kind": kind, "offset": low, "scale": high - low}


def define_one_hot_columns(name: str, choices: list) -> list[dict]:
    return [{"parameter": name, "kind": "one_hot", "choice": choice} for choice in choices]


def define_unit_columns(parameters: list[dict]) -> list[dict]:
    """Return the unit cube of a BoTorch loop, in which categorical parameters are one-hot."""
    columns = []
    for parameter in parameters:
        if parameter["choices"]:
            columns += define_one_hot_columns(parameter["name"], parameter["choices"])
        else:
            columns.append(define_numeric_column(parameter, parameter["low"], parameter["high"]))
    return columns


def decode_point(parameters: list[dict], unit_point: np.ndarray) -> dict:
    """Invert `define_unit_columns`: round integers, and omit inactive parameters."""
    params, coordinates = {}, iter(unit_point.tolist())
    for parameter in parameters:
        if choices := parameter["choices"]:
            value = choices[np.argmax([next(coordinates) for _ in choices])]
        else:
            low, high, fraction = parameter["low"], parameter["high"], next(coordinates)
            if parameter["log"]:
                value = low * (high / low) ** fraction
            else:
                value = low + (high - low) * fraction
            value = round(value) if parameter["discrete"] else min(max(value, low), high)
        if is_active(parameter, params):
            params[parameter["name"]] = value
    return params
