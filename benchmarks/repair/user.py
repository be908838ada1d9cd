"""A scripted user who does what the alerts say, and has no knowledge of the fault."""

import math
from dataclasses import replace


class ScriptedUser:
    """Reads the open alerts after each trial, and follows those about the measurement.

    - `control_needed`: repeats the named trial, once per notification.
    - `outlier`: repeats each named trial, and excludes it if the alert still names it.
    - `drift`: runs the suggested control unless an affected trial already is one. If the alert is
      still open, recalibrates the instrument and subtracts the alert's offset from its trials.
    """

    def __init__(self, campaign, monitor):
        self.campaign, self.monitor = campaign, monitor

    def run_until(self, trial_count):
        params = self.follow_alerts()
        while self.campaign.trial_count < trial_count:
            self.campaign.run_trial(params)
            params = self.follow_alerts()

    def follow_alerts(self):
        """Make the repairs that are due, and return the parameters to repeat next, if any."""
        campaign, points = self.campaign, self.campaign.objective.points
        if alert := self.get_open_alert("outlier"):
            unrepeated = [n for n in alert.trials if points.count(points[n]) == 1]
            if unrepeated:
                return campaign.get_params(unrepeated[-1])
            self.exclude_trials(alert.trials)
        if alert := self.get_open_alert("drift"):
            onset = alert.trials[0]
            has_control = any(points[number] in points[:onset] for number in alert.trials)
            if not has_control and (params := self.monitor.suggest_control_trial()):
                return params
            self.recalibrate_instrument()
            self.subtract_offset(alert)
        if alert := self.get_open_alert("control_needed"):
            (number,) = alert.trials
            if alert.step == campaign.trial_count - 1:
                return campaign.get_params(number)
        return None

    def get_open_alert(self, rule):
        outcomes = self.monitor.latest.outcomes.values() if self.monitor.latest else ()
        return next((a for o in outcomes for a in o.findings if a.rule == rule), None)

    def exclude_trials(self, numbers):
        self.campaign.host = self.monitor.exclude_trials(numbers)
        for number in numbers:
            self.campaign.objective.measured[number] = math.inf

    def subtract_offset(self, alert):
        values = self.campaign.objective.measured
        for number in alert.trials:
            values[number] -= alert.offset
        self.campaign.host = self.monitor.correct_trials({n: values[n] for n in alert.trials})

    def recalibrate_instrument(self):
        """End a fault that has begun. A later one still occurs."""
        objective = self.campaign.objective
        if objective.case.onset < self.campaign.trial_count:
            objective.case = replace(objective.case, onset=math.inf)
