"""The report and the MLflow run, in a real browser."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import gpmonitor
from gpmonitor.sinks.config import format_sqlite_uri
from gpmonitor.sinks.mlflow.layout import VERDICT_CHART
from gpmonitor.sinks.mlflow.runs import create_client
from gpmonitor.storage.delivery_state import get_mlflow_state
from tests.helpers import report_campaigns
from tests.helpers.browser import CHROMIUM, launch_chromium, open_page, open_report
from tests.helpers.hosts import get_monitor_errors, make_study
from tests.helpers.servers import run_mlflow_server

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")

NAMES = ["<script>alert(1)", "=1+1", "<b>%{x}</b> &amp;", "</script><img src=x>", "$a$ {{ 7 }} \"'"]


# Text that extends beyond its card or the page. The table of trials is checked separately.
FIND_CLIPPED_TEXT = """() =>
  [...document.querySelectorAll("main :is(p, span, dt, dd, a, h1, h2, h4)")]
  .filter((element) => {
    const outer = (element.parentElement.closest("figure, .card") ?? document.body);
    const [inner, limit] = [element, outer].map((item) => item.getBoundingClientRect());
    return inner.width && (inner.left < limit.left || inner.right > limit.right);
  })
  .map((element) => element.textContent)"""


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with open_page(browser) as page:
        yield page


def check_layout(frame, color_scheme):
    """Assert that nothing is clipped, and that the background matches `color_scheme`."""
    assert frame.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert frame.evaluate(FIND_CLIPPED_TEXT) == []
    if frame.evaluate("innerWidth") < 420:  # A wider screen scrolls the table instead.
        assert frame.locator(".table").evaluate("(table) => table.scrollWidth <= table.clientWidth")
    background = frame.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(re.search(r"\d+", background)[0]) < 128) == (color_scheme == "dark")


def read_tooltip(page, marker):
    marker.scroll_into_view_if_needed()
    page.evaluate("new Promise((resolve) => requestAnimationFrame(resolve))")  # Scrolling hides it.
    box = marker.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    return page.locator("#tooltip").inner_text()


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [390, 1200])
def test_nothing_is_clipped_or_requested(browser, faulty_campaign, width, color_scheme):
    with open_page(browser, width, 800, color_scheme=color_scheme) as page:
        open_report(page, faulty_campaign[1].report("report.html"), expand=True)
        expect(page.locator("#next-step")).to_be_in_viewport(ratio=1)
        check_layout(page, color_scheme)
        sizes = page.locator(".plot").evaluate_all(
            "(plots) => plots.map((plot) => Math.min(plot.clientWidth, plot.clientHeight))"
        )
        assert len(sizes) > 12 and min(sizes) >= 170
        assert (page.errors, page.requests) == ([], [])


def test_a_swipe_over_a_chart_scrolls_the_page(browser, faulty_campaign):
    with open_page(browser, 390, 800, has_touch=True, is_mobile=True) as page:
        open_report(page, faulty_campaign[1].report("report.html"))
        (chart := page.get_by_label("Progress")).scroll_into_view_if_needed()
        box, start = chart.bounding_box(), page.evaluate("scrollY")
        session = page.context.new_cdp_session(page)
        for event, offset in [("touchStart", 200), ("touchMove", 120), ("touchMove", 40)]:
            touch = {"x": 200, "y": box["y"] + offset}
            session.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": [touch]})
        page.wait_for_function("(start) => scrollY > start + 50", arg=start)


def test_tooltips_links_and_sorting(page, faulty_campaign):
    study, monitor = faulty_campaign
    open_report(page, monitor.report("report.html"))
    chart = page.get_by_label("Leave-one-out: predicted against observed")
    assert read_tooltip(page, chart.locator("circle").last).startswith("trial 31")
    page.locator("#verdict").get_by_role("link", name="Trial 31").click()
    expect(page.locator("#trial-31")).to_be_in_viewport()
    completed = [trial for trial in study.trials if trial.values]
    for is_descending in (False, True):
        page.get_by_role("button", name="yield").click()
        numbers = page.locator("#trials td:first-child").all_text_contents()
        expected = sorted(completed, key=lambda trial: trial.value, reverse=is_descending)
        assert list(map(int, numbers)) == [trial.number for trial in expected] + [7, 19]
    assert (page.errors, page.requests) == ([], [])


def test_an_empty_report_opens(page):
    open_report(page, gpmonitor.Monitor(mlflow=False).report("report.html"))
    expect(page.locator("#verdict")).to_be_visible()
    assert (page.errors, page.requests) == ([], [])


def test_names_are_displayed_as_text(page):
    def objective(trial):
        trial.suggest_categorical("kind", NAMES)
        return np.sin([3 * trial.suggest_float(name, 0, 1) for name in NAMES]).sum()

    outcome_name = NAMES[2]
    study = make_study(startup=20, study_name=NAMES[3])
    study.set_metric_names([outcome_name])
    rule = gpmonitor.Threshold("observed", above=0, name=NAMES[0])
    with gpmonitor.Monitor(mlflow=False, rules=rule) as monitor:
        study.optimize(objective, n_trials=6, callbacks=[monitor])
    assert not get_monitor_errors(monitor)
    open_report(page, monitor.report("report.html"), expand=True)
    assert page.locator("h1").inner_text() == NAMES[3] and page.title().startswith(NAMES[3])
    assert page.locator(".y-title").first.text_content() == outcome_name
    marker = page.get_by_label("Progress").locator('g[style*="--warning"] path').first
    assert outcome_name in read_tooltip(page, marker)
    assert set(page.locator(".importance dt").all_text_contents()) == {*NAMES, "kind"}
    assert {*NAMES, "kind"} <= set(page.locator("th").all_text_contents())
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate(FIND_CLIPPED_TEXT) == []

    page.goto("about:blank")
    page.set_content(monitor._repr_html_())
    assert all(page.get_by_text(name).count() for name in NAMES[:3:2])
    assert page.locator("img, script").count() == 0
    assert (page.errors, page.requests) == ([], [])


@pytest.fixture(scope="module")
def mlflow_run(tmp_path_factory):
    """The server's URI, the study and the run's link, for a campaign with two objectives."""
    directory = tmp_path_factory.mktemp("mlflow")
    create_client(store := format_sqlite_uri(directory / "mlflow.db"))
    with run_mlflow_server(directory, store) as uri:
        study, monitor = report_campaigns.run_campaign(
            "screen",
            report_campaigns.simulate_reaction,
            8,
            directions=["maximize", "minimize"],
            outcomes=["yield", "cost"],
            tracking_uri=uri,
            journal=directory / "gpmonitor.db",
        )
        assert not get_monitor_errors(monitor)
        yield uri, study, monitor._recorder.read_store(get_mlflow_state).link


@pytest.fixture(scope="module")
def mlflow_page(browser, mlflow_run):
    """One page for all tests, because MLflow's UI takes seconds to load."""
    with open_page(browser) as page:
        page.goto(mlflow_run[2])
        page.locator('[data-component-id="mlflow.assistant.chat_panel.close"]').click()
        yield page


def follow_description_link(page, mlflow_run, name):
    uri, _, link = mlflow_run
    page.goto(link.replace("/model-metrics", ""))
    page.goto(f"{uri}/" + page.get_by_role("link", name=name).get_attribute("href"))


def test_the_links_lead_to_the_charts_and_the_run_table(mlflow_page, mlflow_run):
    page, (uri, study, link) = mlflow_page, mlflow_run
    page.set_viewport_size({"width": 1600, "height": 800})
    page.goto(link)
    # A constant line has no height, so Playwright considers it hidden.
    page.locator(".js-plotly-plot .scatterlayer .trace").first.wait_for(state="attached")
    sections = page.get_by_text(re.compile(r"^[^(]+/\w+$"))
    assert sections.first.text_content().startswith("- all outcomes -/health")
    assert page.get_by_role("heading", name=VERDICT_CHART).first.is_visible()
    follow_description_link(page, mlflow_run, "Compare campaigns")
    best = max(trial.values[0] for trial in study.trials)
    page.get_by_role("gridcell", name=f"yield: {best:.6g}").wait_for()
    assert all(url.startswith(uri) for url in page.requests)


# MLflow's panels take 430 px, and its frame is at least 400 px wide.
@pytest.mark.parametrize("color_scheme", ["light", "dark"])
@pytest.mark.parametrize(("width", "is_narrow"), [(840, True), (1400, False)])
def test_the_report_works_in_the_artifact_view(
    mlflow_page, mlflow_run, width, is_narrow, color_scheme
):
    page, errors = mlflow_page, []

    def record_error(message):
        is_from_mlflow = message.location["url"].startswith(mlflow_run[0])
        if message.type == "error" and not is_from_mlflow:
            errors.append(message.text)

    def record_request(request):
        if request.frame != page.main_frame and not request.url.startswith("blob:"):
            errors.append(request.url)

    page.on("console", record_error)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", record_request)
    page.set_viewport_size({"width": width, "height": 900})
    page.emulate_media(color_scheme=color_scheme)
    follow_description_link(page, mlflow_run, "Read the report")
    page.frame_locator("iframe").locator("footer").wait_for()
    report = page.locator("iframe").element_handle().content_frame()
    assert "8 trials" in report.locator("header").inner_text()
    assert (report.evaluate("innerWidth") < 420) == is_narrow
    check_layout(report, color_scheme)
    report.locator("nav").get_by_role("link", name="cost").click()
    expect(report.locator("#outcome-2 h2")).to_be_in_viewport()
    assert errors == []
