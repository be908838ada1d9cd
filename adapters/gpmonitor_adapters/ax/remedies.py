"""Remedies by rule name, in Ax's terms. Tests run the code in backticks."""

_REPEAT = "`trial_index = client.attach_trial(parameters)` repeats a trial."
_REPAIR = (
    "`monitor.exclude_trials($trials)` removes these results, and "
    "`monitor.correct_trials(values)` replaces them, given as {$last_trial: {metric: mean}}."
)
# get_next_trials raises if only some results of a metric have a standard error.
_CORRECT = (
    "`for index, raw_data in corrected.items(): client.attach_data(index, raw_data)` replaces "
    "results. A metric must be (mean, sem) in all trials, or a bare number in all."
)
_CHANGE_NOISE = (
    "sem is the standard error, and a bare number lets Ax fit the noise. To change the form, "
    f"replace every earlier result before the next suggestion: {_CORRECT}"
)
_CHANGE_SPACE = (
    "A client's search space cannot be reconfigured. Configure new_client with the new bounds or "
    "parameter_constraints, and attach the results that are inside them: `for parameters, raw_data "
    "in results: new_client.complete_trial(new_client.attach_trial(parameters), raw_data)`."
)

REMEDIES = {
    "outlier": f"{_REPEAT} {_REPAIR}",
    "drift": f"{_REPEAT} {_REPAIR}",
    "noise_increase": f"{_REPEAT} {_REPAIR}",
    "control_needed": _REPEAT,
    "inconsistent_data": _REPAIR,
    "no_signal": f"{_REPEAT} {_CHANGE_SPACE}",
    "overconfident": _CHANGE_NOISE,
    "noise_mismatch": _CHANGE_NOISE,
    "noise_mismatch/region": f"{_REPEAT} Give each result its region's SD as sem. {_CHANGE_NOISE}",
    "failure_streak": _CHANGE_SPACE,
    "no_feasible_trial": "To change a limit and keep the trials, run "
    "`client.configure_optimization(objective, outcome_constraints)` again.",
    "at_boundary": _CHANGE_SPACE,
    "skewed_parameter": f'Pass scaling="log" to its RangeParameterConfig. {_CHANGE_SPACE}',
}
