import numpy as np
import pytest
import torch
from botorch.models import SingleTaskGP
from botorch.models.transforms.outcome import ChainedOutcomeTransform, Log, Standardize

import gpmonitor
from tests.helpers.alerts import (
    diagnose_single_outcome,
    evaluate_hill,
    fit_model,
    get_alert_sequence,
    get_first_alert,
    get_open_rule_names,
    make_study_from_data,
    run_study,
    sample_inputs,
)
from tests.helpers.hosts import make_study


def test_a_constant_outcome_is_one_alert_until_it_varies():
    _, monitor = run_study(lambda number, value: 0.0 if number < 14 else value, 17)
    assert get_alert_sequence(monitor) == ["constant_outcome", "-constant_outcome"]
    assert get_first_alert(monitor, "constant_outcome").step == 7


def test_constant_outcome_distinguishes_a_stuck_value_from_a_plateau():
    x, y = sample_inputs(30)
    assert get_open_rule_names(
        diagnose_single_outcome(make_study_from_data(x, np.where(np.arange(30) < 20, y, 42.0)))
    ) == ["constant_outcome"]
    order = np.argsort(y)
    assert "constant_outcome" not in get_open_rule_names(
        diagnose_single_outcome(make_study_from_data(x[order], y[order].clip(max=y[order][20])))
    )


def test_a_skewed_outcome_is_advice_until_it_is_transformed():
    x, y = sample_inputs(40, noise=0.5)
    y = np.exp(y / 8)
    outcome = diagnose_single_outcome(fit_model(x, y))
    assert [(a.rule, a.severity) for a in outcome.findings] == [("skewed_outcome", "info")]
    in_logs = ChainedOutcomeTransform(log=Log(), standardize=Standardize(1))
    assert diagnose_single_outcome(fit_model(x, y, outcome_transform=in_logs)).findings == []


def test_a_model_that_was_never_fitted():
    x, y = (torch.tensor(part) for part in sample_inputs(20))
    outcome = diagnose_single_outcome(SingleTaskGP(x, y[:, None]))
    assert (get_open_rule_names(outcome), outcome.verdict) == (["fit_failed"], "distrust")
    assert "fit_gpytorch_mll" in outcome.findings[0].action


def test_fit_failed_fires_when_optuna_falls_back_to_defaults():
    study = make_study()
    study.sampler._log_prior = lambda model: torch.tensor(np.nan) * model.noise_var
    _, monitor = run_study(lambda number, value: value, 9, study)
    assert get_alert_sequence(monitor) == ["fit_failed"]


def test_replicates_expose_too_little_noise():
    x, y = sample_inputs(24, noise=6)
    x[12:] = x[:12]
    y = evaluate_hill(x) + np.random.default_rng(1).normal(0, 6, 24)
    assert get_open_rule_names(diagnose_single_outcome(fit_model(x, y, variance=36))) == []
    outcome = diagnose_single_outcome(fit_model(x, y, variance=1))
    assert get_open_rule_names(outcome) == ["noise_mismatch"]
    assert (
        f"about {np.sqrt(np.mean((y[:12] - y[12:]) ** 2) / 2):.2g}" in outcome.findings[0].message
    )


def test_a_kernel_that_is_too_smooth_is_overconfident():
    x, _ = sample_inputs(50)
    y = evaluate_hill(x) + 10 * np.sin(25 * x[:, 0])
    monitor = gpmonitor.Monitor(mlflow=False, mute=["fit_failed"])  # It names the cause earlier.
    for n in range(25, 50, 4):
        model = fit_model(x[:n], y[:n], variance=0.01)
        model.covar_module.lengthscale = 0.5
        monitor.observe(model)
    assert get_alert_sequence(monitor) == ["overconfident"]


def test_pure_noise_is_never_trusted():
    draws = np.random.default_rng(5).normal(size=60)
    _, monitor = run_study(lambda number, value: draws[number], 60)
    assert get_alert_sequence(monitor) == ["no_signal"]
    assert "trust" not in set(monitor.history().verdict)


def test_diagnose_does_not_trust_overfitted_leave_one_out():
    draws = [np.random.default_rng(seed).random((20, 7)) for seed in range(10)]
    outcomes = [diagnose_single_outcome(fit_model(table[:, :6], table[:, 6])) for table in draws]
    assert np.median([outcome.metrics["loo_r2"] for outcome in outcomes]) > 0.2
    assert "trust" not in {outcome.verdict for outcome in outcomes}
    assert diagnose_single_outcome(fit_model(*sample_inputs(30))).verdict == "trust"
    assert diagnose_single_outcome(fit_model(*sample_inputs(6))).verdict == "too_early"


def test_a_hold_out_set_can_deny_trust():
    x, y = sample_inputs(60)
    corner = 0.3 * x[:30]
    y -= 100 * (x[:, 1] > 0.5)
    model = fit_model(corner, evaluate_hill(corner))
    assert diagnose_single_outcome(model).verdict == "trust"
    assert diagnose_single_outcome(model, test=(x, y)).verdict == "caution"


def test_at_boundary_needs_real_bounds():
    x, _ = sample_inputs(20)
    x[:4, 0] = 1
    model = fit_model(x, 10 * x[:, 0] + np.sin(3 * x[:, 1]))
    assert diagnose_single_outcome(model).findings == []
    (alert,) = diagnose_single_outcome(model, bounds={"heat": (0, 1), "mix": (0, 1)}).findings
    assert (alert.rule, alert.severity, alert.parameters) == ("at_boundary", "info", ("heat",))
    assert "upper bound of heat (1)" in alert.message
    assert (
        diagnose_single_outcome(
            model, bounds={"heat": (0, 1), "mix": (0, 1)}, minimize=True
        ).findings
        == []
    )


def test_repeating_ignores_triplicates_and_resolves():
    study, monitor = run_study(lambda number, value: value, 12)
    for count, expected in ((3, []), (5, ["repeating"])):
        for _ in range(count):
            study.enqueue_trial({"a": count / 10, "b": 0.1})
        run_study(lambda number, value: value, count, study, monitor)
        assert get_alert_sequence(monitor) == expected
    for a in np.linspace(0, 1, 6):
        study.enqueue_trial({"a": a, "b": 0.9})
    run_study(lambda number, value: value, 6, study, monitor)
    assert get_alert_sequence(monitor) == ["repeating", "-repeating"]


@pytest.mark.parametrize("start", [0, 6])
def test_a_failure_streak_resolves_after_successes(start):
    def inject_fault(number, value):
        if start <= number < start + 5:
            raise RuntimeError
        return value

    _, monitor = run_study(inject_fault, start + 11)
    assert get_alert_sequence(monitor) == ["failure_streak", "-failure_streak"]
    assert get_first_alert(monitor, "failure_streak").trials == tuple(range(start, start + 4))


@pytest.mark.parametrize(
    ("stop_on", "trials"), [("warning", 13), ("outlier", 13), ("critical", 16)]
)
def test_stop_on_takes_a_severity_or_a_rule(stop_on, trials):
    study, monitor = run_study(lambda n, value: -1e6 if n == 12 else value, 16, stop_on=stop_on)
    assert len(study.trials) == trials
    assert monitor.should_stop == (trials < 16)


def test_convergence_to_zero_is_not_skew():
    x = np.r_[sample_inputs(10)[0], 0.5 + 0.3 ** np.arange(2, 8)[:, None] * [1, -1]]
    findings = diagnose_single_outcome(
        make_study_from_data(x, ((x - 0.5) ** 2).sum(axis=1))
    ).findings
    assert "skewed_outcome" not in [alert.rule for alert in findings]


@pytest.mark.parametrize(
    ("bounds", "values", "slope", "expected"),
    [
        ((0.5, 0.5), [0.5], 1, False),  # fixed
        ((0, 1), [1], 1, False),  # never varied
        ((1, 6), range(1, 7), -1, False),  # a count at 1
        ((0, 5), range(6), -1, False),  # a count at 0
        ((0, 1), range(2), 1, False),  # a flag
        ((1, 6), range(1, 7), 1, True),
        ((3, 8), range(3, 9), -1, True),
        ((1, 6), np.linspace(1, 6, 5), -1, True),
    ],
)
def test_at_boundary_respects_fixed_inputs_and_natural_limits(bounds, values, slope, expected):
    column = np.resize(np.array(values, float), 30)
    other = np.linspace(0, 1, 30)
    y = slope * column - (other - 0.5) ** 2
    model = fit_model(np.c_[column, other], y)
    findings = diagnose_single_outcome(model, bounds={"count": bounds, "other": (0, 1)}).findings
    named = [alert.parameters for alert in findings if alert.rule == "at_boundary"]
    assert named == ([("count",)] if expected else [])


def test_the_reason_keeps_a_name_that_contains_a_full_stop():
    x, y = sample_inputs(30)
    outcome = diagnose_single_outcome(
        fit_model(x * [5000, 1], y), parameter_names=["Temp. (K)", "mix"]
    )
    assert outcome.findings[0].parameters == ("Temp. (K)",)
    assert outcome.findings[0].message in outcome.reason
