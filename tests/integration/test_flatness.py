"""Instruction and object counts of long campaigns. benchmarks/durability.py has the timings."""

import gc
import sys
from types import FunctionType, ModuleType

import gpmonitor
from tests.helpers import workers
from tests.helpers.workers import RULES, evaluate_objective

BOOKKEEPING_MODULES = (
    "gpmonitor.tracking.",
    "gpmonitor.storage.",
    "gpmonitor.sinks.",
    "gpmonitor.campaign",
    "gpmonitor.evaluation.host",
    "gpmonitor.evaluation.observation_cache",
)


def count_reachable_objects(monitor, excluded):
    seen, stack = {id(item) for item in excluded}, [monitor]
    while stack:
        item = stack.pop()
        if id(item) not in seen and not isinstance(item, type | ModuleType | FunctionType):
            seen.add(id(item))
            stack += gc.get_referents(item)
    return len(seen) - len(excluded)


def count_instructions(action, monitor):
    """Count the lines of bookkeeping code and the SQLite instructions that `action` executes."""
    lines, instructions = [], []

    def trace_line(frame, event, argument):
        module = frame.f_globals.get("__name__", "")
        if module.startswith(BOOKKEEPING_MODULES):
            lines.append(module)
            return trace_line
        return None

    with monitor._recorder.session.failover.cache.store.journal.transaction() as db:
        db.set_progress_handler(lambda: instructions.append(None), 1)
    sys.settrace(trace_line)
    try:
        action()
    finally:
        sys.settrace(None)
    for prefix in BOOKKEEPING_MODULES:
        assert any(module.startswith(prefix) for module in lines), prefix
    return len(lines), len(instructions)


def test_step_cost_and_memory_are_equal_after_100_and_5000_trials(listener):
    measurements = []
    for trial_count in (100, 5000):
        study = workers.make_study(gp=False)
        study.optimize(evaluate_objective, n_trials=trial_count - 70)
        with gpmonitor.watch(study, mlflow=False, rules=RULES, notify=listener.url) as monitor:
            study.optimize(evaluate_objective, n_trials=70)
            instruction_counts = count_instructions(
                lambda study=study: study.optimize(evaluate_objective, n_trials=5), monitor
            )
            # The adapter holds the trials themselves, which are the model's data.
            adapter = monitor._host_tracker.adapter
            excluded = [study, adapter, *adapter.campaign().trials]
            measurements.append((*instruction_counts, count_reachable_objects(monitor, excluded)))
        assert len(monitor.history()) == trial_count + 5
    for small, large in zip(*measurements, strict=True):
        assert 0 < large <= 1.05 * small
