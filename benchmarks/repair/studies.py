"""The paired comparisons. Each function runs the arms of one seed and returns their results."""

from functools import partial

import numpy as np

from benchmarks.alerts.cases import Case
from benchmarks.repair.campaigns import HOSTS
from benchmarks.repair.problems import FIRST_SEEDS, get_detection_functions, get_recovery_functions
from benchmarks.repair.user import ScriptedUser

TRIAL_COUNT = 50
NOISE_SD = 0.05  # in SDs of the function
DETECTION_TRIAL_COUNT = 15
DETECTION_ONSETS = range(25, 33)  # covers each phase of the control schedule
RECOVERY_ONSET = 20
EXPECTED_RULES = {"step": "drift", "ramp": "drift", "noisy": "noise_increase"}


def run_detection_study(host, split, index, directory):
    """Compare three faults and none, with `control_trials=True`, and a campaign without it."""
    case, function = select_case(get_detection_functions(split), host, split, index)
    onset = int(np.random.default_rng(case.seed).choice(DETECTION_ONSETS))
    prefix = HOSTS[host](case, function, directory / "prefix")
    unmonitored = prefix.copy_with_fault("unmonitored")
    unmonitored.run_until(TRIAL_COUNT)
    with prefix.watch_host(control_trials=True):
        prefix.run_until(onset)
    arms = {"unmonitored": summarize_arm(unmonitored)}
    for fault, rule in EXPECTED_RULES.items():
        arm = prefix.copy_with_fault(fault, fault=fault, onset=onset)
        with arm.watch_host(control_trials=True):
            is_detected = False
            while not is_detected and arm.trial_count < onset + DETECTION_TRIAL_COUNT:
                arm.run_trial()
                new_alerts = arm.alerts[len(prefix.alerts) :]
                is_detected = any(a.rule == rule and a.state == "firing" for a in new_alerts)
        arms[fault] = summarize_arm(arm) | {"is_detected": is_detected}
    with prefix.watch_host(control_trials=True):
        prefix.run_until(TRIAL_COUNT)
    return {
        "problem": case.problem,
        "onset": onset,
        "arms": arms | {"healthy": summarize_arm(prefix)},
    }


def run_recovery_study(host, split, index, directory, faults=("wild", "step"), **monitor_options):
    """Compare no fault, an ignored fault and a repaired one. Only the last stays monitored."""
    case, function = select_case(get_recovery_functions(split), host, split, index)
    prefix = HOSTS[host](case, function, directory / "prefix")
    with prefix.watch_host(**monitor_options) as monitor:
        ScriptedUser(prefix, monitor).run_until(RECOVERY_ONSET)
    arms = {}
    for fault in faults:
        sign = -1 if fault == "wild" else case.sign  # the outlier is always too good
        options = {"fault": fault, "onset": RECOVERY_ONSET, "sign": sign}
        ignored = prefix.copy_with_fault(f"{fault}-ignored", **options)
        ignored.run_until(TRIAL_COUNT)
        repaired = prefix.copy_with_fault(f"{fault}-repaired", **options)
        with repaired.watch_host(**monitor_options) as monitor:
            ScriptedUser(repaired, monitor).run_until(TRIAL_COUNT)
        arms[f"{fault}-ignored"] = summarize_arm(ignored)
        arms[f"{fault}-repaired"] = summarize_arm(repaired)
    prefix.run_until(TRIAL_COUNT)
    arms["healthy"] = summarize_arm(prefix)
    return {"problem": case.problem, "sign": case.sign, "faults": faults, "arms": arms}


STUDIES = {
    "detection": run_detection_study,
    "recovery": run_recovery_study,
    "recovery-with-controls": partial(run_recovery_study, faults=("step",), control_trials=True),
}


def select_case(functions, host, split, index):
    """Cycle through `functions`, and alternate the sign of each one's fault."""
    cycle, position = divmod(index, len(functions))
    name = list(functions)[position]
    sign = (-1) ** (cycle + position)
    return Case(name, host, FIRST_SEEDS[split] + index, NOISE_SD, sign=sign), functions[name]


def summarize_arm(campaign):
    fields = ("rule", "state", "severity", "step", "trials", "offset")
    return {
        "regret": campaign.compute_regret(),
        "trial_count": campaign.trial_count,
        "control_count": campaign.control_count,
        "alerts": [{name: getattr(alert, name) for name in fields} for alert in campaign.alerts],
    }
