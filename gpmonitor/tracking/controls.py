"""Decides whether a host can take a control trial now. The anomaly detector selects the trial."""

from gpmonitor.adapter import HostAdapter
from gpmonitor.alerts.anomalies import suggest_control_trial_number
from gpmonitor.campaign import Campaign, Trial
from gpmonitor.evaluation.host import ModelSelector

# A pending control times out, as after a crash, once this many later trials have finished.
CONTROL_TIMEOUT_TRIALS = 16
# A repeat without a result tells the detector nothing, so it would request the same one again.
RETRY_INTERVAL_TRIALS = 8


def find_control_trial(adapter: HostAdapter) -> Trial | None:
    """Return the finished trial that should be repeated now, if any."""
    campaign = adapter.campaign()
    if is_control_blocked(campaign):
        return None
    data = ModelSelector(adapter, None).get_campaign_data(campaign, campaign.trials)
    number = suggest_control_trial_number(data)
    return next((trial for trial in campaign.trials if trial.number == number), None)


def is_control_blocked(campaign: Campaign) -> bool:
    """Return whether a repeat of a measured trial is pending, or has recently given no result."""
    recent = campaign.trials[-RETRY_INTERVAL_TRIALS:]
    candidates = [(t.number, t.params) for t in recent if t.state in ("failed", "pruned")]
    candidates += [
        (pending.number, pending.params)
        for pending in campaign.pending
        if sum(t.number > pending.number for t in campaign.trials) < CONTROL_TIMEOUT_TRIALS
    ]
    return any(
        trial.values and trial.number < number and trial.params == params
        for number, params in candidates
        for trial in campaign.trials
    )
