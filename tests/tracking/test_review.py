"""`Monitor.review_candidates` against each host's own predictions, and the stored reviews."""

import json
import pickle

import numpy as np
import optuna
import pandas as pd
import pytest
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import ChainedOutcomeTransform, Log, Normalize, Standardize
from botorch.models.transforms.outcome import Bilog
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy.stats import norm
from typer.testing import CliRunner

import gpmonitor
from gpmonitor.cli import app
from tests.helpers.hosts import (
    compute_cost,
    evaluate_quadratic,
    get_monitor_errors,
    get_process_state,
    make_client,
    make_study,
    predict_with_ax,
    seed_everything,
)

Z_95 = norm.ppf(0.975)
BOUNDS = torch.tensor([[0.0, 0.0], [10.0, 1.0]], dtype=torch.float64)
COLUMNS = [
    *("trial", "outcome", "mean", "lower", "upper", "probability_of_improvement"),
    *("probability_feasible", "nearest_trial", "is_duplicate", "is_extrapolation"),
]
SPACE = {
    "x": optuna.distributions.FloatDistribution(-2, 2),
    "y": optuna.distributions.FloatDistribution(0, 10),
}


def fit_model(transform=None):
    torch.manual_seed(0)
    x = BOUNDS[1] * torch.rand(14, 2, dtype=torch.float64)
    y = torch.stack([(x[:, 0] / 3).sin().exp(), 1 + x[:, 1]], dim=1)
    y = y * (0.15 * torch.randn_like(y)).exp()
    transform = transform or Standardize(2)
    model = SingleTaskGP(
        x, y, input_transform=Normalize(2, bounds=BOUNDS), outcome_transform=transform
    )
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model, x, y


def observe_model(model, **labels):
    names = {"parameter_names": ["time", "dose"], "outcome_names": ["yield", "cost"]}
    monitor = gpmonitor.Monitor(mlflow=False, **names | labels)
    monitor.observe(model)
    assert not get_monitor_errors(monitor)
    return monitor


def run_study(study, count, monitor=None):
    for _ in range(count):
        trial = study.ask()
        value = evaluate_quadratic(trial)
        if monitor and trial.number >= 2:
            monitor.review_candidates()
            monitor.review_candidates({"x": 0, "y": 1})
        study.tell(trial, value)


def attach_trials(client, count=7):
    rng = np.random.default_rng(0)
    for _ in range(count):
        point = {"x": rng.uniform(-2, 2), "rate": 10 ** rng.uniform(-4, 0)}
        results = {"cost": compute_cost(point), "waste": 3 * point["x"] + rng.normal()}
        client.complete_trial(client.attach_trial(point), results)


@pytest.fixture(scope="module")
def fitted():
    return fit_model()


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("warp", [None, Log, Bilog])
def test_botorch_review_equals_posterior_samples(warp, minimize):
    transform = warp and ChainedOutcomeTransform(warp=warp(), standardize=Standardize(2))
    model, _, y = fit_model(transform)
    points = torch.tensor([[4.5, 0.3], [9.0, 0.5], [13.0, 0.8]], dtype=torch.float64)
    constraints = {"cost": (-1, 1.5)}  # the lower limit has no logarithm
    with observe_model(model, constraints=constraints, minimize=minimize) as monitor:
        review = monitor.review_candidates(points)
    assert list(review.columns) == COLUMNS
    with torch.no_grad():
        posterior = model.posterior(points[:, None], observation_noise=True)
        samples = posterior.rsample(torch.Size([100_000]))[:, :, 0].numpy()

    def get_column(name):
        return review[name].to_numpy().reshape(3, 2)

    if warp is not Bilog:  # BoTorch has no mean under Bilog
        np.testing.assert_allclose(get_column("mean"), posterior.mean.detach()[:, 0], rtol=1e-7)
    else:
        np.testing.assert_allclose((samples < get_column("mean")).mean(0), 0.5, atol=0.007)
    if warp is None:
        sd = posterior.variance.detach()[:, 0].sqrt()
        np.testing.assert_allclose(get_column("upper") - get_column("mean"), Z_95 * sd, rtol=1e-7)
    np.testing.assert_allclose((samples < get_column("lower")).mean(0), 0.025, atol=0.002)
    np.testing.assert_allclose((samples < get_column("upper")).mean(0), 0.975, atol=0.002)
    sign = -1 if minimize else 1
    best = (sign * y[y[:, 1] <= 1.5, 0]).max().item()
    improvement = get_column("probability_of_improvement")
    np.testing.assert_allclose(improvement[:, 0], (sign * samples[..., 0] > best).mean(0), 0, 0.007)
    assert np.isnan(improvement[:, 1]).all()
    feasible = (samples[..., 1:] <= 1.5).mean(0).repeat(2, axis=1)
    np.testing.assert_allclose(get_column("probability_feasible"), feasible, atol=0.007)
    assert get_column("is_extrapolation")[:, 0].tolist() == [False, False, True]


def test_duplicates_and_nearest_trials(fitted):
    model, x, _ = fitted
    points = np.array([x[3].tolist(), [5, 0.5], [5.0001, 0.5], [5.1, 0.5], [10, 0]])
    with observe_model(model) as monitor:
        review = monitor.review_candidates(points).query("outcome == 'yield'")
    assert review.trial.tolist() == [0, 1, 2, 3, 4]
    assert review.is_duplicate.tolist() == [True, False, True, False, False]
    assert not review.is_extrapolation.any()
    assert (review.probability_feasible == 1).all()
    distances = torch.cdist(torch.tensor(points) / BOUNDS[1], x / BOUNDS[1])
    assert review.nearest_trial.tolist() == distances.argmin(1).tolist()


def test_all_input_forms_give_one_result(fitted):
    rows = [{"dose": 0.5, "time": 2.0}, {"dose": 0.1, "time": 7.0}]
    array = [[2.0, 0.5], [7.0, 0.1]]
    frame = pd.DataFrame(rows)
    with observe_model(fitted[0]) as monitor:
        expected = monitor.review_candidates(rows)
        tensor = torch.tensor(array, dtype=torch.float64, requires_grad=True)
        columns = frame.to_dict("list")
        for form in (frame, columns, dict(enumerate(rows)), array, tensor, tensor[None], [*tensor]):
            pd.testing.assert_frame_equal(monitor.review_candidates(form), expected)
        for form in (rows[0], frame.iloc[0], array[0]):
            pd.testing.assert_frame_equal(monitor.review_candidates(form), expected[:2])
        assert list(monitor.review_candidates([]).columns) == COLUMNS
        assert len(pickle.loads(pickle.dumps(monitor)).history()) == 2


@pytest.mark.parametrize(
    ("candidates", "error", "cause"),
    [
        ({"time": 1}, ValueError, "lacks a value for dose"),
        ({"time": 1, "dose": 0, "heat": 1}, ValueError, "Unknown parameter 'heat'"),
        ([{"time": 1, "dose": 0}, {"time": 1, "dose": None}], ValueError, "candidate 1: dose"),
        ([[1, np.inf]], ValueError, "dose is inf"),
        (np.zeros((2, 3)), ValueError, r"\(2, 3\)"),
        ({"time": [1, 2], "dose": [0]}, ValueError, "one length"),
        ("batch.csv", TypeError, "array of numbers"),
        (None, ValueError, "no pending trials"),
    ],
)
def test_invalid_candidates_raise_with_the_cause(fitted, candidates, error, cause):
    with observe_model(fitted[0]) as monitor:
        with pytest.raises(error, match=cause):
            monitor.review_candidates(candidates)
        assert not get_monitor_errors(monitor)


def test_review_without_a_model_raises():
    study = make_study()
    client = make_client()
    for monitor in (
        gpmonitor.Monitor(mlflow=False),
        gpmonitor.watch(study, mlflow=False),
        gpmonitor.watch(client, mlflow=False),
    ):
        with monitor, pytest.raises(ValueError, match="no model yet"):
            monitor.review_candidates({"x": 0, "y": 1})


def test_optuna_review_equals_sampler_and_is_stored(tmp_path):
    study = make_study(startup=6)
    monitor = gpmonitor.watch(study, mlflow=False)
    run_study(study, 6)
    trial = study.ask(SPACE)
    state = get_process_state()
    (row,) = monitor.review_candidates().to_dict("records")
    outside = monitor.review_candidates({"x": 3.0, "y": 5.0}).iloc[0]
    assert get_process_state() == state
    gp = study.sampler._gprs_cache_list[0]
    values = np.array([t.value for t in study.trials[:6]])
    for params, actual in ((trial.params, row), ({"x": 3.0, "y": 5.0}, outside)):
        x = torch.tensor([(params["x"] + 2) / 4, params["y"] / 10], dtype=torch.float64)
        mean, variance = gp.posterior(x)
        expected = norm(
            values.mean() - values.std() * mean.item(),
            values.std() * (variance + gp.noise_var).sqrt().item(),
        )
        assert [actual[name] for name in COLUMNS[2:6]] == pytest.approx(
            [expected.mean(), *expected.interval(0.95), expected.cdf(values.min())], rel=1e-7
        )
    assert (row["trial"], row["is_extrapolation"], outside.is_extrapolation) == (6, False, True)
    with pytest.raises(TypeError, match="Only a raw model"):
        monitor.review_candidates(np.zeros((1, 2)))

    def get_pending_entries():
        output = CliRunner().invoke(app, ["status", "--json"]).stdout
        return json.loads(output)["campaigns"][0]["pending_trials"]

    expected_entry = {"trial": 6, "params": trial.params, "review": [pytest.approx(row)]}
    assert get_pending_entries() == [expected_entry]
    report = monitor.report(tmp_path / "report.html").read_text("utf-8")
    status = CliRunner().invoke(app, ["status"]).stdout
    for text in (repr(monitor), monitor._repr_html_(), status, report):
        assert f"interval {row['lower']:.4g} to {row['upper']:.4g}" in " ".join(text.split())
    study.tell(trial, 100.0)
    assert get_pending_entries() == []
    assert monitor.review_candidates().empty
    monitor.close()
    assert not get_monitor_errors(monitor)
    assert monitor.review_candidates(trial.params).nearest_trial.tolist() == [6]

    reloaded = make_study()
    reloaded.add_trials(study.trials)
    with gpmonitor.watch(reloaded, mlflow=False) as monitor:
        shadow_row = monitor.review_candidates(trial.params).iloc[0]
    assert shadow_row.is_duplicate
    assert shadow_row.lower < 100 < shadow_row.upper


def test_optuna_suggestions_are_identical_with_reviews():
    plain, watched = make_study(), make_study()
    run_study(plain, 8)
    with gpmonitor.watch(watched, mlflow=False) as monitor:
        run_study(watched, 8, monitor)
    assert [t.params for t in watched.trials] == [t.params for t in plain.trials]


def check_ax_review(client, monitor, index, point):
    review = monitor.review_candidates().set_index("outcome")
    assert review.trial.tolist() == [index, index]
    mean, sd = predict_with_ax(client, point, "cost")
    assert review.loc["cost", COLUMNS[2:5]].tolist() == pytest.approx(
        [mean, mean - Z_95 * sd, mean + Z_95 * sd], rel=1e-6
    )
    # Ax applies BilogY to a constraint, and converts its SD by matching the 95% interval's width.
    mean, sd = predict_with_ax(client, point, "waste")
    waste = review.loc["waste"]
    assert waste["mean"] == pytest.approx(mean, rel=1e-6)
    assert waste.upper - waste.lower == pytest.approx(2 * Z_95 * sd, rel=1e-4)
    outside = point | {"x": 3.0}
    row = monitor.review_candidates(outside).iloc[0]
    assert row.is_extrapolation
    assert row["mean"] == pytest.approx(predict_with_ax(client, outside, "cost")[0], rel=1e-6)
    with pytest.raises(ValueError, match="rate is 0, not positive"):
        monitor.review_candidates(point | {"rate": 0})


def test_ax_review_equals_adapter_and_keeps_suggestions():
    suggestions = []
    for is_watched in (False, True):
        seed_everything()
        client = make_client(
            constraints=["waste <= 1"], initialization_budget=4, initialize_with_center=False
        )
        attach_trials(client)
        monitor = gpmonitor.watch(client, mlflow=False) if is_watched else None
        if monitor:  # a shadow fit, because Ax has no model yet
            assert monitor.review_candidates({"x": 0, "rate": 0.1})["mean"].notna().all()
        for _ in range(2):
            ((index, point),) = client.get_next_trials(1).items()
            if monitor:
                check_ax_review(client, monitor, index, point)
            client.complete_trial(index, {"cost": compute_cost(point), "waste": 3 * point["x"]})
            suggestions.append(point)
    before = monitor.review_candidates(point)["mean"][0]
    monitor.close()
    for number in range(index + 1):  # Ax keeps the model that it fitted to the original values
        params = client._experiment.trials[number].arm.parameters
        client.attach_data(number, {"cost": compute_cost(params) + 1000})
    assert monitor.review_candidates(point)["mean"][0] == pytest.approx(before + 1000, abs=20)
    assert not get_monitor_errors(monitor)
    assert suggestions[:2] == suggestions[2:]


def test_audit_reviews_planned_rows():
    x = np.linspace(0, 1, 8)[[3, 0, 7, 5, 1, 6, 2, 4]]
    table = pd.DataFrame({"x": [*x, 0.5, x[2], 2, 0.5], "solvent": [*"ab" * 5, "a", "c"]})
    table.loc[9, "solvent"] = "a"
    table["purity"] = [*(10 * x), *[np.nan] * 4]
    review = (audit := gpmonitor.audit(table, maximize="purity")).review_candidates()
    assert review.trial.tolist() == [8, 9, 10, 11]
    assert review["mean"][:2].tolist() == pytest.approx([5, 10], abs=0.5)
    assert review["mean"].isna().tolist() == [False, False, False, True]
    assert review.is_duplicate.tolist() == [False, True, False, False]
    assert review.is_extrapolation.tolist() == [False, False, True, True]
    with pytest.raises(ValueError, match="solvent is 'c', not one of the categories"):
        audit.review_candidates({"x": 0.5, "solvent": "c"})
    table.to_csv("plan.csv", index=False)
    command = ["audit", "plan.csv", "--maximize", "purity"]
    entries = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["pending_trials"]
    means = [entry["review"][0]["mean"] for entry in entries]
    assert means == [*(pytest.approx(mean, rel=1e-3) for mean in review["mean"][:3]), None]
    assert CliRunner().invoke(app, command).stdout.count("Pending trial 1") == 2


@pytest.mark.parametrize(
    ("is_enqueued", "mute", "expected_count"),
    [(False, (), 1), (True, (), 0), (False, "repeating", 0)],
)
def test_duplicate_batch_alerts_at_the_ask(is_enqueued, mute, expected_count):
    """Two categories are both measured, so each suggestion must repeat a trial."""
    space = {"solvent": optuna.distributions.CategoricalDistribution(["water", "oil"])}
    study = make_study(startup=2)
    received = []
    with gpmonitor.watch(study, mlflow=False, mute=mute, notify=received.append) as monitor:
        for value, solvent in enumerate(["water", "oil"]):
            study.enqueue_trial({"solvent": solvent})
            study.tell(study.ask(space), value)
        for _ in range(4):
            if is_enqueued:
                study.enqueue_trial({"solvent": "oil"})
            study.ask(space)
        assert monitor.review_candidates().is_duplicate.tolist() == [True] * 4
        alerts = [alert for alert in received if alert.rule == "repeating"]
        assert [alert.trials for alert in alerts] == [(2, 3)] * expected_count
    assert repr(monitor).count("[warning] repeating") == expected_count
    assert not get_monitor_errors(monitor)


def test_only_suggested_trials_keep_a_fit_that_lacks_the_newest_result():
    study = make_study(startup=6)
    with gpmonitor.watch(study, mlflow=False) as monitor:
        run_study(study, 6)
        measured, _ = study.ask(SPACE), study.ask(SPACE)
        host_mean = monitor.review_candidates()["mean"].iloc[1]
        study.tell(measured, 100.0)
        study.enqueue_trial(measured.params)
        pending_means = monitor.review_candidates()["mean"].tolist()
        (mean,) = monitor.review_candidates(measured.params)["mean"]

    reloaded = make_study()
    reloaded.add_trials(study.trials[:7])
    with gpmonitor.watch(reloaded, mlflow=False, journal="reloaded.db") as monitor:
        (expected,) = monitor.review_candidates(measured.params)["mean"]
    assert [*pending_means, mean] == pytest.approx([host_mean, expected, expected])
