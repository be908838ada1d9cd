"""Opens an Ax client or its JSON file as an audit source."""

import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from ax.api.client import Client
from ax.exceptions.core import AxError

from gpmonitor.adapter import NoGaussianProcessError
from gpmonitor.past import Past, get_trials_known_at
from gpmonitor_adapters._common.rng import isolate_rng_state
from gpmonitor_adapters._common.versions import translate_ax_errors
from gpmonitor_adapters.ax.adapter import AxAdapter
from gpmonitor_adapters.ax.client import load_client, wrap_client
from gpmonitor_adapters.ax.strategy import get_model_spec


@translate_ax_errors()
def open_client(source: object) -> Past:
    """Open an Ax client, or the path of its JSON file, for an audit.

    Raises:
        TypeError: If `source` is neither.
        ValueError: If the file cannot be loaded, or the client has no objective.
    """
    host = _load_json_file(source) if isinstance(source, Path) else source
    client = wrap_client(host)
    if (experiment := client.experiment) is None or experiment.optimization_config is None:
        raise ValueError("The client has no experiment with an objective, so nothing to audit.")
    adapter = AxAdapter(host)
    notes = []
    try:
        get_model_spec(client.preview_strategy())
    except NoGaussianProcessError:
        default_client = Client()
        default_client.set_experiment(experiment)
        adapter = AxAdapter(default_client)
    suggested = {
        trial.index: trial.time_created.timestamp()
        for trial in experiment.trials.values()
        if any(run.model_predictions for run in trial.generator_runs)
    }
    if not suggested:
        notes.append(
            "No GP chose these trials. The audit evaluates the one that Ax would fit to them."
        )
    past = Past.from_adapter(adapter, suggested=suggested, filling=adapter.filling)
    if suggested:  # the strategy has left initialization and no longer reports its length
        startup_count = len(get_trials_known_at(min(suggested.values()), past.campaign.trials))
        past = replace(past, filling=lambda result_count: startup_count - result_count)
    inputs = ", ".join(parameter.name for parameter in past.campaign.parameters)
    return replace(past, notes=[f"Inputs: {inputs}.", *notes])


def _load_json_file(path: Path) -> Any:
    try:
        with isolate_rng_state(), warnings.catch_warnings(action="ignore"):
            return load_client(json.loads(path.read_bytes()))
    except (AxError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(
            f"{path.name} is not what an Ax client's save_to_json_file writes, or needs classes of "
            f"your own ({type(error).__name__}: {str(error)[:200]}). If it does, load the client "
            "yourself and pass that."
        ) from None
