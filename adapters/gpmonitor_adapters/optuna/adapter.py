"""The Optuna host adapter and the hooks that `watch` installs on a study."""

import inspect
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from optuna import Study
from optuna.samplers import GPSampler

from gpmonitor.adapter import HostAdapter, Listener, NoGaussianProcessError, unsupported
from gpmonitor.campaign import Campaign, Trial
from gpmonitor.surrogate import Fit, Surrogate
from gpmonitor_adapters._common.hooks import Hooks
from gpmonitor_adapters._common.versions import translate_optuna_errors
from gpmonitor_adapters.optuna import repair
from gpmonitor_adapters.optuna.internals import (
    contains_value,
    get_cached_models,
    get_startup_trial_count,
    is_deterministic,
    resample_invalid_params,
    set_startup_trial_count,
    unwrap_sampler,
)
from gpmonitor_adapters.optuna.model import convert_models, fit_shadow
from gpmonitor_adapters.optuna.remedies import REMEDIES
from gpmonitor_adapters.optuna.trials import SearchSpace, StudyReader
lazy from gpmonitor.comparison.toolkit import Toolkit
lazy from gpmonitor_adapters.optuna.toolkit import OptunaToolkit

CONTROL_KEY = "gpmonitor:control_of"  # a control's user attribute: the trial that it repeats


class OptunaAdapter(HostAdapter):
    """Reads an `optuna.Study` that samples with GPSampler."""

    library = "Optuna"
    remedies = REMEDIES
    supports_control_trials = True

    def __init__(self, study: Study) -> None:
        if not isinstance(study, Study):
            raise unsupported(study)
        self._study = study
        self._reader = StudyReader(study)
        self._hooks = Hooks()
        self._fit: Fit | None = None
        self._fit_key: object = None
        self._asked_space: SearchSpace = {}  # the argument of the last `ask`

    @translate_optuna_errors()
    def campaign(self) -> Campaign:
        return self._reader.read_campaign(self._get_fixed_params())

    @translate_optuna_errors()
    def fitted(self, campaign: Campaign) -> Fit | None:
        models = get_cached_models(self._get_gp_sampler())
        if not campaign.parameters and any(trial.values for trial in campaign.trials):
            raise NoGaussianProcessError(
                "Every parameter is fixed or lacks a common range in the complete trials, so "
                "GPSampler fits no Gaussian process.",
                "Continue in a new study that has a free parameter with a constant range.",
            )
        if not models:
            return None
        fixed_names = set(self._get_fixed_params())
        # Weak references, because each of the sampler's models holds an n x n x d tensor.
        key = [weakref.ref(model) for model in models], fixed_names
        if self._fit is None or key != self._fit_key:
            self._fit = convert_models(models, campaign, self._reader, fixed_names)
            self._fit_key = key
        return self._fit

    @translate_optuna_errors()
    def shadow(self, campaign: Campaign, trials: Sequence[Trial]) -> Fit:
        return self._fit_shadow(campaign, trials, warm_starts={})

    @translate_optuna_errors()
    def filling(self, results: int) -> int | None:
        sampler = self._get_gp_sampler()
        remaining = get_startup_trial_count(sampler) - results
        return None if remaining < 0 or get_cached_models(sampler) else remaining

    @translate_optuna_errors()
    def fill_until(self, results: int) -> bool:
        sampler = self._get_gp_sampler()
        if get_cached_models(sampler):
            return False
        set_startup_trial_count(sampler, results)
        return True

    def toolkit(self, gp: Surrogate) -> Toolkit:
        return OptunaToolkit(
            gp,
            objective_names=[o.name for o in self.campaign().outcomes if o.minimize is not None],
            has_metric_names=self._study.metric_names is not None,
            is_deterministic=is_deterministic(self._get_gp_sampler()),
        )

    def attach(self, listener: Listener) -> None:
        def wrap_sample_relative(
            method: Callable[..., Any], study: Study, trial: Any, search_space: Any
        ) -> Any:
            params = method(study, trial, search_space)
            if params and study.study_name == self._study.study_name:
                listener.proposed(trial.number, params)
            return params

        def wrap_ask(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            # Installed on each call, because the study's sampler can be replaced at any time.
            with suppress(AttributeError):  # `campaign` reports a renamed attribute as an alert
                sampler, _ = unwrap_sampler(self._study.sampler)
                if isinstance(sampler, GPSampler):
                    self._hooks.wrap_method(sampler, "sample_relative", wrap_sample_relative)
            space = args[0] if args else kwargs.get("fixed_distributions")
            self._asked_space = dict(space) if isinstance(space, Mapping) else {}
            listener.handle_ask(self.enqueue_repeat)
            trial = method(*args, **kwargs)
            if CONTROL_KEY in trial.user_attrs:
                # A range that the objective function narrows is unknown until it suggests a value.
                resample_invalid_params(trial, partial(trial.set_user_attr, CONTROL_KEY, None))
            return trial

        def wrap_tell(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            frozen_trial = method(*args, **kwargs)
            listener.finished([frozen_trial.number])
            return frozen_trial

        def report_trial(study: Study, trial: Any) -> None:
            listener.finished([trial.number])

        def wrap_optimize(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            arguments = inspect.signature(Study.optimize).bind(None, *args, **kwargs).arguments
            del arguments["self"]
            arguments["callbacks"] = [report_trial, *(arguments.get("callbacks") or ())]
            return method(**arguments)

        self._hooks.wrap_method(self._study, "ask", wrap_ask)
        self._hooks.wrap_method(self._study, "tell", wrap_tell)
        self._hooks.wrap_method(self._study, "optimize", wrap_optimize)

    def detach(self) -> None:
        self._hooks.remove_all()

    def stop(self) -> None:
        with suppress(RuntimeError):  # raised outside `optimize`, where there is no loop to end
            self._study.stop()

    def exclude_trials(self, numbers: Collection[int], note: str) -> Study:
        return repair.exclude_trials(self._study, numbers, note)

    def correct_trials(self, values: Mapping[int, Mapping[str, float]], note: str) -> Study:
        return repair.correct_trials(self._study, values, note)

    def get_host_name(self) -> str:
        return str(self._study.study_name)

    @translate_optuna_errors()
    def is_in_search_space(self, number: int) -> bool:
        space = self._reader.get_latest_space() | self._asked_space
        fixed_params = self._get_fixed_params()
        return all(
            value == fixed_params[name]
            if name in fixed_params
            else contains_value(space[name], value)
            for name, value in self._reader.get_params(number).items()
        )

    def enqueue_repeat(self, trial: Trial) -> None:
        attributes = {CONTROL_KEY: trial.number}
        self._study.enqueue_trial(dict(trial.params), user_attrs=attributes)

    def _get_gp_sampler(self) -> GPSampler:
        sampler, _ = unwrap_sampler(self._study.sampler)
        if not isinstance(sampler, GPSampler):
            raise NoGaussianProcessError(
                f"This study samples with {type(sampler).__name__}, which has no Gaussian process.",
                "Pass sampler=optuna.samplers.GPSampler() to create_study or load_study.",
            )
        return sampler

    def _get_fixed_params(self) -> dict[str, Any]:
        return unwrap_sampler(self._study.sampler)[1]

    def _get_fixed_names_after(self, trials: Sequence[Trial]) -> Collection[str]:
        """Return the parameters that are fixed in the suggestion that follows `trials`."""
        return self._get_fixed_params()

    def _fit_shadow(
        self, campaign: Campaign, trials: Sequence[Trial], warm_starts: dict[str, Any]
    ) -> Fit:
        complete = [trial for trial in trials if trial.values]
        space = self._reader.get_modeled_space(complete, self._get_fixed_names_after(trials))
        return fit_shadow(self._get_gp_sampler(), campaign.outcomes, complete, space, warm_starts)
