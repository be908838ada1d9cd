"""Inputs of the built-in rules, constructed without a host."""

from dataclasses import asdict

from gpmonitor.alerts.base import RuleInput
from gpmonitor.alerts.engine import make_alert
from gpmonitor.alerts.registry import BUILT_IN_RULES
from gpmonitor.campaign import Observations, Outcome, Parameter, Trial
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.records import Assessment

RULES = {rule.name: rule for rule in BUILT_IN_RULES}
PARAMETERS = (Parameter("a"), Parameter("b"))
OUTCOME = Outcome("y")


def make_trials(points, values, infeasible=()):
    """A string in `values` is the state of a trial without a result."""
    return [
        Trial(
            number=number,
            state=value if isinstance(value, str) else "complete",
            finished=number,
            params=dict(zip("ab", map(float, point), strict=True)),
            values={} if isinstance(value, str) else {"y": float(value)},
            feasible=number not in infeasible,
        )
        for number, (point, value) in enumerate(zip(points, values, strict=True))
    ]


def make_rule_input(
    trials, *, parameters=PARAMETERS, previous=(), open_alerts=(), campaign=None, **assessment
):
    """`campaign` holds further fields of `CampaignData`, and `assessment` those of the step."""
    data = Observations.from_trials(OUTCOME, parameters, trials)
    return RuleInput(
        "y",
        CampaignData("", {"y": data}, trials, **(campaign or {})),
        Assessment(n_train=len(data.values), source="host", **assessment),
        previous,
        open_alerts,
        {alert.rule: alert for alert in open_alerts},
    )


def make_suggestion_steps(trials, score):
    """Return one step for each of the trial numbers, whose suggestion had `score`."""
    return [
        Assessment(signs={f"suggestion/{trial}/{name}": v for name, v in asdict(score).items()})
        for trial in trials
    ]


def fire_alert(name, rule_input):
    """Return the alert of rule `name`, which must fire on `rule_input`."""
    return make_alert(RULES[name], RULES[name].function(rule_input), 0, "y", {})
