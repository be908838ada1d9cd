"""Feeds a recording to a real monitor, through the plug-in API of docs/adapters.md.

Import this module before gpmonitor first looks up an adapter: it registers an entry point.
"""

import sys
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
from pandas import DataFrame

import gpmonitor
from benchmarks.realistic.recording import Recording, encode_points
from gpmonitor.adapter import HostAdapter, ModelAdapter
from gpmonitor.campaign import (
    Campaign,
    Observations,
    Outcome,
    Parameter,
    ParameterUsage,
    PendingTrial,
    Trial,
)
from gpmonitor.kernels import Stationary
from gpmonitor.surrogate import Exact
from gpmonitor.transforms import OutcomeMap

sys.path.append(str(Path(__file__).parent / "plugin"))

START_TIME = 1.7e9
AX_STARTUP_COUNT = 5
MEMORY_DIRECTORY = "/dev/shm" if Path("/dev/shm").is_dir() else None  # fsync is free there


def get_adapter(host):
    """The entry point. The recorded hosts are their own adapters."""
    return host


def convert_parameter(parameter: dict) -> Parameter:
    fields = {key: parameter[key] for key in ("name", "low", "high", "log", "discrete")}
    return Parameter(**fields, choices=parameter["choices"] and tuple(parameter["choices"]))


def convert_trial(trial: dict) -> Trial:
    fields = {key: trial[key] for key in ("number", "state", "params", "values", "feasible")}
    return Trial(**fields, finished=START_TIME + 60 * (trial["number"] + 1))


def encode_inputs(columns: list[dict], parameters: tuple[Parameter, ...], inputs: np.ndarray):
    """Like `encode_points`, for an (n, d) array that holds the index of each choice."""
    by_name = {p.name: values for p, values in zip(parameters, inputs.T, strict=True)}
    choices = {parameter.name: parameter.choices for parameter in parameters}
    encoded = np.empty((len(inputs), len(columns)))
    for index, column in enumerate(columns):
        values = by_name[name := column["parameter"]]
        if column["kind"] == "one_hot":
            values = values == choices[name].index(column["choice"])
        elif column["kind"] != "index":
            values = np.log(values) if column["kind"] == "log" else values
            values = (values - column["offset"]) / column["scale"]
        encoded[:, index] = values
    return encoded


def merge_lengthscales(columns: list[dict], lengthscales: list[float]) -> dict[str, float]:
    """For one-hot columns, 1 / lengthscale is the RMS scaled distance between two choices."""
    grouped: dict[str, list[float]] = {}
    for column, lengthscale in zip(columns, lengthscales, strict=True):
        grouped.setdefault(column["parameter"], []).append(lengthscale)
    return {
        name: values[0] if len(values) == 1 else float(2 * np.mean(np.power(values, -2.0))) ** -0.5
        for name, values in grouped.items()
    }


def build_surrogate(fit: dict, data: Observations) -> Exact:
    """Condition the recorded GP of `data.outcome` on `data`."""
    columns, model = fit["columns"], fit["models"][data.outcome.name]
    encode = partial(encode_inputs, columns, data.parameters)
    to_model = OutcomeMap()
    for step in model["transforms"]:
        to_model = to_model.then(*step)
    values = data.values.copy()
    if model["clip"]:
        values[: fit["result_count"]] = values[: fit["result_count"]].clip(*model["clip"])
    return Exact(
        data=data,
        encode=encode,
        to_model=to_model,
        x=encode(data.inputs),
        y=to_model.forward(values),
        prior=Stationary(
            np.array(model["lengthscales"]),
            float(model["smoothness"]),
            model["variance"],
            model["constant"],
            tuple(index for index, column in enumerate(columns) if column["kind"] == "index"),
        ),
        fitted_noise=model["noise"],
        lengthscales=merge_lengthscales(columns, model["lengthscales"]),
        # Optuna leaves every hyperparameter at 1 if its fit fails.
        signs={"unfitted": float({model["noise"], *model["lengthscales"]} == {1})},
    )


def build_campaign(recording: Recording, trials: list[Trial], names: list[str]) -> Campaign:
    parameters = {p["name"]: convert_parameter(p) for p in recording.parameters}
    return Campaign(
        name=recording.case.name,
        started=START_TIME,
        parameters=tuple(parameters[name] for name in names),
        outcomes=tuple(Outcome(o["name"], o["minimize"]) for o in recording.outcomes),
        trials=trials,
    )


def build_surrogates(recording: Recording, fit: dict, trials: list[Trial] | None = None):
    """Return an `Exact` per outcome, conditioned on `trials` or else on the fit's own trials."""
    if trials is None:
        trials = list(map(convert_trial, recording.get_complete_trials()[: fit["result_count"]]))
    names = list(dict.fromkeys(column["parameter"] for column in fit["columns"]))
    campaign = build_campaign(recording, trials, names)
    return [
        build_surrogate(fit, campaign.get_observations(outcome)) for outcome in campaign.outcomes
    ]


class RecordedHost(HostAdapter):
    """Repeats the asks and tells of a recorded Optuna study or Ax client."""

    def __init__(self, recording: Recording):
        self.library = recording.case.host.capitalize()
        self._recording = recording
        self._trials: list[Trial] = []
        self._pending: list[PendingTrial] = []
        self._surrogates = self._listener = None

    def campaign(self):
        names = [parameter["name"] for parameter in self._recording.parameters]
        if self.library == "Optuna":
            complete = [trial.params for trial in self._trials if trial.values]
            names = sorted(set(names).intersection(*complete)) if complete else []
        campaign = build_campaign(self._recording, list(self._trials), names)
        created_count = len(self._trials) + len(self._pending)
        usages = tuple(
            ParameterUsage.from_parameter(
                convert_parameter(parameter), None if parameter["name"] in names else "conditional"
            )
            for parameter in self._recording.parameters
        )
        return replace(
            campaign, created=created_count, pending=tuple(self._pending), all_parameters=usages
        )

    def fitted(self, campaign):
        return self._surrogates

    def shadow(self, campaign, trials):
        complete = [trial for trial in trials if trial.values]
        fits = [fit for fit in self._recording.fits if fit["result_count"] <= len(complete)]
        return build_surrogates(self._recording, fits[-1], complete) if fits else ()

    def filling(self, results):
        is_ax = self.library == "Ax"
        remaining = (AX_STARTUP_COUNT if is_ax else self._recording.case.startup_count) - results
        return None if remaining < 0 or self._surrogates else remaining

    def attach(self, listener):
        self._listener = listener

    def detach(self):
        self._listener = None

    def stop(self):
        raise NotImplementedError("A recorded campaign does not support stop_on.")

    def run_trials(self) -> None:
        recording, fit_index = self._recording, None
        # Ax may return a smaller batch than requested, and a pruned trial adds no result.
        batch_key = "number" if recording.case.batch_size == 1 else "known_result_count"
        for _, group in groupby(recording.trials, itemgetter(batch_key)):
            batch = list(group)
            for trial in batch:
                self._pending.append(PendingTrial(trial["number"], trial["params"]))
                if trial["is_model_suggested"]:
                    if trial["fit_index"] != fit_index:
                        fit_index = trial["fit_index"]
                        fit = recording.fits[fit_index]
                        complete = [finished for finished in self._trials if finished.values]
                        self._surrogates = build_surrogates(recording, fit, complete)
                    self._listener.proposed(trial["number"], trial["params"])
            for trial in batch:
                del self._pending[0]
                self._trials.append(convert_trial(trial))
                self._listener.finished([trial["number"]])


@dataclass(frozen=True)
class RecordedModel(ModelAdapter):
    """One model of a recorded BoTorch loop: unit-cube inputs, and minimized outcomes negated."""

    library = "BoTorch"
    recording: Recording
    fit: dict
    inputs: np.ndarray  # of all trials

    def read(self, labels):
        row_count = self.fit["result_count"]
        inputs, trials = self.inputs[:row_count].copy(), self.recording.trials[:row_count]
        parameters = labels.parameters(inputs)
        columns = [
            {"parameter": p.name, "kind": "linear", "offset": 0, "scale": 1} for p in parameters
        ]
        surrogates = []
        for outcome in labels.outcomes(len(self.recording.outcomes)):
            model = self.fit["models"][outcome.name]
            ((kind, shift, scale),) = model["transforms"]
            sign = np.sign(scale)
            values = sign * np.array([trial["values"][outcome.name] for trial in trials])
            models = {outcome.name: model | {"transforms": [[kind, sign * shift, sign * scale]]}}
            data = Observations(outcome, parameters, np.arange(row_count), inputs, values)
            surrogates.append(build_surrogate({"columns": columns, "models": models}, data))
        return surrogates


def get_loop_labels(outcomes: list[dict], dimension: int) -> dict:
    """Return the options of `Monitor` for a BoTorch loop."""
    constraints = {o["name"]: (None, 0) for o in outcomes if o["minimize"] is None}
    return {
        "outcome_names": [outcome["name"] for outcome in outcomes],
        "constraints": constraints or None,
        "bounds": {f"x{index}": (0, 1) for index in range(dimension)},
    }


@dataclass(frozen=True)
class Replay:
    recording: Recording
    history: DataFrame
    alerts: list


def replay_recording(recording: Recording) -> Replay:
    with tempfile.TemporaryDirectory(dir=MEMORY_DIRECTORY) as directory:
        options = {"mlflow": False, "journal": Path(directory, "gpmonitor.db")}
        if recording.case.host == "botorch":
            points = [trial["params"] for trial in recording.trials]
            inputs = encode_points(recording.fits[0]["columns"], points)
            labels = get_loop_labels(recording.outcomes, inputs.shape[1])
            with gpmonitor.Monitor(**options, **labels) as monitor:
                for fit in recording.fits:
                    monitor.observe(RecordedModel(recording, fit, inputs))
        else:
            host = RecordedHost(recording)
            with gpmonitor.watch(host, **options) as monitor:
                host.run_trials()
        return Replay(recording, monitor.history(), list(monitor.alerts))
