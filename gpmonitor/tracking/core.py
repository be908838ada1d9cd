"""The base class of `Monitor`: its lock, its lifecycle, and its attachment to a host."""

import os
import threading
import traceback
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from gpmonitor.adapter import HostAdapter, create_adapter
from gpmonitor.alerts.policy import AlertPolicy
from gpmonitor.campaign import Trial
from gpmonitor.labels import Labels
from gpmonitor.tracking import finalization, repair, subjects
from gpmonitor.tracking.host import HostTracker
from gpmonitor.tracking.loop import LoopTracker
from gpmonitor.tracking.options import OptionValidator
from gpmonitor.tracking.recorder import StepRecorder


class MonitorCore:
    """Holds a monitor's state, and runs each operation under one lock with errors captured."""

    _owner_pid: int | None = None  # the process that must close this monitor

    def __init__(
        self,
        recorder: StepRecorder,
        *,
        name: str | None,
        labels: Labels,
        policy: AlertPolicy,
        validator: OptionValidator,
        auto_switch: bool,
        control_trials: bool,
    ) -> None:
        self._recorder = recorder
        self._name = name
        self._labels = labels
        self._policy = policy
        self._validator = validator
        self._auto_switch = auto_switch
        self._control_trials = control_trials
        self._errors = self._recorder.errors
        self._host: object = None
        self._released_host: weakref.ref[Any] | None = None
        self._has_hooks = False
        self._host_tracker: HostTracker | None = None
        self._loop_tracker: LoopTracker | None = None
        self._is_open = False
        self._create_lock()
        finalization.close_unreferenced_monitors()

    def __del__(self) -> None:
        if self._owner_pid is not None:
            finalization.enqueue_unreferenced(self)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the options and the history, and finds its campaign at its first step."""
        transient = ["_host", "_released_host", "_host_tracker", "_loop_tracker"]
        transient += ["_lock", "_lock_pid", "_owner_pid"]
        return vars(self) | dict.fromkeys(transient) | {"_is_open": False}

    def close(self) -> None:
        """Evaluate all trials, detach from the host, and wait while delivery makes progress."""
        with self._acquire_lock():
            if self._is_open:
                with self._errors.capture_errors(subjects.CLOSING):
                    self._release_host()
                self._is_open = False
                self._owner_pid = None
                self._recorder.close()

    def _finalize(self, *, wait: bool) -> None:
        """Close on the user's behalf, unless the monitor was only inherited through a fork."""
        if self._owner_pid == os.getpid():
            self._recorder.delivery.waits_on_close = wait
            self.close()

    def _get_host(self) -> object:
        """Return the tracked host or, after `close()`, the released one if it still exists."""
        if self._host_tracker:
            return self._host
        return self._released_host and self._released_host()

    def _create_lock(self) -> None:
        self._lock = threading.RLock()  # Optuna calls back from its worker threads
        self._lock_pid = os.getpid()

    @contextmanager
    def _acquire_lock(self) -> Iterator[None]:
        if self._lock_pid != os.getpid():  # the thread that held the lock does not survive a fork
            self._create_lock()
        try:
            with self._lock:
                yield
        except KeyboardInterrupt as interrupt:
            # A notebook keeps the traceback, which would keep a half-entered transaction open.
            traceback.clear_frames(interrupt.__traceback__)
            raise

    @contextmanager
    def _run_operation(self, step: int | None = None) -> Iterator[None]:
        """Hold the lock and capture errors, then call `_apply_host_actions`."""
        with self._acquire_lock():
            self._is_open = True
            if is_opening := self._owner_pid != os.getpid():
                finalization.register_monitor(self)
                self._owner_pid = os.getpid()
            with self._errors.capture_errors(subjects.STEP, step):
                yield
            self._apply_host_actions()
        if is_opening:  # an unpickled monitor did not run `__init__`
            finalization.close_unreferenced_monitors()

    def _apply_host_actions(self) -> None:
        """Apply `stop_on` and `auto_switch` to the host."""
        self._recorder.apply_acknowledgements()
        open_alerts = self._recorder.session.get_unacknowledged_alerts()
        is_stop_requested = self._recorder.dispatcher.consume_stop_request(open_alerts)
        if self._host_tracker and is_stop_requested:
            with self._errors.capture_errors(subjects.STOP_ON):
                self._host_tracker.adapter.stop()
        if self._host_tracker and self._auto_switch:
            with self._errors.capture_errors(subjects.AUTO_SWITCH):
                self._host_tracker.update_startup_trials()

    def _attach_host(self, host: object) -> None:
        tracker = self._track_host(host)
        campaign = tracker.adapter.campaign()
        library = tracker.adapter.library
        self._check_host_options(library)
        if self._control_trials and not tracker.adapter.supports_control_trials:
            raise ValueError(f"control_trials: the adapter for {library} cannot add trials.")
        self._validator.check_campaign(campaign.parameters, campaign.outcomes)
        self._install_hooks(tracker)
        with self._run_operation():
            tracker.ensure_open(campaign)

    def _install_hooks(self, tracker: HostTracker) -> None:
        listener = _HostListener(
            handle_ask=partial(self._start_control_trial, tracker),
            proposed=partial(self._handle_proposed, tracker),
            finished=partial(self._handle_finished, tracker),
        )
        tracker.adapter.attach(listener)
        self._has_hooks = True

    def _start_control_trial(
        self, tracker: HostTracker, start_repeat: Callable[[Trial], None]
    ) -> None:
        if self._control_trials:
            with self._acquire_lock(), self._errors.capture_errors(subjects.CONTROL_TRIALS):
                tracker.start_control_trial(start_repeat)

    @contextmanager
    def _open_for_repair(self, note: str) -> Iterator[HostTracker]:
        """Yield an up-to-date tracker. A closed monitor is open only for the repair."""
        repair.check_note(note)
        with self._acquire_lock():
            tracker = self._host_tracker
            if was_closed := tracker is None:
                if (host := self._get_host()) is None:
                    raise ValueError(
                        "This monitor has no study or client to repair. In your own loop, edit the "
                        "training data and observe the refitted model."
                    )
                tracker = self._track_host(host)
            assert tracker is not None
            try:
                with self._run_operation():
                    tracker.synchronize_steps()
                yield tracker
            finally:
                if was_closed:
                    self.close()

    def _record_repair(
        self, tracker: HostTracker, host: object, original: repair.ValuesByTrial, note: str
    ) -> None:
        """The host has changed, so an error must not keep it from the caller."""
        with self._run_operation():
            if host is not self._host:
                original_listener = _HostListener(
                    handle_ask=lambda start_repeat: self._report_original_host(tracker),
                    proposed=lambda number, params: None,
                    finished=lambda numbers=None: None,
                )
                tracker.replace_adapter(
                    create_host_adapter(host), original_listener if self._has_hooks else None
                )
                self._host = host
                if self._has_hooks:
                    self._install_hooks(tracker)
            tracker.handle_repair(original, note)

    def _report_original_host(self, tracker: HostTracker) -> None:
        with self._run_operation():
            name = tracker.adapter.get_host_name()
            self._errors.report_status(
                subjects.ORIGINAL_HOST,
                f"A trial was requested from a study that a repair has replaced with {name!r}. The "
                "original still has the wrong results, and its trials are not monitored.",
                f"Continue with {name!r}, which exclude_trials or correct_trials returned.",
            )

    def _handle_proposed(
        self, tracker: HostTracker, number: int, params: Mapping[str, Any]
    ) -> None:
        with self._run_operation(number):
            tracker.handle_proposed(number, params)

    def _handle_finished(
        self, tracker: HostTracker, numbers: Collection[int] | None = None
    ) -> None:
        with self._run_operation():
            tracker.handle_finished(numbers)

    def _check_host_options(self, library: str) -> None:
        self._validator.check_host(library, self._labels)
        self._policy.require_declared_metrics()

    def _track_host(self, host: object) -> HostTracker:
        adapter = create_host_adapter(host)
        self._release_host()
        self._has_hooks = False
        self._loop_tracker = None
        self._host = host
        self._host_tracker = HostTracker(adapter, self._name, self._validator, self._recorder)
        return self._host_tracker

    def _release_host(self) -> None:
        if tracker := self._host_tracker:
            host = self._host
            self._host = self._host_tracker = None
            with suppress(TypeError):  # a plug-in's host may not support weak references
                self._released_host = weakref.ref(host)
            tracker.close()


@dataclass(frozen=True)
class _HostListener:
    """The `Listener` of a watched host. Its reference keeps the monitor alive."""

    handle_ask: Callable[..., None]
    proposed: Callable[..., None]
    finished: Callable[..., None]


def create_host_adapter(host: object) -> HostAdapter:
    adapter = create_adapter(host)
    if not isinstance(adapter, HostAdapter):
        raise TypeError("watch takes a study or a client. For a model, call Monitor().observe.")
    return adapter
