"""The recording format: one gzip JSON file per campaign. This module needs only NumPy.

A recording describes the host, and holds no output of gpmonitor. README.md lists the fields.
"""

import gzip
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

SPLITS = ("tuning", "held-out")
DEFAULT_DIRECTORY = Path(
    os.environ.get("REALISTIC_RECORDINGS", Path(__file__).parent / "recordings")
)


@dataclass(frozen=True)
class Case:
    """The configuration of one campaign."""

    group: str
    problem: str
    host: str  # optuna, botorch or ax
    seed: int
    trial_count: int = 60
    startup_count: int = 10  # Ax uses its own default
    batch_size: int = 1
    replicate_count: int = 1
    search: str = "default"  # or cheap, turbo, pool, random
    noise: float = 0.0  # SD of the measurement noise, in SDs of the function
    fault: str = "none"  # or wild, step, ramp, noisy
    onset: int | None = None  # number of the first trial that the fault affects
    sign: int = 1  # of the fault's error

    @property
    def name(self) -> str:
        return f"{self.group}-{self.problem}-{self.host}-{self.seed}"


@dataclass(frozen=True)
class Recording:
    case: Case
    parameters: list[dict]
    outcomes: list[dict]
    trials: list[dict]
    fits: list[dict]
    truth: dict[str, dict]

    def get_complete_trials(self) -> list[dict]:
        return [trial for trial in self.trials if trial["state"] == "complete"]


def encode_points(columns: list[dict], points: list[dict]) -> np.ndarray:
    """Map parameter dicts to the (n, len(columns)) inputs of a recorded kernel."""
    encoded = np.empty((len(points), len(columns)))
    for index, column in enumerate(columns):
        values = [point[column["parameter"]] for point in points]
        if column["kind"] == "one_hot":
            encoded[:, index] = [value == column["choice"] for value in values]
        elif column["kind"] == "index":
            encoded[:, index] = [column["choices"].index(value) for value in values]
        else:
            numbers = np.log(values) if column["kind"] == "log" else np.array(values, float)
            encoded[:, index] = (numbers - column["offset"]) / column["scale"]
    return encoded


def get_recording_path(directory: Path, case: Case) -> Path:
    return directory / f"{case.name}.json.gz"


def save_recording(recording: Recording, directory: Path) -> None:
    """Write the file atomically, so that a concurrent replay never reads a partial one."""
    directory.mkdir(parents=True, exist_ok=True)
    path = get_recording_path(directory, recording.case)
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_bytes(gzip.compress(json.dumps(asdict(recording)).encode()))
    temporary_path.replace(path)


def load_recording(path: Path) -> Recording:
    fields = json.loads(gzip.decompress(path.read_bytes()))
    return Recording(**fields | {"case": Case(**fields["case"])})


def load_recordings(directory: Path) -> list[Recording]:
    """Load one split. Each estimated optimum becomes the best value of all its campaigns."""
    recordings = [load_recording(path) for path in sorted(directory.glob("*.json.gz"))]
    for recording in recordings:
        truth = recording.truth["objective"]
        if "reference_values" in truth:
            values = [
                trial["true_values"]["objective"]
                for other in recordings
                if other.case.problem == recording.case.problem
                for trial in other.get_complete_trials()
            ]
            select_best = min if recording.outcomes[0]["minimize"] else max
            truth["optimum"] = select_best(truth["optimum"], *values)
    return recordings
