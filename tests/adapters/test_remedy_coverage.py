"""No advice exists without a test that follows it."""

from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

from gpmonitor.alerts.registry import BUILT_IN_RULES
from tests.helpers.remedies import TESTED_ADVICE


def get_tested_advice():
    for path in Path(__file__).parent.glob("*/test_remedies*.py"):
        import_module(f"tests.adapters.{path.parent.name}.{path.stem}")
    return TESTED_ADVICE


def test_every_remedy_of_every_host_has_a_test():
    adapters = [entry.load() for entry in entry_points(group="gpmonitor.adapters")]
    built_in = [a for a in adapters if a.__module__.startswith("gpmonitor_adapters.")]
    remedies = {(adapter.library, rule) for adapter in built_in for rule in adapter.remedies}
    assert {library for library, _ in remedies} == {"Ax", "BoTorch", "Optuna"}
    assert remedies - get_tested_advice() == set()


def test_the_action_of_every_rule_has_a_test():
    tested_rules = {key.partition("/")[0] for _, key in get_tested_advice()}
    assert {rule.name for rule in BUILT_IN_RULES} == tested_rules
