"""The content of the report, compared with the campaign's own data."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pandas import DataFrame
from scipy import stats

import gpmonitor
from gpmonitor.records import Action, Assessment, Forecast, TrialRecord
from gpmonitor.report import formatting, write_report
from gpmonitor.report.charts.axes import Axis
from gpmonitor.report.charts.svg import MAX_LINE_POINT_COUNT, select_extremes
from gpmonitor.storage import failover, snapshot
from tests.helpers import alerts, model_zoo
from tests.helpers.hosts import (
    evaluate_quadratic,
    get_monitor_errors,
    get_process_state,
    make_client,
    make_study,
    run_client,
)
from tests.helpers.records import make_alert, make_record
from tests.helpers.report_page import (
    get_chart,
    get_column,
    get_points,
    get_series,
    make_store,
    read_page,
    read_store_page,
    read_text,
)

Z_95 = stats.norm.ppf(0.975)


def test_the_next_step_names_the_suspect_trial_with_its_settings(faulty_campaign):
    study, monitor = faulty_campaign
    page = read_page(monitor)
    (finding,) = (a for a in monitor.latest.outcomes["yield"].findings if a.rule == "outlier")
    assert (page.headline.level, page.next_step) == ("warning", finding.short_action)
    assert finding.remedy and finding.action == f"{page.next_step} {finding.remedy}"
    assert page.next_step_alert.alert.remedy == finding.remedy
    (trial,) = page.next_step_alert.trials
    assert trial.number == page.outcomes[0].flagged[0].number == 31
    settings = {name: float(value) for name, value in trial.settings.items()}
    assert settings == pytest.approx(study.trials[31].params, rel=1e-5)
    assert get_column(page, "trial") == [str(number) for number in range(34)]
    flags = get_column(page, "flags")
    assert (flags[7], flags[31], flags[study.best_trial.number]) == ("failed", "outlier", "best")


def test_charts_contain_the_campaigns_numbers(faulty_campaign):
    study, monitor = faulty_campaign
    (section,) = read_page(monitor).outcomes
    history = monitor.history().set_index("trial")
    progress = get_series(section, "Progress")
    drawn = [progress[name] for name in ("result", "flagged by an alert")]
    results = {x: y for series in drawn for x, y in zip(series.x, series.y, strict=True)}
    assert results == pytest.approx({t.number: t.value for t in study.trials if t.values})
    assert list(progress["flagged by an alert"].x) == [31]
    assert progress["no result"].x == [7, 19]
    assert progress["best so far"].y[-1] == pytest.approx(study.best_value)

    intervals = get_series(section, "Forecast")["95% interval"]
    forecasts = history.dropna(subset="forecast_z")
    assert list(intervals.x) == list(forecasts.index)
    for ends, z in ((intervals.lower, -Z_95), (intervals.upper, Z_95)):
        assert ends == pytest.approx(list(forecasts.forecast_mean + z * forecasts.forecast_sd))

    loo = monitor.latest.outcomes["yield"].loo.sort_values("observed")
    x, y, tooltips = zip(*get_points(section, "Leave-one-out"), strict=True)
    assert np.c_[x, y] == pytest.approx(loo[["observed", "mean"]].to_numpy())
    assert [text.partition(":")[0] for text in tooltips] == [f"trial {t}" for t in loo.trial]

    calibration = get_series(section, "Calibration")
    curve, band = calibration["leave-one-out (32)"], calibration["within chance"]
    for index, level in list(enumerate(curve.x))[1:]:
        lower, upper = stats.norm.interval(level, loo["mean"], loo.sd)
        assert curve.y[index] == pytest.approx(loo.observed.between(lower, upper).mean())
        expected = stats.binom.ppf([0.025, 0.975], len(forecasts), level) / len(forecasts)
        assert [band.lower[index], band.upper[index]] == pytest.approx(expected)

    for title, name, column in [
        ("R²", "leave-one-out", "loo_r2"),
        ("Importance over", "time", "importance/time"),
        ("Length scale", "time", "lengthscale/time"),
        ("Noise SD", "", "noise_sd"),
    ]:
        values = get_series(section, title)[name].y
        assert values == pytest.approx(list(history[column]), nan_ok=True)
    for bar in section.importance:
        assert get_series(section, "Importance over")[bar.name].color == bar.color
        assert get_series(section, f"Effect of {bar.name}")["prediction"].color == bar.color


def test_slices_and_contour_equal_the_hosts_posterior():
    x, y = alerts.sample_inputs(25, d=3)
    model = alerts.fit_model(x, y)
    with gpmonitor.Monitor(mlflow=False, parameter_names=["a", "b", "c"]) as monitor:
        monitor.observe(model)
    surface = monitor._recorder.read_store(snapshot.SurfaceSnapshot.load).surfaces["objective"]
    assert surface.anchor_trial == y.argmax()

    def predict(**columns):
        grids = np.broadcast_arrays(*columns.values())
        points = np.tile(x[y.argmax()], (grids[0].size, 1))
        for name, grid in zip(columns, grids, strict=True):
            points[:, "abc".index(name)] = grid.ravel()
        with torch.no_grad():
            posterior = model.posterior(torch.tensor(points), observation_noise=True)
            return posterior.mean.numpy().ravel(), posterior.variance.sqrt().numpy().ravel()

    assert len(surface.slices) == 3
    for item in surface.slices:
        mean, sd = predict(**{item.parameter: item.grid})
        assert item.lower == pytest.approx(mean - Z_95 * sd, rel=1e-5)
        assert item.upper == pytest.approx(mean + Z_95 * sd, rel=1e-5)
    contour = surface.contour
    grids = {contour.x_parameter: contour.x_grid, contour.y_parameter: contour.y_grid[:, None]}
    assert contour.center.ravel() == pytest.approx(predict(**grids)[0], rel=1e-5)


def test_the_pareto_front_equals_the_hosts():
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        return x + y, x**2 + 0.3 * np.sin(9 * y)

    study = make_study(startup=30, directions=["maximize", "minimize"])
    study.optimize(objective, 12)
    with gpmonitor.watch(study, mlflow=False) as monitor:
        study.optimize(objective, 1)
    page = read_page(monitor)
    assert [t.number for t in page.pareto_trials] == [t.number for t in study.best_trials]
    assert len(get_points(page, "Pareto front")) == 13


def test_pending_trials_actions_and_additional_metrics_are_displayed():
    metrics = {"observed": 2.0, "radius": 0.5, "hypervolume": 3.0, "feasible_fraction": 1.0}
    store = make_store(make_record(0, **metrics))
    store.save_trials(
        [
            TrialRecord(0, "complete", {"x": 0.5}, {"yield": 2.0}),
            TrialRecord(1, "pending", {"x": 1}),
        ]
    )
    action = Action(kind="correct", time=0.0, note="typo", original_values={0: {"yield": 20.0}})
    store.append_event("action", action)
    page = read_store_page(store)
    assert [(trial.number, trial.settings) for trial in page.pending] == [(1, {"x": "1"})]
    assert get_column(page, "actions taken") == ["Corrected (yield was 20): typo", ""]
    assert [(t.number, t.settings) for t in page.actions[0].trials] == [(0, {"x": "0.5"})]
    assert [item.chart.title for item in page.outcomes[0].user_charts] == ["radius"]
    assert [list(item.chart.series[0].y) for item in page.campaign_charts] == [[3.0], [1.0]]
    assert "typo" in read_text(write_report(store, "report.html"))


def test_best_so_far_omits_a_corrected_value():
    study = make_study(startup=20)
    with gpmonitor.watch(study, mlflow=False) as monitor:
        study.optimize(lambda trial: evaluate_quadratic(trial) - 1000 * (trial.number == 3), 7)
        study = monitor.correct_trials({3: 50.0})
    line = get_series(read_page(monitor).outcomes[0], "Progress")["best so far"]
    assert line.y == pytest.approx(np.minimum.accumulate([t.value for t in study.trials]))


def test_an_acknowledged_alert_is_marked():
    store = make_store(make_record(0), alert := make_alert())
    assert not read_store_page(store).next_step_alert.is_acknowledged
    action = Action(kind="acknowledge", time=0.0, rule=alert.rule, outcome=alert.outcome)
    store.append_event("action", action)
    assert read_store_page(store).next_step_alert.is_acknowledged


def test_a_raw_loops_report_has_all_results_and_the_latest_slices():
    x, y = alerts.sample_inputs(14, d=2)
    with gpmonitor.Monitor(mlflow=False) as monitor:
        for count in (10, 12, 14):
            monitor.observe(alerts.fit_model(x[:count], y[:count]))
            if count == 12:
                assert len(get_points(read_page(monitor).outcomes[0], "Predicted")) == 12
    (section,) = monitor._recorder.read_store(read_store_page).outcomes
    assert sorted(value for _, value, _ in get_points(section, "Progress")) == pytest.approx(
        sorted(y)
    )
    assert len(get_points(section, "Predicted")) == 14


def test_an_evaluated_outcome_without_a_verdict_gives_its_reason():
    constant = Assessment(source="host", unavailable={"loo_r2": "the outcome is constant"})
    page = read_store_page(make_store(replace(make_record(0), outcomes={"mass": constant})))
    assert page.headline.description != formatting.VERDICT_TEXTS[None].description
    assert constant.unavailable["loo_r2"] in page.outcomes[0].reason


@pytest.mark.parametrize("name", [name for name in model_zoo.ZOO if "/" not in name])
def test_every_model_family_has_a_report(name):
    with gpmonitor.Monitor(mlflow=False) as monitor:
        for size in (12, 16):
            case = model_zoo.build_zoo_case(name, size)
            monitor.observe(case.model, **case.options)
    assert not get_monitor_errors(monitor)
    sections, text = read_page(monitor).outcomes, read_text(Path("report.html"))
    for section, outcome in zip(sections, monitor.latest.outcomes.values(), strict=True):
        assert all(reason in text for reason in (outcome.reason, *outcome.unavailable.values()))
        assert get_series(section, "Forecast against") and get_series(section, "Calibration")
        assert len(get_points(section, "Leave-")) == len(outcome.loo)
        if outcome.importance and len(outcome.loo):
            assert section.slice_charts


def test_an_ax_campaign_with_a_constraint_has_a_report_after_each_trial():
    def measure(point):
        return {"cost": point["x"], "margin": point["x"] + point["rate"]}

    client = make_client(constraints=["margin >= 0"], initialization_budget=20)
    with gpmonitor.watch(client, mlflow=False) as monitor:
        assert read_page(monitor).outcomes == []
        points = []
        for _ in range(6):
            points += run_client(client, 1, measure)
            cost, margin = read_page(monitor).outcomes
    infeasible = [i for i, point in enumerate(points) if measure(point)["margin"] < 0]
    assert infeasible
    assert list(get_series(cost, "Progress")["breaks a constraint"].x) == infeasible
    assert cost.best.number not in infeasible and margin.best is None


@pytest.mark.parametrize("storage", ["journal", "fallback", "memory"])
def test_a_report_is_written_before_and_after_closing(storage, monkeypatch):
    def count_loo_points(monitor):
        return len(get_points(read_page(monitor).outcomes[0], "Leave-one-out"))

    if storage != "journal":
        Path("gpmonitor.db").write_bytes(b"not a database" * 100)
    if storage == "memory":
        monkeypatch.setattr(failover, "get_fallback_paths", lambda path: [])
    study, monitor = make_study(), gpmonitor.Monitor(mlflow=False)
    study.optimize(evaluate_quadratic, n_trials=8, callbacks=[monitor])
    process_state = get_process_state()
    assert count_loo_points(monitor) == 7
    assert get_process_state() == process_state
    assert ("monitor_error" in read_text(Path("report.html"))) == (storage != "journal")
    monitor.close()
    assert count_loo_points(monitor) == count_loo_points(pickle.loads(pickle.dumps(monitor))) == 8
    if storage != "memory":
        with gpmonitor.watch(study, mlflow=False) as restarted:
            assert count_loo_points(restarted) == 8


def test_a_finding_of_the_final_evaluation_is_displayed():
    x, y = alerts.sample_inputs(30)
    y[12] = 1e9
    monitor = gpmonitor.watch(alerts.make_study_from_data(x, y), mlflow=False)
    assert read_page(monitor).headline.level == "neutral"
    monitor.close()
    page = read_page(monitor)
    assert "outlier" not in alerts.get_alert_sequence(monitor)
    assert (page.next_step_alert.alert.rule, page.next_step_alert.alert.step) == ("outlier", None)
    assert list(get_series(page.outcomes[0], "Progress")["flagged by an alert"].y) == [1e9]
    assert get_chart(page.outcomes[0], "Progress").y_axis.high < 200


def test_an_audit_displays_its_notes():
    x, y = alerts.sample_inputs(12)
    y[4] = np.nan
    audit = gpmonitor.audit(DataFrame({"=1+1": x[:, 0], "b": x[:, 1], "y": y}), maximize="y")
    page = read_page(audit)
    assert audit.notes and all(note in page.audit_notes for note in audit.notes)
    assert get_column(page, "flags").count("failed") == 1
    assert len(get_points(page.outcomes[0], "Leave-one-out")) == 11


def test_a_large_model_stores_a_bounded_sample_with_its_largest_errors(monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_POINT_COUNT", 30)
    monkeypatch.setattr(snapshot, "LARGEST_ERROR_COUNT", 5)
    with gpmonitor.Monitor(mlflow=False) as monitor:
        monitor.observe(alerts.fit_model(*alerts.sample_inputs(80)))
    (section,) = read_page(monitor).outcomes
    loo = monitor.latest.outcomes["objective"].loo
    drawn = {tooltip.partition(":")[0] for *_, tooltip in get_points(section, "Leave-one-out")}
    largest = loo.trial[((loo.observed - loo["mean"]) / loo.sd).abs().nlargest(5).index]
    assert len(drawn) <= 30 and {f"trial {trial}" for trial in largest} <= drawn
    assert "leave-one-out (25)" in get_series(section, "Calibration")
    assert [trial.number for trial in section.flagged + section.worst][:3] == list(largest)[:3]


def test_a_report_of_thousands_of_steps_and_fifty_parameters_is_under_2_mb():
    metrics = {f"importance/p{i}": (i + 1) / 1275 for i in range(50)}
    metrics |= {f"lengthscale/p{i}": 1 / (i + 1) for i in range(50)}
    store = make_store(*(make_record(i, observed=float(i % 7), **metrics) for i in range(3000)))
    (section,) = read_store_page(store).outcomes
    assert list(get_series(section, "Importance over")) == [f"p{i}" for i in range(49, 41, -1)]
    assert len(get_points(section, "Progress")) == 3000
    assert write_report(store, "report.html").stat().st_size < 2e6


def test_downsampling_keeps_a_spike():
    values = np.ones(3000)
    values[1234] = 9
    indices = select_extremes(values)
    assert len(indices) <= MAX_LINE_POINT_COUNT + 2 and 1234 in indices


def test_a_revised_step_replaces_its_result_and_a_resolved_alert_is_history():
    fired = make_alert("outlier", step=1, outcome="yield", trials=(1,))
    resolved = replace(fired, state="resolved", step=2, message="It was corrected.")
    steps = [make_record(i, observed=value) for i, value in enumerate([1.0, 20.0, 3.0])]
    page = read_store_page(make_store(*steps, fired, make_record(1, observed=2.0), resolved))
    assert list(get_series(page.outcomes[0], "Progress")["result"].y) == [1, 2, 3]
    assert (page.next_step_alert, page.other_alerts) == (None, [])
    (item,) = page.alert_history
    assert item.alert == fired and resolved.message in item.status


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=30))
def test_any_finite_results_can_be_drawn(values):
    def make_step(number, value):
        record = make_record(number, observed=value, best_value=value, loo_rmse=value)
        forecast = Forecast(number, value, -value, abs(value), value, 0, 0)
        outcome = replace(record.outcomes["yield"], forecasts=(forecast,))
        return replace(record, outcomes={"yield": outcome})

    page = read_store_page(make_store(*(make_step(*pair) for pair in enumerate(values))))
    progress = page.outcomes[0].timeline_charts[0]
    assert progress.plot.count("data-tooltip") == len(values)
    assert all(0 <= tick.percent <= 100 for tick in progress.y_ticks)


def test_an_axis_is_logarithmic_only_for_results_that_span_decades():
    assert Axis.from_observations(np.geomspace(1e-3, 1e4, 40)).is_log
    assert not Axis.from_observations(np.r_[1e-3, 1e-2, np.linspace(1, 90, 40)]).is_log


@pytest.mark.parametrize(
    ("center", "half_width", "expected"),
    [(78.123, 4.26, "78.1 ± 4.3"), (12345.6, 234.0, "12350 ± 230"), (0.0, 1.0, "0 ± 1")],
)
def test_an_interval_is_rounded_to_its_width(center, half_width, expected):
    assert formatting.format_interval(center, half_width) == expected


def test_consecutive_numbers_are_formatted_as_ranges():
    text = formatting.format_ranges([9, 1, 2, 3, 5, 6, 20, 21, 22], max_range_count=3)
    assert text == "1 to 3, 5, 6, 9 and 3 more"
