"""Which campaigns make up the benchmark, and the simulated objective that each one measures."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.alerts.functions import FUNCTIONS, HELD_OUT, TUNING, Function

N_TRIALS = 60
FAULTS = ("wild", "step", "ramp", "noisy")
RECORDINGS = Path(os.environ.get("ALERT_RECORDINGS", Path(__file__).parent / "recordings"))
DATA = Path(os.environ.get("BENCHMARK_DATA", "../shared/data"))

# Name: the target, its sign for minimizing, columns that are no inputs, rows that are no data.
TABLES = {
    "autoam": ("Score", -1, [], []),
    "reizman_suzuki_1": ("yld", -1, ["NAME", "ton"], [1]),
    "crossed_barrel": ("toughness", -1, [], []),
    "perovskite": ("Instability index", 1, [], []),
    "direct_arylation": ("yield", -1, ["entry"], []),
}
TUNING_TABLES, HELD_OUT_TABLES = list(TABLES)[:2], list(TABLES)[2:]


@dataclass(frozen=True)
class Case:
    problem: str
    host: str
    seed: int
    noise: float = 0.0  # in SDs of the function
    batch: int = 1
    fault: str = "none"
    onset: int = N_TRIALS
    sign: int = 1

    @property
    def name(self) -> str:
        return f"{self.problem}-{self.fault}-{self.host}-{self.seed}"

    @property
    def kind(self) -> str:
        return "real" if self.problem in TABLES else FUNCTIONS[self.problem].kind


def get_recording_path(case: Case) -> Path:
    return RECORDINGS / f"{case.name}.json.gz"


class Objective:
    """Measures points, and keeps them and their results."""

    pool = None

    def __init__(self):
        self.points, self.measured = [], []

    def measure_point(self, trial: int, point) -> float:
        self.points.append([float(x) for x in point])
        self.measured.append(self.compute_value(trial, point))
        return self.measured[-1]


class FunctionObjective(Objective):
    """A test function, with the case's noise and fault."""

    def __init__(self, case: Case, function: Function | None = None):
        super().__init__()
        self.case, self.function = case, function or FUNCTIONS[case.problem]
        self.dim = self.function.dim
        self.draws = np.random.default_rng(case.seed).normal(size=N_TRIALS)

    def compute_value(self, trial: int, point) -> float:
        case, since = self.case, trial - self.case.onset
        error = case.noise * self.draws[trial]
        if since >= 0:
            error = {
                "wild": error + case.sign * 10 * (since == 0),
                "step": error + case.sign,
                "ramp": error + case.sign * 0.1 * (since + 1),
                "noisy": 0.5 * self.draws[trial],
            }[case.fault]
        return float(self.function.evaluate(np.array([point]))[0] + self.function.sd * error)


class TableObjective(Objective):
    """A real table: each row can be drawn once. Categories are one-hot."""

    def __init__(self, case: Case):
        super().__init__()
        target, sign, unused, skipped = TABLES[case.problem]
        table = pd.read_csv(DATA / f"{case.problem}.csv", skiprows=skipped).drop(columns=unused)
        table = table.sample(frac=1, random_state=case.seed)
        self.values = sign * table.pop(target).to_numpy(float)
        inputs = pd.get_dummies(table).to_numpy(float)
        self.pool = (inputs - inputs.min(0)) / np.ptp(inputs, axis=0)
        self.dim = self.pool.shape[1]

    def find_nearest_row(self, point) -> int:
        return int(((self.pool - point) ** 2).sum(1).argmin())

    def compute_value(self, trial: int, point) -> float:
        row = self.find_nearest_row(point)
        value = self.values[row]
        self.pool, self.values = np.delete(self.pool, row, 0), np.delete(self.values, row)
        return float(value)


def make_cases(split: str) -> list[Case]:
    """The two splits share no function, table or seed."""
    tuning = split == "tuning"
    functions, tables = (TUNING, TUNING_TABLES) if tuning else (HELD_OUT, HELD_OUT_TABLES)
    groups = [("smooth", "none", 84 if tuning else 108), ("rough", "none", 24)]
    groups += [("real", "none", 12 if tuning else 18), ("flat", "none", 24 if tuning else 36)]
    groups += [("smooth", fault, 21 if tuning else 36) for fault in FAULTS]
    groups += [("rough", fault, 3 if tuning else 9) for fault in FAULTS]
    rng = np.random.default_rng(0 if tuning else 1)
    chosen: list[Case] = []
    for kind, fault, count in groups:
        problems = [name for name, f in functions.items() if f.kind == kind] or tables
        for i in range(count):
            # An Ax campaign takes several times as long as the others, so it gets fewer.
            shares = [0.5, 0.5, 0] if kind == "real" else [0.55, 0.33, 0.12]
            case = Case(
                problem=problems[i % len(problems)],
                host=str(rng.choice(["optuna", "botorch", "ax"], p=shares)),
                seed=len(chosen) + (0 if tuning else 10_000),
                noise=1.0 if kind == "flat" else float(rng.choice([0, 0.02, 0.05, 0.1])),
                batch=4 if kind != "real" and rng.random() < 0.2 else 1,
                fault=fault,
                onset=N_TRIALS if fault == "none" else int(rng.integers(25, 46)),
                sign=int(rng.choice([-1, 1])),
            )
            chosen.append(case)
    return chosen
