"""`Monitor` and `watch`. After attaching, no exception propagates into the campaign."""

import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

lazy from pandas import DataFrame

from gpmonitor.adapter import HostChangedError, ModelAdapter, create_adapter
from gpmonitor.alerts.custom import Rule
from gpmonitor.alerts.custom_metrics import MetricFunction
from gpmonitor.alerts.policy import AlertPolicy
from gpmonitor.alerts.threshold import Threshold
from gpmonitor.evaluation.holdout import HoldoutSet
from gpmonitor.evaluation.review import ReviewContext, review_candidates
from gpmonitor.history import make_history_frame
from gpmonitor.labels import Labels
from gpmonitor.records import Alert
from gpmonitor.report import write_report_data
from gpmonitor.report.data import ReportData
from gpmonitor.report.diagnosis import Diagnosis
from gpmonitor.report.display import SummaryReprMixin
from gpmonitor.report.summary import CampaignSummary
from gpmonitor.sinks.manager import DeliveryManager
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.journal import get_default_path
from gpmonitor.tracking import repair, subjects
from gpmonitor.tracking.acknowledge import acknowledge_alerts
from gpmonitor.tracking.controls import find_control_trial
from gpmonitor.tracking.core import MonitorCore, create_host_adapter
from gpmonitor.tracking.dispatcher import AlertCallback
from gpmonitor.tracking.loop import LoopTracker
from gpmonitor.tracking.options import OptionValidator
from gpmonitor.tracking.recorder import StepRecorder
from gpmonitor.tracking.review import review_host_candidates
from gpmonitor.utils.text import as_list

NotifyTarget = AlertCallback | str


class Monitor(MonitorCore, SummaryReprMixin):
    """Scores a campaign's GP after each trial, logs the history and raises alerts.

    Pass it to Optuna as a callback, call `observe` after each fit of a BoTorch or GPyTorch model,
    or get one from `watch`. It finishes at `close()`, at exit, or once it is unreferenced.

    Args:
        name: The campaign's name; by default the study's or the experiment's.
        tracking_uri, experiment, run_id: Where in MLflow to log; by default as MLflow would.
        mlflow: False keeps the history in the journal only.
        tags, params: Tags and parameters for the MLflow run.
        journal: The journal's path; by default `GPMONITOR_JOURNAL`, else `gpmonitor.db`.
        metrics: Your own metrics, as functions of a `RuleContext` that return a number or None.
        rules: `Threshold` and `Rule` objects to add to the built-in rules.
        mute: The names of rules to disable.
        notify: Callables, which receive each `Alert`, and notification URLs.
        stop_on: A severity (that one or higher) or rule names that stop the campaign.
        auto_switch: End space-filling when `model_ready` fires, in Optuna and Ax.
        control_trials: Repeat an earlier trial when `suggest_control_trial` advises it, in Optuna
            and Ax.
        test: A hold-out set `(X, y)`, which adds the `test_` metrics.
        **labels: For a raw model, `parameter_names`, `outcome_names`, `bounds`, `minimize` and
            `constraints`.

    Raises:
        TypeError: If an option is unknown or has a wrong type.
        ValueError: If an option has an invalid value, or a name is reserved.
    """

    _uses_environment_urls = True  # whether GPMONITOR_NOTIFY applies

    def __init__(
        self,
        name: str | None = None,
        *,
        tracking_uri: str | None = None,
        experiment: str | None = None,
        run_id: str | None = None,
        mlflow: bool = True,
        tags: Mapping[str, object] | None = None,
        params: Mapping[str, object] | None = None,
        journal: str | os.PathLike[str] | None = None,
        metrics: Mapping[str, MetricFunction] | None = None,
        rules: Threshold | Rule | Sequence[Threshold | Rule] = (),
        mute: str | Sequence[str] = (),
        notify: NotifyTarget | Sequence[NotifyTarget] = (),
        stop_on: str | Sequence[str] | None = None,
        auto_switch: bool = False,
        control_trials: bool = False,
        test: Any = None,
        **labels: Any,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(
                f"name must be a string, not {type(name).__name__}. To attach to a study or a "
                "client, call gpmonitor.watch(it)."
            )
        if name is not None and not name.strip():
            raise ValueError(f"name must not be empty, got {name!r}.")
        options = [option for option in inspect.signature(Monitor).parameters if option != "labels"]
        model_labels = Labels.from_options(labels, options)
        flags = {"mlflow": mlflow, "auto_switch": auto_switch, "control_trials": control_trials}
        for option, value in flags.items():
            if not isinstance(value, bool):
                raise TypeError(f"{option} must be True or False, not {value!r}.")
        if control_trials:
            mute = [*as_list(mute), "control_needed"]
        policy = self._configure_policy(AlertPolicy(rules, mute, stop_on, metrics))
        callbacks, urls = _split_notify_targets(notify)
        holdout = None if test is None else HoldoutSet(test)
        validator = OptionValidator(holdout, policy.thresholds)
        validator.check_labels(model_labels)
        path = Path(journal).expanduser() if journal else get_default_path()
        if path.is_dir():
            raise ValueError(f"The journal must be a file, and {path} is a directory.")
        delivery = DeliveryManager(
            mlflow=mlflow,
            tracking_uri=tracking_uri,
            experiment=experiment,
            run_id=run_id,
            urls=urls,
            urls_from_environment=self._uses_environment_urls,
            tags=tags,
            params=params,
        )
        super().__init__(
            StepRecorder(path.absolute(), policy, callbacks, delivery),
            name=name,
            labels=model_labels,
            policy=policy,
            validator=validator,
            auto_switch=auto_switch,
            control_trials=control_trials,
        )

    def __call__(self, study: object, trial: Any) -> None:
        """Record a finished trial. This is the Optuna callback."""
        with self._run_operation(trial.number):
            tracker = self._host_tracker
            if tracker is None or study is not self._host:
                tracker = self._track_host(study)
                with self._errors.capture_errors(subjects.LABELS):
                    self._check_host_options(tracker.adapter.library)
            tracker.handle_callback(trial.number)
            if not self._has_hooks:
                self._start_control_trial(tracker, tracker.adapter.enqueue_repeat)

    def observe(
        self,
        model: object,
        *,
        train: Any = None,
        likelihood: Any = None,
        metrics: Mapping[str, Any] | None = None,
    ) -> None:
        """Record one step of a BoTorch or GPyTorch loop. Call it once after each fit.

        It does not raise: an error becomes a `monitor_error` alert.

        Args:
            model: The fitted model.
            train: `(X, Y)` in your units, if the model has scaled data or none.
            likelihood: The likelihood, if the model does not have one.
            metrics: Your own metrics of this step, by name. A value is a number or None.
        """
        with self._run_operation():
            adapter = create_adapter(model, train=train, likelihood=likelihood)
            if not isinstance(adapter, ModelAdapter):
                raise TypeError("observe takes a model. For a study or a client, call watch(it).")
            self._release_host()
            self._loop_tracker = self._loop_tracker or LoopTracker(
                self._name, self._labels, self._validator, self._recorder
            )
            self._released_host = None
            self._loop_tracker.observe_model(adapter, metrics)
            if self._control_trials:
                self._errors.report_status(
                    subjects.CONTROL_TRIALS,
                    "control_trials=True cannot add a trial to your own loop.",
                    "Remove the option, and call monitor.suggest_control_trial() in the loop.",
                )

    @classmethod
    def from_host(cls, host: object, **options: Any) -> Self:
        """Create a monitor and attach it to `host`. See `watch`."""
        monitor = cls(**options)
        try:
            monitor._attach_host(host)
        except HostChangedError:  # not the user's error, so the campaign continues
            with monitor._errors.capture_errors(subjects.ATTACHING):
                raise
        return monitor

    def history(self) -> DataFrame:
        """Return a row for each step and outcome, with a column for each metric."""
        with self._acquire_lock():
            return make_history_frame(self._recorder.read_store(CampaignStore.get_records))

    @property
    def alerts(self) -> list[Alert]:
        """Every transition so far: each time an alert started to fire or resolved."""
        with self._acquire_lock():
            return self._recorder.session.get_alerts()

    @property
    def latest(self) -> Diagnosis | None:
        """The last step's diagnosis; after `close()`, a diagnosis of all trials."""
        return self._recorder.latest

    @property
    def should_stop(self) -> bool:
        """Whether an alert that `stop_on` names has fired, unless acknowledged or repaired."""
        with self._acquire_lock():
            if self._recorder.dispatcher.should_stop and self._recorder.session.is_open:
                self._recorder.session.read_cache(lambda cache: None)  # refreshes the cache
                self._recorder.apply_acknowledgements()
            return self._recorder.dispatcher.should_stop

    @property
    def run_id(self) -> str | None:
        """The MLflow run. It is known by the time `close()` returns, if MLflow responded."""
        return self._recorder.delivery.run_id

    def review_candidates(self, candidates: Any = None) -> DataFrame:
        """Predict points before they run, with a GP of all results. Nothing is changed.

        Args:
            candidates: A dict, a list of dicts or a DataFrame; for a raw model, also an array or
                a tensor. By default, the host's pending trials.

        Returns:
            A row for each candidate and outcome. docs/review.md defines the columns.

        Raises:
            TypeError: If `candidates` has another type.
            ValueError: If there is no model yet, or a parameter is missing, unknown or invalid.
        """
        with self._acquire_lock():
            if context := self._get_review_context():
                return review_candidates(context, candidates)
            return review_host_candidates(self._get_host(), candidates, self._recorder.session)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write the campaign to `path` as one HTML file that works offline, and return the path.

        Raises:
            OSError: If the file cannot be written.
        """
        with self._acquire_lock():
            self._recorder.update_response_surfaces()
            data = self._recorder.read_store(ReportData.from_store)
        return write_report_data(data, path)

    def acknowledge_alert(self, rule: str, *, outcome: str | None = None, note: str = "") -> None:
        """Stop an open alert from tripping `stop_on` or needing attention, until new evidence.

        The alert stays open, and the verdict does not change.

        Args:
            rule: The name of the alert's rule.
            outcome: The alert's outcome; by default all outcomes.
            note: The reason, for the record.

        Raises:
            ValueError: If no such alert is open.
        """
        repair.check_note(note)
        with self._acquire_lock():
            if not self._recorder.session.is_open:
                raise ValueError(f"No {rule!r} alert is open: no trial has been recorded yet.")
            was_open = self._is_open
            self._recorder.session.write_store(
                lambda store: acknowledge_alerts(store, rule, outcome, note)
            )
            with self._run_operation():
                self._recorder.ensure_delivery()
            if not was_open:
                self.close()

    def exclude_trials(self, trials: int | Iterable[int], *, note: str = "") -> Any:
        """Take results out of the host's model, and evaluate the alerts and the verdict again.

        Args:
            trials: The numbers of the trials.
            note: The reason, for the record.

        Returns:
            The host to continue with: the same Ax client, or a new Optuna study in the same
            storage, with the same trial numbers. The original study is not modified.

        Raises:
            ValueError: If a trial has no result, or nearly no result would remain.
            RuntimeError: If an Optuna study has running trials.
        """
        with self._open_for_repair(note) as tracker:
            campaign = tracker.adapter.campaign()
            numbers = repair.validate_exclusion(campaign, trials)
            original = repair.get_results(campaign, numbers)
            host = tracker.adapter.exclude_trials(numbers, note)
            self._record_repair(tracker, host, original, note)
            return host

    def correct_trials(
        self, values: Mapping[int, float | Mapping[str, float]], *, note: str = ""
    ) -> Any:
        """Replace results in the host, and evaluate the alerts and the verdict again.

        Args:
            values: `{trial: value}` for the only objective, or `{trial: {outcome: value}}`.
            note: The reason, for the record.

        Returns:
            The host to continue with, as for `exclude_trials`.

        Raises:
            ValueError: If a trial or an outcome has no result, or a value is not finite.
            RuntimeError: If an Optuna study has running trials.
        """
        with self._open_for_repair(note) as tracker:
            campaign = tracker.adapter.campaign()
            corrections = repair.validate_correction(campaign, values)
            original = repair.get_results(campaign, corrections)
            host = tracker.adapter.correct_trials(corrections, note)
            self._record_repair(tracker, host, original, note)
            return host

    def suggest_control_trial(self) -> dict[str, Any] | None:
        """Return the parameters of an earlier trial that should be repeated now, or None."""
        with self._acquire_lock():
            if self._loop_tracker:
                return self._loop_tracker.find_control_params()
            if self._host_tracker:
                adapter = self._host_tracker.adapter
            elif (host := self._get_host()) is not None:
                adapter = create_host_adapter(host)
            else:
                return None
            trial = find_control_trial(adapter)
            return None if trial is None else dict(trial.params)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _configure_policy(self, policy: AlertPolicy) -> AlertPolicy:
        """Return the policy to use. A subclass can adjust its rules."""
        return policy

    def _get_review_context(self) -> ReviewContext | None:
        """Return the model to review with, or None if it must be read from the host."""
        return self._loop_tracker.review_context if self._loop_tracker else None

    def _get_summary(self) -> CampaignSummary:
        with self._acquire_lock():
            return self._recorder.read_store(CampaignSummary.from_store)


def _split_notify_targets(notify: object) -> tuple[list[AlertCallback], list[str]]:
    """Return the callbacks and the URLs in `notify`."""
    targets = as_list(notify)
    for target in targets:
        if not callable(target) and not isinstance(target, str):
            raise TypeError(f"notify takes callables and URLs, not a {type(target).__name__}.")
        if inspect.iscoroutinefunction(target):
            raise TypeError("notify takes synchronous functions, not async ones.")
    return list(filter(callable, targets)), [url for url in targets if isinstance(url, str)]


def watch(host: object, **options: Any) -> Monitor:
    """Monitor an Ax client or an Optuna study from now on.

    Args:
        host: The client or study.
        **options: The options of `Monitor`.

    Returns:
        The attached monitor.

    Raises:
        TypeError: If `host` is unsupported, or an option is unknown or has a wrong type.
        ValueError: If an option is invalid for this host.
    """
    return Monitor.from_host(host, **options)
