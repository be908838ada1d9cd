"""The problems that campaigns optimize, and their ground truth."""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pandas as pd
from botorch import test_functions
from scipy.optimize import minimize

from benchmarks.alerts.cases import DATA, TABLES
from benchmarks.alerts.functions import FUNCTIONS, Function, bowl, make_botorch_function, ridges
from benchmarks.realistic.estimators import ESTIMATORS
from benchmarks.realistic.recording import Case
from benchmarks.realistic.space import (
    decode_point,
    define_choice,
    define_range,
    define_unit_columns,
)

REFERENCE_SAMPLE_SIZE = 200
FEASIBLE_FRACTION = 0.4


@dataclass(frozen=True)
class Evaluation:
    values: dict[str, float]  # before the case's noise and fault are added
    true_values: dict[str, float]
    intermediate_values: list[float] = field(default_factory=list)


def embed_function(name: str, dimension: int) -> Function:
    """Add inputs that have no effect."""
    function = FUNCTIONS[name]
    return replace(
        function,
        dim=dimension,
        evaluate=lambda points: function.evaluate(points[:, : function.dim]),
        published_minimum=function.minimum,
    )


@cache
def get_function(name: str) -> Function:
    """`name` is a key of FUNCTIONS or of the larger functions, or `<key>_in_<dimension>`."""
    if "_in_" in name:
        base_name, dimension = name.split("_in_")
        return embed_function(base_name, int(dimension))
    larger_functions = {
        "bowl24": Function(24, "smooth", bowl),
        "bowl60": Function(60, "smooth", bowl),
        "ridges60": Function(60, "smooth", ridges),
        "ackley10": make_botorch_function(
            test_functions.Ackley(10, bounds=[(-5, 10)] * 10), "rough"
        ),
        "levy10": make_botorch_function(test_functions.Levy(10), "rough"),
        "rosenbrock8": make_botorch_function(test_functions.Rosenbrock(8)),
    }
    return (FUNCTIONS | larger_functions)[name]


class FunctionProblem:
    """Test functions: one (`a`), two objectives (`a+b`), or `a` subject to `b` (`a_st_b`)."""

    rows = None

    def __init__(self, name: str):
        is_constrained = "_st_" in name
        functions = [get_function(part) for part in name.replace("_st_", "+").split("+")]
        names = ["objective", "constraint" if is_constrained else "second_objective"]
        self.functions = dict(zip(names, functions, strict=False))
        dimension = max(function.dim for function in functions)
        self.parameters = [define_range(f"x{index:02}", 0, 1) for index in range(dimension)]
        self.outcomes = [
            {"name": name, "minimize": None if name == "constraint" else True}
            for name in self.functions
        ]
        self.truth = {
            name: {"sd": function.sd, "optimum": float(function.minimum)}
            for name, function in self.functions.items()
        }
        self.offsets = dict.fromkeys(self.functions, 0.0)
        if is_constrained:
            self._add_constraint(np.random.default_rng(0).random((20_000, dimension)))

    def _compute_values(self, name: str, points: np.ndarray) -> np.ndarray:
        function = self.functions[name]
        return function.evaluate(points[:, : function.dim]) - self.offsets[name]

    def _add_constraint(self, points: np.ndarray) -> None:
        """Shift the constraint so that FEASIBLE_FRACTION of the space is at most 0."""
        values = self._compute_values("constraint", points)
        self.offsets["constraint"] = offset = np.quantile(values, FEASIBLE_FRACTION)
        feasible_points = points[values <= offset]
        objectives = self._compute_values("objective", feasible_points)
        results = [
            minimize(
                lambda point: self._compute_values("objective", point[None])[0],
                start,
                bounds=[(0, 1)] * len(start),
                constraints={
                    "type": "ineq",
                    "fun": lambda point: -self._compute_values("constraint", point[None]),
                },
            )
            for start in feasible_points[objectives.argsort()[:10]]
        ]
        minima = [result.fun for result in results if result.success]
        self.truth["objective"]["optimum"] = float(min([objectives.min(), *minima]))
        self.truth["constraint"]["optimum"] = None

    def evaluate(self, params: dict) -> Evaluation:
        point = np.array([[params[parameter["name"]] for parameter in self.parameters]], float)
        values = {name: float(self._compute_values(name, point)[0]) for name in self.functions}
        return Evaluation(values, values)


class EstimatorProblem:
    """A tuning problem. Its SD and optimum are estimated from a uniform reference sample."""

    rows = None

    def __init__(self, name: str):
        self.score, is_minimized, self.parameters = ESTIMATORS[name]
        self.outcomes = [{"name": "objective", "minimize": is_minimized}]
        shape = REFERENCE_SAMPLE_SIZE, len(define_unit_columns(self.parameters))
        values = [
            self.evaluate(decode_point(self.parameters, point)).values["objective"]
            for point in np.random.default_rng(0).random(shape)
        ]
        optimum = min(values) if is_minimized else max(values)
        truth = {"sd": float(np.std(values)), "optimum": optimum, "reference_values": values}
        self.truth = {"objective": truth}

    def evaluate(self, params: dict) -> Evaluation:
        *intermediate_values, value = map(float, self.score(**params))
        return Evaluation({"objective": value}, {"objective": value}, intermediate_values)


class TableProblem:
    """A shuffled laboratory table. `rows` holds the parameters of the rows not yet measured.

    The true value of a setting is the mean of its replicates in the table.
    """

    def __init__(self, name: str, seed: int):
        target, sign, unused_columns, skipped_rows = TABLES[name]
        table = pd.read_csv(DATA / f"{name}.csv", skiprows=skipped_rows)
        table = table.drop(columns=unused_columns).sample(frac=1, random_state=seed)
        inputs = table.drop(columns=target)
        numeric_columns = list(inputs.select_dtypes("number"))
        self.parameters = [
            define_range(column, float(inputs[column].min()), float(inputs[column].max()))
            if column in numeric_columns
            else define_choice(column, *sorted(set(inputs[column])))
            for column in inputs
        ]
        self.outcomes = [{"name": "objective", "minimize": sign == 1}]
        self.rows = inputs.astype(dict.fromkeys(numeric_columns, float)).to_dict("records")
        means = table.groupby(list(inputs))[target].transform("mean")
        self.results = list(zip(table[target].astype(float), means, strict=True))
        optimum = float(means.min() if sign == 1 else means.max())
        self.truth = {"objective": {"sd": float(table[target].std()), "optimum": optimum}}

    def evaluate(self, params: dict) -> Evaluation:
        index = self.rows.index(params)
        del self.rows[index]
        value, mean = self.results.pop(index)
        return Evaluation({"objective": value}, {"objective": mean})


@cache
def _get_stateless_problem(name: str) -> FunctionProblem | EstimatorProblem:
    return EstimatorProblem(name) if name in ESTIMATORS else FunctionProblem(name)


def create_problem(case: Case) -> FunctionProblem | EstimatorProblem | TableProblem:
    if case.problem in TABLES:
        return TableProblem(case.problem, case.seed)
    return _get_stateless_problem(case.problem)
