"""The ranking, advice and rendering of `compare`."""

import math

import numpy as np
import optuna
import pytest
import torch
from botorch.models import SingleTaskGP
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import gpmonitor
from gpmonitor.adapter import ModelAdapter, NoGaussianProcessError
from gpmonitor.comparison.candidates import LOG, ModelConfig, Transform, get_candidate_transforms
from gpmonitor.comparison.ranking import Difference, Ranking
from gpmonitor.evaluation import cross_validation
from gpmonitor.gp.map_fitting import Kernel, MapFitter
from gpmonitor.kernels import Stationary
from gpmonitor.transforms import OutcomeMap
from gpmonitor_adapters.gpytorch import GPyTorchAdapter
from tests.helpers import model_zoo
from tests.helpers.comparison import fit_model, get_toolkit, make_ax_client, make_study, sample_data
from tests.helpers.hosts import get_process_state
from tests.helpers.reference_metrics import diagnose_only_outcome

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def four_folds(monkeypatch):
    monkeypatch.setattr(cross_validation, "FOLDS", 4)


def fit_single_task_gp(x, *columns, variance=None):
    y = torch.tensor(np.column_stack(columns))
    return fit_model(SingleTaskGP(torch.tensor(x), y, variance and torch.full_like(y, variance)))


def test_each_outcome_gets_its_own_ranking_and_advice():
    x, y = sample_data(40)
    model, names = (
        fit_single_task_gp(x, np.exp(4 * y), y, np.ones(40)),
        ["<b>rate", "purity", "flat"],
    )
    state = get_process_state()
    comparison = gpmonitor.compare(model, outcome_names=names)
    assert get_process_state() == state
    assert list(comparison.table) == ["outcome", "model", "nlpd", "gain", "gain_se"]
    assert "of log(y)" in comparison.advice["<b>rate"]
    assert comparison.advice["<b>rate"].endswith(comparison.lines["<b>rate"])
    assert comparison.advice["purity"] == comparison.advice["flat"] == ""
    assert comparison.unavailable == {"flat": "the outcome is constant"}
    diagnosis = gpmonitor.diagnose(model, outcome_names=names, refit=True)
    for name, rows in comparison.table.groupby("outcome"):
        (current,) = rows[rows["model"] == "current"].itertuples()
        assert current.nlpd == pytest.approx(diagnosis.outcomes[name].metrics["cv_nlpd"])
        assert (current.nlpd - rows["nlpd"]).tolist() == pytest.approx(rows["gain"].tolist())
        assert rows["gain"].is_monotonic_decreasing
        assert rows["model"].is_unique
    text, page = str(comparison), comparison._repr_html_()
    assert comparison.lines["<b>rate"] in text
    for rendered in (text, page):
        assert "purity: keep the model" in rendered
        assert "flat was not compared: the outcome is constant" in rendered
    assert "<b>" not in page


def test_candidate_nlpd_matches_botorch_refit_of_generated_code():
    x, y = sample_data(30)
    comparison = gpmonitor.compare(fit_single_task_gp(x, np.exp(4 * y)))
    names = {"train_X": torch.tensor(x), "train_Y": torch.tensor(np.exp(4 * y))[:, None]}
    exec(comparison.lines["objective"], names)
    (row,) = [
        r
        for r in comparison.table.itertuples()
        if f"use {r.model}." in comparison.advice["objective"]
    ]
    assert diagnose_only_outcome(names["model"], refit=True).metrics["cv_nlpd"] == pytest.approx(
        row.nlpd, abs=0.01
    )


def test_stated_noise_is_dropped_when_wrong_and_kept_when_right():
    x, y = sample_data(30, noise=0.2)
    wrong, right = (
        gpmonitor.compare(fit_single_task_gp(x, y, variance=v)) for v in (0.02**2, 0.2**2)
    )
    assert "fitted noise" in wrong.advice["objective"]
    assert right.advice == {"objective": ""}


@pytest.mark.parametrize(
    ("transform_values", "named"),
    [(lambda y: -np.exp(4 * y), "-log(-y)"), (lambda y: np.sinh(6 * y), "sign(y)")],
)
def test_negative_results_and_zeros_have_transforms_of_their_own(transform_values, named):
    x, y = sample_data(40)
    assert (
        named
        in gpmonitor.compare(fit_single_task_gp(x, transform_values(y - y[0]))).advice["objective"]
    )


@pytest.mark.parametrize(
    ("make_host", "host_variable"), [(make_study, "study"), (make_ax_client, "client")]
)
def test_host_gets_advice_and_is_not_modified(make_host, host_variable):
    x, y = sample_data(30, categorical=True)
    host = make_host(x, {"cost": np.exp(3 * y)}, categorical=[2])
    state = get_process_state()
    comparison = gpmonitor.compare(host)
    assert "log(y)" in comparison.advice["cost"]
    assert host_variable in comparison.lines["cost"]
    assert get_process_state() == state
    assert diagnose_only_outcome(host).source == "shadow"
    with pytest.raises(TypeError, match="only for raw models"):
        gpmonitor.compare(host, minimize=True)


def test_optuna_kernel_advice_has_no_code():
    x, y = sample_data(40, noise=0)
    comparison = gpmonitor.compare(make_study(x, {"cost": y}))
    assert "RBF" in comparison.advice["cost"]
    assert "Optuna cannot change GPSampler's kernel" in comparison.advice["cost"]
    assert comparison.lines == {"cost": ""}


def test_an_infinite_result_is_left_out_for_every_model():
    x, y = sample_data(30)
    study = make_study(x, {"cost": np.where(y == y.max(), math.inf, np.exp(4 * y))})
    assert "of 29 held-out results" in gpmonitor.compare(study).advice["cost"]


def test_adapter_without_toolkit_gives_advice_without_code(monkeypatch):
    monkeypatch.setattr(GPyTorchAdapter, "toolkit", ModelAdapter.toolkit)
    x, y = sample_data(30)
    assert (
        "has no lines"
        in gpmonitor.compare(fit_single_task_gp(x, np.exp(4 * y))).advice["objective"]
    )


def test_unsupported_input_raises_with_cause():
    x, y = sample_data(1001)
    for host, cause in [
        (SingleTaskGP(torch.tensor(x), torch.tensor(y)[:, None]), "limit is 1,000"),
        (make_study(x, {"cost": y}), "limit is 1,000"),
        (make_study(x[:0], {"cost": y}), "needs 8 complete trials and has 0"),
        (fit_single_task_gp(x[[0, 1, 2] * 4], y[:12]), "8 different settings and has 3"),
        (model_zoo.build_zoo_case("SingleTaskVariationalGP").model, "only exact GPs"),
    ]:
        with pytest.raises(ValueError, match=cause):
            gpmonitor.compare(host)
    with pytest.raises(NoGaussianProcessError):
        gpmonitor.compare(optuna.create_study())
    with pytest.raises(TypeError, match="Did you mean 'bounds'"):
        gpmonitor.compare(object(), bound=None)


@given(st.integers(0, 999), st.sampled_from([math.inf, 2.5, 1.5]), st.booleans(), st.booleans())
def test_nll_and_gradient_match_scipy(seed, smoothness, is_shared, is_stated):
    rng = np.random.default_rng(seed)
    x, y = np.c_[rng.random((9, 2)), rng.integers(0, 3, 9)], rng.normal(size=9)
    stated, theta = rng.random(9) * is_stated, rng.uniform(0.2, 2, 4 if is_shared else 6)
    fitter = MapFitter(x, y, Kernel(smoothness, is_shared), stated if is_stated else None, (2,))
    loss, gradient = fitter.compute_nll_and_gradient(theta)
    mean, k = Stationary(theta[:-3] * np.ones(3), smoothness, *theta[[-3, -1]], (2,)).at(x)
    distribution = stats.multivariate_normal(mean, k + np.diag(stated + theta[-2]))
    assert -loss - 4.5 * math.log(2 * math.pi) == pytest.approx(distribution.logpdf(y))
    numeric = optimize.approx_fprime(theta, lambda t: fitter.compute_nll_and_gradient(t)[0], 1e-7)
    assert gradient == pytest.approx(numeric, abs=1e-3)


@given(st.lists(st.integers(-999, 999), min_size=2).filter(any), st.integers(-9, 9))
def test_transform_is_increasing_and_matches_its_code(integers, exponent):
    values = np.array(integers) * 10.0**exponent
    for transform in get_candidate_transforms(values):
        slope = transform.to_model.slope(values)
        assert (np.isfinite(slope) & (slope > 0)).all()
        by_code = [eval(transform.code.format(m="math", y="y")) for y in values]
        assert transform.to_model.forward(values) == pytest.approx(by_code)
        divisors = [eval(transform.variance_divisor.format(y="y")) for y in values]
        assert slope**2 * divisors == pytest.approx(1)


def test_sqrt_code_accepts_values_of_opposite_sign():
    for sign in (1, -1):
        code = get_candidate_transforms(sign * np.ones(2))[2].code
        assert eval(code.format(m="math", y=-4 * sign)) == -2 * sign


def test_a_root_is_not_offered_where_noise_may_cross_zero():
    clear, near = (get_candidate_transforms(np.linspace(low, 5, 30))[2].name for low in (2, 0.1))
    assert (clear, near) == ("sqrt(y)", "sign(y) log(1 + |y|/10)")


def test_a_modest_gain_counts_only_if_the_marginal_likelihood_agrees():
    x, y = sample_data(30)
    toolkit = get_toolkit(fit_single_task_gp(x, np.exp(4 * y)))
    good, bad = (
        ModelConfig(Kernel(2.5), LOG, "fitted"),
        ModelConfig(Kernel(2.5), Transform("y^2", OutcomeMap().then("power", 2)), "fitted"),
    )
    for gain, expected in [(0.04, []), (0.2, [good]), (1.0, [good, bad])]:
        gains = dict.fromkeys([good, bad], Difference(np.full(30, gain), np.arange(30)))
        assert Ranking(toolkit, 0.0, gains).get_significant() == expected


def test_replicates_do_not_reduce_standard_error():
    values = np.random.default_rng(0).normal(0.9, 1, 12)
    single = Difference(values, np.arange(12))
    repeated = Difference(np.tile(values, 50), np.tile(np.arange(12), 50))
    assert single.se == pytest.approx(stats.sem(values)) == repeated.se
    assert repeated.lower_bound == pytest.approx(single.lower_bound)


def test_single_outlier_neither_hides_nor_creates_a_gain():
    baseline_gains = np.random.default_rng(0).normal(0, 0.3, 30)
    assert Difference(np.r_[baseline_gains + 0.6, 1000], np.arange(31)).lower_bound > 15
    assert not Difference(np.r_[baseline_gains, 1000], np.arange(31)).lower_bound
    assert not Difference(np.r_[baseline_gains + 0.6, -1000], np.arange(31)).lower_bound


def test_a_gain_within_its_uncertainty_is_not_advised():
    scatter = stats.zscore(np.random.default_rng(0).normal(size=30), ddof=1) * math.sqrt(30)
    uncertain, clear = (Difference(0.58 + se * scatter, np.arange(30)) for se in (0.4, 0.2))
    assert uncertain.se == pytest.approx(0.4)
    assert uncertain.lower_bound == 0
    assert clear.lower_bound == pytest.approx(30 * 0.38)


def test_no_logarithm_is_offered_where_stated_noise_reaches_zero():
    values = np.geomspace(0.1, 90, 20)
    assert LOG in get_candidate_transforms(values, np.full(20, 0.01**2))
    assert not any(t.domain_sign for t in get_candidate_transforms(values, np.full(20, 0.1**2)))


@pytest.mark.parametrize("sign", [1, -1])
def test_generated_transforms_are_increasing_for_every_later_result(sign):
    x, y = sample_data(10)
    values = sign * np.exp(4 * y)
    toolkit = get_toolkit(SingleTaskGP(torch.tensor(x), torch.tensor(values)[:, None]))
    magnitudes = np.geomspace(1e-9, 1e9, 200)
    later_results = np.r_[-magnitudes[::-1], 0, magnitudes]
    for transform in toolkit.transforms():
        function = eval(f"lambda value: {toolkit.format_scalar_transform(transform)}")
        assert list(map(function, values)) == pytest.approx(transform.to_model.forward(values))
        assert (np.diff(list(map(function, later_results))) > 0).all()
