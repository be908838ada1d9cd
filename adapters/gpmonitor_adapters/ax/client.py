"""One interface for Ax's two clients. Their private attributes are accessed only here."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ax.api.client import Client
lazy from ax.storage.sqa_store import db

from gpmonitor.adapter import unsupported
from gpmonitor_adapters._common.transactions import run_in_one_transaction


@dataclass(frozen=True)
class ClientWrapper:
    """Wraps `ax.api.client.Client`."""

    host: Any
    ask_method: ClassVar[str] = "get_next_trials"
    tell_methods: ClassVar[tuple[str, ...]] = (
        "complete_trial",
        "attach_data",
        "mark_trial_failed",
        "mark_trial_abandoned",
        "mark_trial_early_stopped",
    )

    @property
    def experiment(self) -> Any:
        """The experiment, or None until it is configured."""
        return self.host._maybe_experiment

    @property
    def strategy(self) -> Any:
        """The generation strategy, or None until it is configured."""
        return self.host._maybe_generation_strategy

    def preview_strategy(self) -> Any:
        """Return the strategy, or the one that the client would choose, without storing it."""
        return self.strategy or self.host._choose_generation_strategy()

    def ensure_strategy(self) -> Any:
        """Return the strategy, after the client has chosen and stored one if it had none."""
        return self.host._generation_strategy_or_choose()

    def get_trial_indices(self, ask_result: Any) -> list[int]:
        """Return the indices of the trials in the return value of `ask_method`."""
        return list(ask_result)

    def get_fixed_params(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the parameter values that the `arguments` of `ask_method` fix."""
        return arguments.get("fixed_parameters") or {}

    def get_trial_count(self, arguments: Mapping[str, Any]) -> int:
        """Return the number of trials that the `arguments` of `ask_method` request."""
        return int(arguments["max_trials"])

    def ask_with_run(self, ask: Callable[..., Any], arguments: Mapping[str, Any], run: Any) -> Any:
        """Return the result of `ask_method`, where the last trial is from the generator `run`."""
        remaining_count = self.get_trial_count(arguments) - 1
        others = ask(**{**arguments, "max_trials": remaining_count}) if remaining_count else {}
        trial = self.start_trial(run)  # last, so that an error in `ask` leaves no trial running
        return others | {trial.index: trial.arm.parameters}

    def start_trial(self, run: Any, ttl_seconds: int | None = None) -> Any:
        """Create a running trial from a generator run."""
        trial = self.experiment.new_trial(generator_run=run, ttl_seconds=ttl_seconds)
        self.save_trials([trial.mark_running(no_runner_required=True)])
        return trial

    def save_trials(self, trials: Sequence[Any]) -> None:
        """Write `trials` and their data to the client's database, if it has one, atomically."""
        if self.host.db_settings_set:
            with run_in_one_transaction(db.SESSION_FACTORY):
                self.host._save_or_update_trials_in_db_if_possible(self.experiment, trials)


class ServiceClientWrapper(ClientWrapper):
    """Wraps `ax.service.ax_client.AxClient`, which creates its strategy with its experiment."""

    ask_method = "get_next_trial"
    tell_methods = ("complete_trial", "log_trial_failure", "abandon_trial", "stop_trial_early")

    @property
    def experiment(self) -> Any:
        return self.host._experiment

    @property
    def strategy(self) -> Any:
        return self.host._generation_strategy

    def get_trial_indices(self, ask_result: Any) -> list[int]:
        return [ask_result[1]]

    def get_fixed_params(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        return features.parameters if (features := arguments.get("fixed_features")) else {}

    def get_trial_count(self, arguments: Mapping[str, Any]) -> int:
        return 1

    def ask_with_run(self, ask: Callable[..., Any], arguments: Mapping[str, Any], run: Any) -> Any:
        trial = self.start_trial(run, arguments.get("ttl_seconds"))
        return trial.arm.parameters, trial.index


def wrap_client(host: object) -> ClientWrapper:
    """Return the wrapper for `host`, or raise TypeError if it is not an Ax client."""
    if isinstance(host, Client):
        return ClientWrapper(host)
    # Importing the deprecated client warns. If `host` is one, its module is already imported.
    service_module = sys.modules.get("ax.service.ax_client")
    if service_module is not None and isinstance(host, service_module.AxClient):
        return ServiceClientWrapper(host)
    raise unsupported(host)


def load_client(snapshot: dict[str, Any]) -> Client:
    """Load the JSON snapshot of either client: both hold an experiment and a strategy."""
    return Client._from_json_snapshot(snapshot)
