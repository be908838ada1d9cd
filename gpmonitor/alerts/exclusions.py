"""The resolution of an alert whose evidence the user has taken out of the data."""

from gpmonitor.alerts.base import Resolution, RuleInput
from gpmonitor.utils.text import format_list


def resolve_if_excluded(rule_input: RuleInput, rule: str) -> Resolution | None:
    """Return a resolution if the open alert of `rule` names a trial that is now excluded.

    Call it only where the remaining results would not fire the rule. A rule's hysteresis keeps an
    alert open on weaker evidence, but must not do so on evidence that is gone.
    """
    if (alert := rule_input.open_alerts.get(rule)) is None or not alert.trials:
        return None
    if trials := rule_input.campaign.trials:
        excluded = {t.number for t in trials if t.state == "excluded"}.intersection(alert.trials)
    else:  # A raw model has no trials, and an excluded row is absent.
        excluded = set(alert.trials).difference(rule_input.observations.trials.tolist())
    if not excluded:
        return None
    message = f"the alert rested on trial {format_list(sorted(excluded))}, now excluded."
    return Resolution(message if alert.outcome else message.capitalize())
