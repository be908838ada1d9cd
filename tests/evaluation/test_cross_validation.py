"""`diagnose(refit=True)` against models that are built and fitted from scratch for each fold."""

import pickle
from functools import partial

import gpytorch
import numpy as np
import optuna
import pytest
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import ModelListGP, SingleTaskGP
from botorch.models.transforms import Normalize
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import r2_score

import gpmonitor
from gpmonitor.adapter import ModelAdapter, create_adapter
from gpmonitor.campaign import Parameter
from gpmonitor.evaluation import cross_validation
from gpmonitor.gp.posteriors import create_posterior
from gpmonitor.labels import Labels
from gpmonitor.metrics.registry import get_family_names
from gpmonitor_adapters.gpytorch import GPyTorchAdapter
from tests.helpers import model_zoo
from tests.helpers.comparison import fit_model, make_ax_client, make_study
from tests.helpers.hosts import get_process_state
from tests.helpers.reference_metrics import (
    diagnose_only_outcome,
    perturb_hyperparameters,
    sample_data,
    to_numpy,
)

pytestmark = pytest.mark.filterwarnings("ignore")


def split_inputs(x):
    return cross_validation.split_folds(
        [Parameter(str(i)) for i in range(x.shape[1])], np.asarray(x)
    )


@pytest.fixture
def three_folds(monkeypatch):
    monkeypatch.setattr(cross_validation, "FOLDS", 3)


def make_custom_priors_options():
    prior = gpytorch.priors.GammaPrior(20.0, 20.0)
    kernel = gpytorch.kernels.MaternKernel(1.5, ard_num_dims=3, lengthscale_prior=prior)
    scaled = gpytorch.kernels.ScaleKernel(kernel)
    scaled.outputscale = 3.0
    scaled.raw_outputscale.requires_grad_(False)
    return {"covar_module": scaled}


@pytest.mark.parametrize("variant", ["default", "stated noise", "log", "own priors", "two outputs"])
def test_cv_metrics_match_manual_botorch_refits(variant, three_folds):
    x, y = sample_data(15, outputs=2 if variant == "two outputs" else 1)
    stated = torch.linspace(0.5, 3, 15).to(y)[:, None] if variant == "stated noise" else None
    options = {
        "log": lambda: {"outcome_transform": model_zoo.make_log_transform()},
        "own priors": make_custom_priors_options,
    }

    def build(rows):
        variances = None if stated is None else stated[rows]
        extra = options.get(variant, dict)()
        return fit_model(
            SingleTaskGP(x[rows], y[rows], variances, input_transform=Normalize(3), **extra)
        )

    means, densities = np.empty(15), np.empty(15)
    for rows in split_inputs(x):
        model, observed = build(np.delete(np.arange(15), rows)), to_numpy(y[rows, -1])
        noise = True if stated is None else stated[rows] / model.outcome_transform.stdvs**2
        distribution = model.posterior(x[rows], observation_noise=noise)
        if variant == "log":
            normal = distribution._posterior
            distribution = stats.lognorm(
                to_numpy(normal.variance[:, 0]) ** 0.5, scale=np.exp(to_numpy(normal.mean[:, 0]))
            )
        else:
            distribution = stats.norm(
                to_numpy(distribution.mean[:, -1]), to_numpy(distribution.variance[:, -1]) ** 0.5
            )
        means[rows], densities[rows] = distribution.median(), distribution.logpdf(observed)
    *_, last = gpmonitor.diagnose(build(np.arange(15)), refit=True).outcomes.values()
    assert last.metrics["cv_nlpd"] == pytest.approx(-densities.mean(), abs=5e-3)
    assert last.metrics["cv_r2"] == pytest.approx(r2_score(y[:, -1], means), abs=1e-3)
    assert set(get_family_names("cv")) <= last.metrics.keys()


NON_REFITTABLE_KEYWORDS = ("Saas", "Variational", "Approximate", "Pairwise")
REFITTABLE_MODELS = [
    name
    for name in model_zoo.ZOO
    if "MapSaas" in name or not any(word in name for word in NON_REFITTABLE_KEYWORDS)
]


@pytest.mark.parametrize("name", REFITTABLE_MODELS)
def test_refit_ignores_fitted_state_and_does_not_modify_model(name, monkeypatch):
    """Other hyperparameters and other held-out rows must give the very same model."""
    short_fit = partial(fit_gpytorch_mll, optimizer_kwargs={"options": {"maxiter": 3}})
    # After so few iterations, the result still depends on the initial hyperparameters.
    monkeypatch.setattr("gpmonitor_adapters.gpytorch.refit.fit_gpytorch_mll", short_fit)
    predictions = []
    for n in (12, 16):
        case = model_zoo.build_zoo_case(name, n)
        model = perturb_hyperparameters(case.model, seed=n)
        before = pickle.dumps([to_numpy(t) for t in model.state_dict().values()])
        modes, state = [m.training for m in model.modules()], get_process_state()
        adapter, labels = create_adapter(model), Labels()
        gp = adapter.refit(labels, adapter.read(labels)[0].data.outcome.name, np.arange(10))[0]
        predicted = (
            create_posterior(gp, {})
            .predict(to_numpy(case.x[20:]))
            .score_observations(to_numpy(case.y[20:, 0]))
        )
        predictions.append([predicted.mean, predicted.sd])
        assert gp.data.values == pytest.approx(to_numpy(case.y[:10, 0]))
        assert not gp.signs["unfitted"]
        assert before == pickle.dumps([to_numpy(t) for t in model.state_dict().values()])
        assert (modes, state) == ([m.training for m in model.modules()], get_process_state())
        assert all(p.grad is None for p in model.parameters())
    np.testing.assert_allclose(*predictions, rtol=1e-3)


@pytest.mark.parametrize("name", [name for name in model_zoo.ZOO if name not in REFITTABLE_MODELS])
def test_non_refittable_model_has_unavailable_reason(name):
    case = model_zoo.build_zoo_case(name)
    for outcome in gpmonitor.diagnose(case.model, refit=True, **case.options).outcomes.values():
        reasons = {r for key, r in outcome.unavailable.items() if key.startswith("cv_")}
        (reason,) = reasons
        assert type(case.model).__name__ in reason
        assert not any(key.startswith("cv_") for key in outcome.metrics)


def test_state_that_cannot_be_reset_has_unavailable_reason():
    x, y = sample_data(10)
    nested, unknown_parameter = (
        model_zoo.PlainExactGP(x, y[:, 0], model_zoo.make_ard_kernel()) for _ in range(2)
    )
    nested.helper = model_zoo.PlainExactGP(x, y[:, 0], model_zoo.make_ard_kernel())
    unknown_parameter.trend.slope = torch.nn.Parameter(torch.ones(1))
    assert "holds another GP" in diagnose_only_outcome(nested, refit=True).unavailable["cv_r2"]
    assert (
        "ConstantMean.slope is not known"
        in diagnose_only_outcome(unknown_parameter, refit=True).unavailable["cv_r2"]
    )


def test_adapter_without_refit_has_unavailable_reason(monkeypatch):
    monkeypatch.setattr(GPyTorchAdapter, "refit", ModelAdapter.refit)
    assert (
        "cannot refit"
        in diagnose_only_outcome(
            model_zoo.build_zoo_case("SingleTaskGP").model, refit=True
        ).unavailable["cv_r2"]
    )


def test_a_plain_model_in_its_own_units_is_refitted_even_without_gradients(three_folds):
    x, y = sample_data(24)
    with torch.no_grad():
        outcome = diagnose_only_outcome(
            model_zoo.PlainExactGP(x * 100, y[:, 0] * 100, model_zoo.make_ard_kernel()), refit=True
        )
    assert outcome.metrics["cv_r2"] > 0.7


def test_each_model_of_a_list_has_its_own_rows_and_its_own_reason(three_folds):
    x, y = sample_data(15)
    parts = [SingleTaskGP(x[:n], y[:n], input_transform=Normalize(3)) for n in (4, 15)]
    small_outcome, large_outcome = gpmonitor.diagnose(
        ModelListGP(*parts), refit=True
    ).outcomes.values()
    assert "5 different settings and has 4" in small_outcome.unavailable["cv_r2"]
    assert (
        large_outcome.metrics["cv_r2"]
        == diagnose_only_outcome(parts[1], refit=True).metrics["cv_r2"]
    )


@given(st.lists(st.integers(0, 400), min_size=1, max_size=300))
def test_folds_are_balanced_and_keep_replicates_together(levels):
    levels = np.array(levels)
    folds = split_inputs((levels / 400 + 1e-9 * np.arange(len(levels)) / 300)[:, None])
    assert sorted(np.concatenate(folds)) == list(range(len(levels)))
    sizes = [len(set(levels[rows])) for rows in folds]
    assert sum(sizes) == len(set(levels))
    assert 0 < min(sizes) >= max(sizes) - 1


def test_replicated_noise_is_not_trusted(three_folds):
    """Each setting's result is random, so only its replicate can predict it."""
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.random((15, 2))).repeat(2, 1)
    y = torch.tensor(np.tile(rng.normal(size=15), 2) + rng.normal(0, 0.02, 30))[:, None]
    model = fit_model(SingleTaskGP(x, y))
    outcome = diagnose_only_outcome(model, refit=True)
    assert outcome.metrics["cv_r2"] < 0.2 < 0.7 < outcome.metrics["loo_r2"]
    assert outcome.metrics["grouped_r2"] < 0.2
    assert outcome.verdict in ("caution", "distrust")


def test_a_good_model_is_still_trusted(three_folds):
    x, y = sample_data(40)
    outcome = diagnose_only_outcome(
        fit_model(SingleTaskGP(x, y, input_transform=Normalize(3))), refit=True
    )
    assert outcome.verdict == "trust"
    assert outcome.metrics["cv_r2"] > 0.5


@pytest.mark.parametrize("make_host", [make_study, make_ax_client])
def test_host_cv_nlpd_matches_holdout_nlpd_of_new_hosts(make_host, three_folds):
    rng = np.random.default_rng(1)
    x = rng.random((12, 2))[[*range(12), 0, 1]]
    y = np.sin(4 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.1, 14)
    total = 0.0
    for rows in split_inputs(x):
        rest = make_host(np.delete(x, rows, 0), {"cost": np.delete(y, rows)})
        test = ({"x0": x[rows, 0], "x1": x[rows, 1]}, y[rows])
        total += diagnose_only_outcome(rest, test=test).metrics["test_nlpd"] * len(rows)
    host, state = make_host(x, {"cost": y}), get_process_state()
    assert diagnose_only_outcome(host, refit=True).metrics["cv_nlpd"] == pytest.approx(
        total / 14, abs=1e-3
    )
    assert get_process_state() == state


def test_cv_nlpd_is_finite_with_irregular_trials(three_folds):
    """An infinite result, a failure, and a trial that alone lacks a parameter."""
    x = np.random.default_rng(0).random((14, 2))
    study = make_study(x, {"cost": np.r_[x[:13, 0], np.inf]})
    unit = optuna.distributions.FloatDistribution(0, 1)
    partial_params = {"params": {"x0": 0.5}, "distributions": {"x0": unit}}
    study.add_trial(optuna.trial.create_trial(value=0.5, **partial_params))
    study.add_trial(optuna.trial.create_trial(state=optuna.trial.TrialState.FAIL, **partial_params))
    assert np.isfinite(diagnose_only_outcome(study, refit=True).metrics["cv_nlpd"])


def test_insufficient_or_excessive_data_has_unavailable_reason(monkeypatch):
    x = np.random.default_rng(0).random((8, 2))
    for rows, values, reason in [(1, x[:, 0], "2 results"), (8, np.ones(8), "constant")]:
        study = make_study(x[:rows], {"cost": values[:rows]})
        assert reason in diagnose_only_outcome(study, refit=True).unavailable["cv_r2"]
    monkeypatch.setattr(cross_validation, "MAX_OBSERVATIONS", 7)
    assert (
        "limit"
        in diagnose_only_outcome(make_study(x, {"cost": x[:, 0]}), refit=True).unavailable["cv_r2"]
    )
