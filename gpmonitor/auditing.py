"""`audit`: replays a finished campaign through the same steps, rules and journal as a live one."""

import inspect
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpmonitor.alerts.policy import AlertPolicy
from gpmonitor.evaluation.host import MIN_TRAINING_TRIALS
from gpmonitor.evaluation.observation_cache import count_results
from gpmonitor.evaluation.review import ReviewContext
from gpmonitor.monitor import Monitor
from gpmonitor.past import Past, open_source
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.delivery_state import get_destinations
from gpmonitor.tracking.replay import MODEL_REUSE_MIN_RESULTS, REFIT_GROWTH_FACTOR, ReplayTracker
from gpmonitor.tracking.replay_rules import configure_replay_rules
from gpmonitor.utils.console import print_line
from gpmonitor.utils.progress import track_progress
from gpmonitor.utils.text import as_list, format_list, format_unknown_choice

SOURCE_OPTIONS = ("study", "categorical", "order_by", "in_order", "sheet", "decimal")
COLUMN_OPTIONS = ("maximize", "minimize", "inputs")
MLFLOW_OPTIONS = ("tracking_uri", "experiment", "run_id")


def audit(
    source: object,
    *,
    maximize: str | Sequence[str] = (),
    minimize: str | Sequence[str] = (),
    inputs: str | Sequence[str] | None = None,
    **options: Any,
) -> Audit:
    """Replay a campaign that was never monitored, and return a closed `Monitor`.

    Each trial is forecast by a GP of those before it. The source is only read.

    Args:
        source: an Optuna study, storage URL or storage file; an Ax client or its JSON file; a
            DataFrame; or the path of a CSV or Excel file.
        maximize, minimize: a table's columns of results.
        inputs: a table's input columns. By default they are inferred, without indexes, labels,
            dates and constant columns, and a column that appears to be a result is an error.
        study: which study of a storage that has several.
        categorical: columns whose numbers stand for categories.
        order_by: a column of numbers, dates or numbered labels that gives the order of
            measurement. Without it or `in_order`, the column is inferred.
        in_order: whether the rows are in that order; by default, unless they are sorted.
        sheet, decimal: a workbook's sheet and a file's decimal mark, where those are ambiguous.
        **options: those of `Monitor`. The journal is a temporary one, `GPMONITOR_NOTIFY` is
            ignored, and it logs to MLflow only with `mlflow=True` or a destination.

    Raises:
        TypeError: If the source is unsupported or an option is unknown.
        ValueError: If the source is ambiguous or invalid, or has fewer than two results.
    """
    monitor_options = inspect.signature(Monitor).parameters.keys() - {"labels", "auto_switch"}
    choices = sorted([*monitor_options, *SOURCE_OPTIONS, *COLUMN_OPTIONS])
    if unknown := [name for name in options if name not in choices]:
        raise TypeError(format_unknown_choice("option of audit", unknown[0], choices))
    source_options = {name: options.pop(name, None) for name in SOURCE_OPTIONS} | {
        "inputs": inputs,
        "maximize": as_list(maximize) or None,
        "minimize": as_list(minimize) or None,
    }
    past = open_source(source, {k: v for k, v in source_options.items() if v is not None})
    if (count := count_results(past.campaign.trials)) < MIN_TRAINING_TRIALS:
        raise ValueError(
            f"A model needs {MIN_TRAINING_TRIALS} results, and {past.campaign.name!r} has {count}."
        )
    with Audit(past, **options) as monitor:
        for note in monitor.notes:
            print_line(note, stderr=True)
        monitor.replay_trials()
    return monitor


class Audit(Monitor):
    """The monitor of a replay.

    Attributes:
        notes: Sentences that describe how the source was read.
        inputs: The names of the parameters.
        failed: The trials that finished without a result.
    """

    _uses_environment_urls = False

    def __init__(self, past: Past, **options: Any) -> None:
        campaign = past.campaign
        self._past = past
        self.inputs = [parameter.name for parameter in campaign.parameters]
        self.failed = sorted(trial.number for trial in campaign.trials if not trial.values)
        self.notes = _make_notes(past, self.failed)
        directory = Path(tempfile.mkdtemp(prefix="gpmonitor-audit-"))
        self._cleanup = weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        options["journal"] = options.get("journal") or directory / "audit.db"
        options.setdefault("mlflow", any(options.get(name) is not None for name in MLFLOW_OPTIONS))
        super().__init__(**options)
        self._check_host_options(past.library)
        self._validator.check_campaign(campaign.parameters, campaign.outcomes)

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("An audit cannot be pickled or copied: its journal is a temporary file.")

    def replay_trials(self) -> None:
        """Record a step for each trial, then close. `audit` calls this once."""
        self._is_open = True
        tracker = ReplayTracker(self._past, self._name, self._validator.holdout, self._recorder)
        with self._recorder.read_store(lambda store: store.journal).defer_flushes():
            for index in track_progress(range(len(self._past.campaign.trials)), "Replaying"):
                tracker.replay_trial(index)
        self._review_context = tracker.finish_replay(self.notes)
        self.close()
        if self._recorder.read_store(_has_backlog):
            self._cleanup.detach()  # `close` has printed the journal's path, for `gpmonitor sync`

    def _get_review_context(self) -> ReviewContext:
        return self._review_context

    def _configure_policy(self, policy: AlertPolicy) -> AlertPolicy:
        policy.rules = configure_replay_rules(policy.rules, self._past)
        return policy


def _has_backlog(store: CampaignStore) -> bool:
    destinations = get_destinations(store).values()
    return any(destination.count_backlog(store) for destination in destinations)


def _make_notes(past: Past, failed: Sequence[int]) -> list[str]:
    campaign = past.campaign
    trial_count = len(campaign.trials)
    counts = f"{trial_count} trials"
    status = "All have a result."
    if campaign.pending:
        counts = f"{trial_count} finished trials and {len(campaign.pending)} pending"
        status = "All finished trials have a result."
    if failed:
        status = f"{len(failed)} had no result, and count as failed: {format_list(failed)}."
    notes = [f"{campaign.name}: {counts}. {status}"]
    for outcome in campaign.outcomes:
        missing_count = sum(outcome.name not in t.values for t in campaign.trials) - len(failed)
        if missing_count:
            notes.append(f"Of the others, {missing_count} had no result for {outcome.name}.")
    notes += past.notes
    if trial_count - len(failed) > MODEL_REUSE_MIN_RESULTS:
        notes.append(
            f"From {MODEL_REUSE_MIN_RESULTS} results on, the GP is refitted whenever they have "
            f"grown by {REFIT_GROWTH_FACTOR - 1:.0%}."
        )
    return notes
