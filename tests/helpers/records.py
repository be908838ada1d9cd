"""Record factories, and functions that inspect MLflow runs and sender processes."""

import psutil

from gpmonitor.records import Alert, Assessment, Record


def make_record(number, outcome="yield", *, verdict="trust", description=None, **metrics):
    assessment = Assessment(
        source="host" if verdict else None,
        metrics=metrics or {"loo_r2": number / 10},
        description=description or {},
        verdict=verdict,
    )
    return Record(step=number, trial=number, time=1.8e9 + number, outcomes={outcome: assessment})


def make_alert(rule="low_r2", state="firing", **fields):
    defaults = {"severity": "warning", "message": "R² is low.", "action": "Look.", "step": 0}
    return Alert(rule=rule, state=state, **defaults | fields)


def get_metric_points(client, run_id, suffix):
    """Return all (step, value) pairs of the one metric whose key ends in `suffix`."""
    (key,) = (key for key in client.get_run(run_id).data.metrics if key.endswith(suffix))
    points = sorted(client.get_metric_history(run_id, key), key=lambda m: (m.step, m.timestamp))
    return [(point.step, point.value) for point in points]


def get_sender_processes(parent=None):
    """Return the senders started by the process `parent`, by default the current one."""
    senders = []
    for child in psutil.Process(parent).children():
        try:
            if "gpmonitor.sinks.worker" in child.cmdline():
                senders.append(child)
        except psutil.NoSuchProcess:
            continue
    return senders


def has_ended(process):
    try:
        # Until its last thread exits, the parent's `poll` still reports it as running.
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True
