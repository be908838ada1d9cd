"""The built-in rules, in evaluation order."""

from collections.abc import Sequence

from gpmonitor.alerts.base import AlertRule, FlagScope
from gpmonitor.alerts.registry.advice import ADVICE_RULES
from gpmonitor.alerts.registry.data import DATA_RULES
from gpmonitor.alerts.registry.model import MODEL_RULES
from gpmonitor.alerts.registry.search import SEARCH_RULES
from gpmonitor.alerts.registry.setup import SPACE_RULES

BUILT_IN_RULES = (*SPACE_RULES, *DATA_RULES, *MODEL_RULES, *SEARCH_RULES, *ADVICE_RULES)


def get_flagging_rule_names(scope: FlagScope) -> tuple[str, ...]:
    """Return the rules whose alerts cast doubt on single trials, or on a range of trials."""
    return tuple(rule.name for rule in BUILT_IN_RULES if rule.flags == scope)


def validate_rule_order(rules: Sequence[AlertRule]) -> None:
    """Check that each cause runs before the rule that it suppresses, unless both suppress.

    Raises:
        ValueError: If a name is repeated, or a cause is unknown or comes too late.
    """
    names = [rule.name for rule in rules]
    for index, rule in enumerate(rules):
        if rule.name in names[:index]:
            raise ValueError(f"Two rules are named {rule.name!r}.")
        mutual = [other.name for other in rules if rule.name in other.suppressed_by]
        for cause in rule.suppressed_by:
            if cause not in (*names[:index], *mutual):
                raise ValueError(f"{cause!r} must be listed before {rule.name!r}, its symptom.")


validate_rule_order(BUILT_IN_RULES)
