"""Remedies by rule name, in Optuna's terms. Tests run the code in backticks."""

_REPEAT = "`study.enqueue_trial(study.trials[number].params)` repeats a trial."
_REPEAT_LAST = "`study.enqueue_trial(study.trials[$last_trial].params)` repeats trial $last_trial."
_REPAIR = (
    "`study = monitor.exclude_trials($trials)` continues in a new study without these results, and "
    "`study = monitor.correct_trials(values)` with the right ones, given as {$last_trial: value}."
)
# A sampler is bound to the first study that uses it, so the old one cannot be reused.
_NEW_STUDY = "create new_study with the same storage and directions and a new GPSampler, then run"
_CHANGE_RANGE = (
    "GPSampler stops modeling a parameter whose range changes within a study. To change one, "
    f"{_NEW_STUDY} `new_study.add_trials(optuna.create_trial(params=t.params, values=t.values, "
    "distributions=t.distributions | {name: distribution}, system_attrs=t.system_attrs) "
    "for t in study.trials if t.state.name == 'COMPLETE' "
    "and distribution.low <= t.params[name] <= distribution.high)`, "
    "where distribution is the range that the objective now suggests from."
)
_FIT_NOISE = (
    "If the sampler has deterministic_objective=True, replace it, with its other options: "
    "`study.sampler = optuna.samplers.GPSampler(**options)`."
)

REMEDIES = {
    "outlier": f"{_REPEAT_LAST} {_REPAIR}",
    "drift": f"{_REPEAT} {_REPAIR}",
    "noise_increase": f"{_REPEAT} {_REPAIR}",
    "control_needed": _REPEAT_LAST,
    "inconsistent_data": _REPAIR,
    "no_signal": f"{_REPEAT} {_CHANGE_RANGE}",
    "overconfident": _FIT_NOISE,
    "noise_mismatch": f"GPSampler does not accept known noise. {_FIT_NOISE}",
    "noise_mismatch/region": f"{_REPEAT_LAST} GPSampler has one noise level, so let the objective "
    "return a mean of several measurements in that region, and replace its earlier results with "
    "such means: `study = monitor.correct_trials(values)`, given as {$last_trial: mean}.",
    "repeating": "GPSampler ignores pruned trials, even their constraints: return the last "
    f"intermediate value instead of raising TrialPruned, or exclude the region. {_CHANGE_RANGE}",
    "failure_streak": _CHANGE_RANGE,
    "no_feasible_trial": "In Optuna a constraint is met at 0 or below: for a result that must "
    "reach a limit, report `violation = limit - result`.",
    "at_boundary": _CHANGE_RANGE,
    "unmodeled_parameter": _CHANGE_RANGE,
    "skewed_parameter": f"Pass log=True to the suggest call and its distribution. {_CHANGE_RANGE}",
}
