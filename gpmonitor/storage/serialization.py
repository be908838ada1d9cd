"""The journal's stored keys, and the conversion of records to and from JSON.

A stored key never changes, whatever the Python attribute is called. Keys that format 2 added are
optional, so the same decoders read formats 1 and 2.
"""

import base64
import json
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any

import numpy as np

from gpmonitor.exceptions import JournalError
from gpmonitor.records import Action, Alert, Assessment, Forecast, Record, TrialRecord
from gpmonitor.utils.arrays import Array

JsonObject = dict[str, Any]


class MetadataKey(StrEnum):
    """The names of a campaign's metadata entries. A `_PREFIX` is followed by an identifier."""

    START_TIME = "started"
    LAST_WRITER = "writer"
    LOST_STEPS = "lost_steps"
    LOOP_CHECKPOINT = "last_model"
    REPORT_SNAPSHOT = "snapshot"
    RESPONSE_SURFACES = "response_surfaces"
    ALERT_UPDATES = "alert_updates"
    RESTORED_SEQUENCE = "returned"  # in a fallback journal: the last event that the primary has
    PENDING_REVIEWS = "pending_reviews"
    PROPOSAL_PREFIX = "proposal/"
    TRIAL_PREFIX = "trial/"
    DESTINATIONS = "routes"
    USER_RUN_DATA = "user data"
    NOTICES = "notices"
    ANNOUNCED_RUN = "announced"
    LAST_DELIVERY_ATTEMPT = "last attempt"
    DELIVERY_STATE_PREFIX = "progress "
    MESSAGE_RECEIPT_PREFIX = "sent "
    TARGET_RECEIPTS_PREFIX = "targets "
    RETRY_TIME_PREFIX = "retry "


def dump_json(value: object) -> str:
    """Return `value` as compact JSON. It may contain the types of `gpmonitor.records`."""
    return json.dumps(value, default=_encode_object, separators=(",", ":"))


def load_json(text: str, decode: Callable[[Any], Any] | None = None) -> Any:
    """Parse a stored entry, and apply `decode` to it.

    Raises:
        JournalError: If the entry is not valid JSON, or lacks what `decode` needs.
    """
    try:
        stored = json.loads(text)
        return decode(stored) if decode else stored
    except (ValueError, TypeError, KeyError) as error:
        raise JournalError(f"an entry is damaged ({error})") from None


def encode_array(array: Array) -> list[Any]:
    """Return the shape and the base64 of the float64 bytes, which is exact and fast."""
    return [array.shape, base64.b64encode(array.astype("<f8").tobytes()).decode()]


def decode_array(stored: list[Any]) -> Array:
    shape, data = stored
    return np.frombuffer(base64.b64decode(data), "<f8").reshape(shape)


def encode_alert(alert: Alert) -> JsonObject:
    optional = {
        "offset": alert.offset,
        "offset_interval": alert.offset_interval,
        "remedy": alert.remedy or None,
    }
    return {
        "rule": alert.rule,
        "severity": alert.severity,
        "message": alert.message,
        "action": alert.action,
        "state": alert.state,
        "step": alert.step,
        "outcome": alert.outcome,
        "trials": alert.trials,
        "parameters": alert.parameters,
        "subject": alert.subject,
        **{key: value for key, value in optional.items() if value is not None},
    }


def decode_alert(stored: JsonObject) -> Alert:
    interval = stored.get("offset_interval")
    return Alert(
        rule=stored["rule"],
        severity=stored["severity"],
        message=stored["message"],
        action=stored["action"],
        state=stored["state"],
        step=stored["step"],
        outcome=stored["outcome"],
        trials=tuple(stored["trials"]),
        parameters=tuple(stored["parameters"]),
        subject=stored["subject"],
        remedy=stored.get("remedy", ""),
        offset=stored.get("offset"),
        offset_interval=None if interval is None else (interval[0], interval[1]),
    )


def _encode_forecast(forecast: Forecast) -> JsonObject:
    return {
        "trial": forecast.trial,
        "observed": forecast.observed,
        "mean": forecast.mean,
        "sd": forecast.sd,
        "z": forecast.z,
        "log_density": forecast.log_density,
        "crps": forecast.crps,
    }


def _decode_forecast(stored: JsonObject) -> Forecast:
    return Forecast(
        trial=stored["trial"],
        observed=stored["observed"],
        mean=stored["mean"],
        sd=stored["sd"],
        z=stored["z"],
        log_density=stored["log_density"],
        crps=stored["crps"],
    )


def encode_assessment(assessment: Assessment) -> JsonObject:
    return {
        "n_train": assessment.n_train,
        "source": assessment.source,
        "metrics": assessment.metrics,
        "unavailable": assessment.unavailable,
        "description": assessment.description,
        "signs": assessment.signs,
        "prediction": assessment.prediction,
        "forecasts": [_encode_forecast(forecast) for forecast in assessment.forecasts],
        "verdict": assessment.verdict,
        "reason": assessment.reason,
    }


def decode_assessment(stored: JsonObject) -> Assessment:
    return Assessment(
        n_train=stored["n_train"],
        source=stored["source"],
        metrics=stored["metrics"],
        unavailable=stored["unavailable"],
        description=stored["description"],
        signs=stored["signs"],
        prediction=stored["prediction"],
        forecasts=tuple(map(_decode_forecast, stored["forecasts"])),
        verdict=stored["verdict"],
        reason=stored["reason"],
    )


def encode_record(record: Record) -> JsonObject:
    return {
        "step": record.step,
        "trial": record.trial,
        "time": record.time,
        "state": record.state,
        "outcomes": {name: encode_assessment(part) for name, part in record.outcomes.items()},
    }


def decode_record(stored: JsonObject) -> Record:
    return Record(
        step=stored["step"],
        trial=stored["trial"],
        time=stored["time"],
        state=stored["state"],
        outcomes={name: decode_assessment(part) for name, part in stored["outcomes"].items()},
    )


def encode_trial(trial: TrialRecord) -> JsonObject:
    return {
        "number": int(trial.number),
        "state": trial.state,
        "params": {name: _encode_parameter_value(value) for name, value in trial.params.items()},
        "values": {name: float(value) for name, value in trial.values.items()},
        "feasible": bool(trial.feasible),
    }


def decode_trial(stored: JsonObject) -> TrialRecord:
    return TrialRecord(
        number=stored["number"],
        state=stored["state"],
        params=stored["params"],
        values=stored["values"],
        feasible=stored["feasible"],
    )


def format_params(params: Mapping[str, Any]) -> dict[str, str]:
    """Return the stored form by which a trial is matched with its proposal or its review."""
    return {name: str(value) for name, value in params.items()}


def _encode_parameter_value(value: object) -> object:
    """A categorical's choice can be any object, which JSON can hold only as text."""
    if isinstance(value, np.generic):
        value = value.item()
    return value if isinstance(value, str | int | float | None) else str(value)


def encode_action(action: Action) -> JsonObject:
    return {
        "kind": action.kind,
        "time": action.time,
        "step": action.step,
        "note": action.note,
        "rule": action.rule,
        "outcome": action.outcome,
        "alert_trials": action.alert_trials,
        "alert_offset": action.alert_offset,
        "original_values": action.original_values,
        "new_values": action.new_values,
    }


def decode_action(stored: JsonObject) -> Action:
    return Action(
        kind=stored["kind"],
        time=stored["time"],
        step=stored["step"],
        note=stored["note"],
        rule=stored["rule"],
        outcome=stored["outcome"],
        alert_trials=tuple(stored["alert_trials"]),
        alert_offset=stored["alert_offset"],
        original_values=_decode_trial_keys(stored["original_values"]),
        new_values=_decode_trial_keys(stored["new_values"]),
    )


def _decode_trial_keys(stored: JsonObject) -> dict[int, Any]:
    return {int(number): values for number, values in stored.items()}


_ENCODERS: Mapping[type, Callable[[Any], JsonObject]] = {
    Alert: encode_alert,
    Assessment: encode_assessment,
    Record: encode_record,
    TrialRecord: encode_trial,
    Action: encode_action,
}


def _encode_object(value: object) -> JsonObject:
    return _ENCODERS[type(value)](value)
