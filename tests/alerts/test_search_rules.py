"""The rules about the search, on constructed trials."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from botorch.acquisition import ExpectedImprovement

from gpmonitor.adapter import create_adapter
from gpmonitor.alerts.base import Finding, Resolution, RuleInput
from gpmonitor.alerts.rules.failure_streak import check_failure_streak
from gpmonitor.alerts.rules.no_feasible_trial import check_no_feasible_trial
from gpmonitor.alerts.rules.repeating import check_pending_trials, check_repeating
from gpmonitor.campaign import Campaign, Outcome, Parameter, PendingTrial, Trial
from gpmonitor.evaluation.raw_model import evaluate_raw_model
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.evaluation.suggestions import add_suggestion_scores, get_suggestion_scores
from gpmonitor.labels import Labels
from gpmonitor.records import Alert, Assessment
from tests.helpers.alerts import diagnose_single_outcome, evaluate_hill, fit_model, sample_inputs

POINTS = sample_inputs(60)[0]
DESIGN = POINTS[:10]
OUTCOMES = (Outcome("y"),)


def make_campaign(points, values, outcomes=OUTCOMES):
    """A value of None stands for a pruned trial."""
    trials = [
        Trial(
            number=number,
            state="pruned" if value is None else "complete",
            finished=number,
            params=dict(zip("ab", point, strict=True)),
            values={} if value is None else {outcome.name: value for outcome in outcomes},
            feasible=value is None or all(value >= o.lower_bound for o in outcomes),
        )
        for number, (point, value) in enumerate(zip(points, values, strict=True))
    ]
    parameters = (Parameter("a"), Parameter("b"))
    return Campaign(name="", started=0, parameters=parameters, outcomes=outcomes, trials=trials)


def make_rule_input(campaign, open_alerts=None):
    observations = {o.name: campaign.get_observations(o) for o in campaign.outcomes}
    data = CampaignData("", observations, campaign.trials)
    return RuleInput("y", data, Assessment(source="host"), [], [], open_alerts or {})


def collect_findings(check, campaign):
    prefixes = (replace(campaign, trials=campaign.trials[:n]) for n in range(1, 61))
    results = (check(make_rule_input(prefix)) for prefix in prefixes)
    return [result for result in results if isinstance(result, Finding)]


def insert_controls(points):
    points = points.copy()
    points[[16, 24, 32, 33, 34, 35, 40, 48]] = points[3]
    return points


@pytest.mark.parametrize(
    ("points", "noise_sd", "fires"),
    [
        pytest.param(np.r_[DESIGN, 0.3 + 1e-4 * POINTS[:5]], 1, True, id="near-duplicates"),
        pytest.param(np.r_[DESIGN, np.tile(DESIGN[:3], (3, 1))], 0, True, id="cycle"),
        pytest.param(np.r_[DESIGN, np.tile(DESIGN[:3], (5, 1))], 1, True, id="noisy cycle"),
        pytest.param(
            np.r_[DESIGN, POINTS[10:16].repeat(2, 0) + 1e-5 * POINTS[:12]], 1, True, id="pairs"
        ),
        pytest.param(np.r_[DESIGN, POINTS[10:16].repeat(3, 0)], 1, False, id="triplicates"),
        pytest.param(DESIGN.repeat(5, 0), 1, False, id="five replicates"),
        pytest.param(np.tile(DESIGN, (3, 1)), 1, False, id="replicated blocks"),
        pytest.param(
            np.r_[DESIGN, 0.6 - 0.5 ** np.arange(2, 22)[:, None] * [1, 1]],
            0,
            False,
            id="converging",
        ),
        pytest.param(insert_controls(POINTS), 0, False, id="controls"),
    ],
)
def test_repeating_separates_waste_from_planned_repeats(points, noise_sd, fires):
    values = evaluate_hill(points) + np.random.default_rng(0).normal(0, noise_sd, len(points))
    assert bool(collect_findings(check_repeating, make_campaign(points, values))) == fires


def test_repeating_names_settings_with_identical_results():
    campaign = make_campaign(POINTS[:20], [*range(10), *[50] * 10])
    assert check_repeating(make_rule_input(campaign)).trials == list(range(10, 20))


def test_only_suggested_duplicates_make_a_batch_wasteful():
    finished = make_campaign(DESIGN, evaluate_hill(DESIGN))
    points = [(0.5, 0.5), (0.5, 0.50001), DESIGN[2], (0.1, 0.9)]
    pending = [PendingTrial(n, dict(zip("ab", p, strict=True))) for n, p in enumerate(points, 10)]
    campaign = replace(finished, pending=tuple(pending))
    assert check_pending_trials(campaign, [10, 11, 12, 13]).trials == [11, 12]
    assert check_pending_trials(campaign, [10, 13]) is None


@pytest.mark.parametrize(("trial_count", "resolves"), [(12, False), (19, True)])
def test_an_alert_about_a_batch_resolves_after_later_trials(trial_count, resolves):
    alert = Alert(rule="repeating", severity="warning", message="", action="", trials=(11, 12))
    campaign = make_campaign(POINTS[:trial_count], evaluate_hill(POINTS[:trial_count]))
    result = check_repeating(make_rule_input(campaign, {"repeating": alert}))
    assert isinstance(result, Resolution) == resolves


@pytest.mark.parametrize(("period", "fires"), [(5, False), (40, True)])
def test_failure_streak_tolerates_an_ordinary_pruner(period, fires):
    values = [n if n < 5 or n % period == 0 else None for n in range(60)]
    assert bool(collect_findings(check_failure_streak, make_campaign(POINTS, values))) == fires


def test_no_feasible_trial_names_the_nearest_miss_and_resolves():
    outcomes = (Outcome("y"), Outcome("purity", None, lower_bound=99))
    values = [*range(80, 90), *range(70, 75), 99]
    campaign = make_campaign(POINTS[:16], values, outcomes)
    (finding,) = collect_findings(check_no_feasible_trial, campaign)
    assert finding.trials == [9]
    assert "purity" in finding.message
    assert isinstance(check_no_feasible_trial(make_rule_input(campaign)), Resolution)


@pytest.mark.parametrize(("width", "expected"), [(0.03, [("b",)]), (1, [])])
def test_diagnose_reports_a_parameter_that_was_hardly_varied(width, expected):
    x = POINTS[:20] * [1, width]
    outcome = diagnose_single_outcome(
        fit_model(x, evaluate_hill(x)), bounds={"a": (0, 1), "b": (0, 1)}
    )
    assert [a.parameters for a in outcome.findings if a.rule == "under_exploration"] == expected


def test_an_untried_one_hot_category_is_not_under_exploration():
    x = np.c_[POINTS[:20], np.eye(4)[np.arange(20) % 3]]
    bounds = dict.fromkeys("abcdef", (0, 1))
    outcome = diagnose_single_outcome(fit_model(x, evaluate_hill(x[:, :2])), bounds=bounds)
    assert "under_exploration" not in [alert.rule for alert in outcome.findings]


@pytest.mark.filterwarnings("ignore:.*ExpectedImprovement has known numerical issues")
@pytest.mark.parametrize("minimize", [False, True])
def test_expected_improvement_equals_botorch(minimize):
    x, y = sample_inputs(8)
    model = fit_model(x, y)
    labels = Labels.from_options({"minimize": minimize}, [])
    evaluation = evaluate_raw_model(create_adapter(model), labels, None).models["objective"]
    assessment = add_suggestion_scores(Assessment(), evaluation, range(10), POINTS[10:20])
    scores = get_suggestion_scores(assessment).values()
    with torch.no_grad():
        means = model.posterior(torch.tensor(x)).mean
        best = means.min() if minimize else means.max()
        acquisition = ExpectedImprovement(model, best, maximize=not minimize)
        expected = acquisition(torch.tensor(POINTS[10:20, None])).numpy() / y.std()
    np.testing.assert_allclose([s.improvement for s in scores], expected, rtol=1e-5, atol=1e-9)
