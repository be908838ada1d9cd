"""The Ax host adapter and the hooks that `watch` installs on a client."""

import inspect
import math
import warnings
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ax.exceptions.core import OptimizationComplete

from gpmonitor.adapter import HostAdapter, Listener
from gpmonitor.campaign import Campaign, Trial
from gpmonitor.comparison.toolkit import Toolkit
from gpmonitor.surrogate import Fit, Surrogate
from gpmonitor_adapters._common.hooks import Hooks
from gpmonitor_adapters._common.rng import isolate_rng_state
from gpmonitor_adapters._common.versions import translate_ax_errors
from gpmonitor_adapters.ax import repair
from gpmonitor_adapters.ax.client import wrap_client
from gpmonitor_adapters.ax.internals import get_botorch_model, get_fitted_adapter
from gpmonitor_adapters.ax.model import convert_model
from gpmonitor_adapters.ax.remedies import REMEDIES
from gpmonitor_adapters.ax.strategy import (
    count_remaining_startup_trials,
    get_model_spec,
    set_startup_trial_count,
)
from gpmonitor_adapters.ax.toolkit import AxToolkit
from gpmonitor_adapters.ax.trials import ExperimentReader, get_trial_params


class AxAdapter(HostAdapter):
    """Reads an Ax `Client` or `AxClient`."""

    library = "Ax"
    remedies = REMEDIES
    supports_control_trials = True

    def __init__(self, client: object) -> None:
        self._client = wrap_client(client)
        self._hooks = Hooks()
        self._reader: ExperimentReader | None = None
        self._fit: Fit | None = None
        self._fit_model: weakref.ref[Any] | None = None  # the model that `_fit` was converted from
        self._is_stop_requested = False

    @translate_ax_errors()
    def campaign(self) -> Campaign:
        experiment = self._client.experiment
        if experiment is None:
            return Campaign(name="", started=None, parameters=(), outcomes=(), trials=())
        if self._reader is None or self._reader.experiment is not experiment:
            self._reader = ExperimentReader(experiment)
        return self._reader.read_campaign()

    @translate_ax_errors()
    def fitted(self, campaign: Campaign) -> Fit | None:
        strategy = self._client.strategy
        if strategy is None:
            return None
        get_model_spec(strategy)  # raises if the strategy has no GP
        adapter = get_fitted_adapter(strategy)
        if (model := get_botorch_model(adapter)) is None:
            return None
        if self._fit_model is None or self._fit_model() is not model:
            self._fit = convert_model(adapter, campaign)
            self._fit_model = weakref.ref(model)
        return self._fit

    @translate_ax_errors()
    def shadow(self, campaign: Campaign, trials: Sequence[Trial]) -> Fit:
        experiment = self._client.experiment
        spec = get_model_spec(self._client.preview_strategy()).copy()
        # Ax cannot fit an infinite result. The `outlier` rule reports it.
        trial_indices = [
            trial.number
            for trial in trials
            if all(map(math.isfinite, (trial.values or trial.partial_values).values()))
        ]
        if len(trial_indices) < 2:
            return ()
        # Ax also fits the data of running trials. The earlier steps of an audit must not.
        if len(campaign.trials) == sum(t.status.is_terminal for t in experiment.trials.values()):
            trial_indices += experiment.running_trial_indices
        data = experiment.lookup_data(trial_indices=trial_indices)
        with isolate_rng_state(), warnings.catch_warnings(action="ignore"):
            spec.fit(experiment=experiment, data=data)
        return convert_model(spec.fitted_adapter, campaign)

    @translate_ax_errors()
    def filling(self, results: int) -> int | None:
        strategy = self._client.strategy
        return None if strategy is None else count_remaining_startup_trials(strategy, results)

    @translate_ax_errors()
    def fill_until(self, results: int) -> bool:
        strategy = self._client.strategy
        return strategy is None or set_startup_trial_count(strategy, results)

    def toolkit(self, gp: Surrogate) -> Toolkit:
        return AxToolkit.from_client(gp, self._client)

    def attach(self, listener: Listener) -> None:
        client = self._client

        def report_proposal(trial: Any) -> None:
            with suppress(Exception):  # `campaign` reads the trial too, and reports any error
                listener.proposed(trial.index, get_trial_params(trial))

        def wrap_tell(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            listener.finished()
            return result

        def request_control_run(fixed_params: Mapping[str, Any]) -> Any:
            runs = []

            def add_run(trial: Trial) -> None:
                if fixed_params.items() <= trial.params.items():
                    runs.append(repair.make_control_run(client.experiment.trials[trial.number]))

            listener.handle_ask(add_run)
            return runs[-1] if runs else None

        def ask_with_control(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            try:
                signature = inspect.signature(getattr(type(client.host), client.ask_method))
                _, *items = signature.bind(None, *args, **kwargs).arguments.items()
                arguments = dict(items)
                has_capacity = client.get_trial_count(arguments) > 0
            except TypeError, ValueError, KeyError:  # Ax reports invalid arguments itself
                has_capacity = False
            run = request_control_run(client.get_fixed_params(arguments)) if has_capacity else None
            if run is None:
                return method(*args, **kwargs)
            return client.ask_with_run(method, arguments, run)

        def wrap_ask(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            result = ask_with_control(method, *args, **kwargs)
            for index in client.get_trial_indices(result):
                report_proposal(client.experiment.trials[index])
            return result

        def wrap_new_trial(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            trial = method(*args, **kwargs)
            report_proposal(trial)
            return trial

        def wrap_gen(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            listener.finished()  # a failed trial attaches no data, so no other hook detects it
            if self._is_stop_requested:
                raise OptimizationComplete("An alert that gpmonitor's stop_on names is firing.")
            trial_count = kwargs.get("num_trials", 1)
            if trial_count < 1 or (run := request_control_run({})) is None:
                return method(*args, **kwargs)
            others = (
                method(*args, **kwargs | {"num_trials": trial_count - 1}) if trial_count > 1 else []
            )
            return [*others, [run]]

        def wrap_run_trials(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            # The orchestrator bypasses the client. These hooks are temporary, because Ax compares
            # experiments and strategies by their attributes.
            experiment = client.experiment
            hooks = Hooks()
            self._is_stop_requested = False  # `wrap_gen` evaluates the stop condition again
            try:
                hooks.wrap_method(experiment, "new_trial", wrap_new_trial)
                hooks.wrap_method(experiment, "attach_data", wrap_tell)
                hooks.wrap_method(client.ensure_strategy(), "gen", wrap_gen)
                return method(*args, **kwargs)
            finally:
                hooks.remove_all()
                listener.finished()

        for name in client.tell_methods:
            self._hooks.wrap_method(client.host, name, wrap_tell)
        self._hooks.wrap_method(client.host, client.ask_method, wrap_ask)
        if hasattr(client.host, "run_trials"):
            self._hooks.wrap_method(client.host, "run_trials", wrap_run_trials)

    def detach(self) -> None:
        self._hooks.remove_all()

    def stop(self) -> None:
        self._is_stop_requested = True

    @translate_ax_errors()
    def is_in_search_space(self, number: int) -> bool:
        experiment = self._client.experiment
        space = experiment.search_space
        params = experiment.trials[number].arms[0].parameters
        disabled = {name: p.default_value for name, p in space.parameters.items() if p.is_disabled}
        return (
            params.keys() <= space.parameters.keys()
            and all(params.get(name, value) == value for name, value in disabled.items())
            and bool(space.check_membership(params))
        )

    def exclude_trials(self, numbers: Collection[int], note: str) -> object:
        repair.exclude_trials(self._client, set(numbers))
        return self._client.host

    def correct_trials(self, values: Mapping[int, Mapping[str, float]], note: str) -> object:
        repair.correct_trials(self._client, values)
        return self._client.host
