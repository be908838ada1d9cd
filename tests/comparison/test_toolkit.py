"""The printed lines, run in the real library, give the model that `compare` scored."""

import math

import gpytorch
import numpy as np
import pytest
import torch
from ax.api.client import Client
from botorch.acquisition import qLogNoisyExpectedImprovement
from botorch.models import MixedSingleTaskGP, SingleTaskGP
from botorch.optim import optimize_acqf

from gpmonitor.adapter import create_adapter
from gpmonitor.comparison.candidates import (
    IDENTITY,
    LOG,
    ModelConfig,
    Transform,
    get_candidate_transforms,
)
from gpmonitor.comparison.toolkit import CannotChangeError
from gpmonitor.gp.map_fitting import SMOOTHNESSES, Kernel
from gpmonitor.gp.posteriors import create_posterior
from gpmonitor.labels import Labels
from gpmonitor.metrics.metric_set import MetricSet
from tests.helpers import model_zoo
from tests.helpers.comparison import (
    SOLVENTS,
    get_toolkit,
    make_ax_client,
    make_parameterizations,
    make_study,
    sample_data,
)

pytestmark = pytest.mark.filterwarnings("ignore")

RBF, SMOOTH, ROUGH, SHARED = Kernel(math.inf), Kernel(2.5), Kernel(1.5), Kernel(1.5, True)
SIGNS = {
    "positive": lambda y: 1 + np.exp(y),
    "negative": lambda y: -1 - np.exp(y),
    "both": lambda y: y - y[0],
}


def assert_same_predictions(toolkit, choice, built, tolerance=0.02):
    """By each result's leave-one-out z, which does not depend on where a transform is applied."""
    scored = toolkit.fit_candidate(toolkit.gp, choice)
    assert SMOOTHNESSES[choice.kernel.smoothness] in built.description["kernel"]
    assert (built.stated_noise is None) == (choice.noise != "stated")
    expected, actual = (
        create_posterior(gp, {}).compute_metrics(MetricSet()).z for gp in (scored, built)
    )
    np.testing.assert_allclose(actual, expected, atol=tolerance)


def run_generated_code(toolkit, choice, **names):
    exec(toolkit.lines(choice), names)
    return names


def make_tensors(x, y):
    y = torch.tensor(y)[:, None]
    return {"train_X": torch.tensor(x), "train_Y": y, "train_Yvar": 0.002 + 0.002 * y**2}


@pytest.mark.parametrize(
    ("kernel", "signs", "transform", "noise", "bounds"),
    [
        (RBF, "positive", 1, "stated", None),
        (SMOOTH, "positive", 2, "stated", {"a": (-5, 70), "b": (0, 50)}),
        (SHARED, "negative", 1, "stated", None),
        (ROUGH, "negative", 2, "fitted", None),
        (Kernel(math.inf, True), "both", 1, "stated", None),
        (SMOOTH, "both", 0, "fitted", None),
    ],
)
def test_botorch_code_builds_scored_model(kernel, signs, transform, noise, bounds):
    x, y = sample_data(20)
    data = make_tensors(50 * x, SIGNS[signs](y))
    toolkit = get_toolkit(SingleTaskGP(**data), bounds=bounds, outcome_names=["it's\nodd"])
    choice = ModelConfig(kernel, get_candidate_transforms(SIGNS[signs](y))[transform], noise)
    model = run_generated_code(toolkit, choice, **data)["model"]
    assert_same_predictions(toolkit, choice, get_toolkit(model).gp)
    if choice.transform == LOG:
        acquisition = qLogNoisyExpectedImprovement(model, data["train_X"])
        limits = torch.tensor([[0.0, 0], [50, 50]]).double()
        assert optimize_acqf(acquisition, limits, 1, 1, 8)[1].isfinite()


def test_botorch_with_a_category():
    x, y = sample_data(20, categorical=True)
    data = make_tensors(x[:, ::-1].copy(), y)
    toolkit = get_toolkit(MixedSingleTaskGP(data["train_X"], data["train_Y"], [0]))
    choice = ModelConfig(ROUGH, IDENTITY, "fitted")
    assert_same_predictions(
        toolkit, choice, get_toolkit(run_generated_code(toolkit, choice, **data)["model"]).gp
    )
    with pytest.raises(CannotChangeError, match="0, 1, 2"):
        get_toolkit(MixedSingleTaskGP(data["train_X"] / 2, data["train_Y"], [0])).lines(choice)


@pytest.mark.parametrize(
    "choice", [ModelConfig(ROUGH, LOG, "stated"), ModelConfig(SHARED, IDENTITY, "fitted")]
)
def test_gpytorch_code_builds_scored_model(choice):
    x, y = sample_data(20)
    data = {name: t.squeeze(1) for name, t in make_tensors(50 * x, np.exp(y)).items()}
    noise = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(data["train_Yvar"])
    plain = model_zoo.PlainExactGP(
        data["train_X"], data["train_Y"], gpytorch.kernels.RBFKernel(), noise
    )
    toolkit = get_toolkit(plain)
    assert "botorch" not in toolkit.lines(choice)
    model = run_generated_code(toolkit, choice, **data)["model"]
    built = create_adapter(model).refit(Labels(), "objective", np.arange(20))[0]
    expected = toolkit.fit_candidate(toolkit.gp, choice)
    actual, refitted = (
        create_posterior(gp, {}).compute_metrics(MetricSet()).z for gp in (expected, built)
    )
    np.testing.assert_allclose(refitted, actual, atol=0.02)


@pytest.mark.parametrize(
    ("signs", "transform", "deterministic"),
    [("positive", 1, False), ("negative", 2, True), ("both", 1, False), ("both", 0, True)],
)
def test_optuna_code_builds_scored_model(signs, transform, deterministic):
    x, y = sample_data(20, categorical=True)
    values = {"time": y, "cost": SIGNS[signs](y)}
    study = make_study(x, values, categorical=[2], deterministic_objective=deterministic)
    toolkit = get_toolkit(study, 1)
    choice = ModelConfig(SMOOTH, get_candidate_transforms(values["cost"])[transform], "fitted")
    changed = run_generated_code(toolkit, choice, study=study)["study"]
    assert_same_predictions(toolkit, choice, get_toolkit(changed, 1).gp)
    assert changed.metric_names == ["time", "cost"]
    assert [t.values[0] for t in changed.trials] == y.tolist()
    assert [t.values[1] for t in study.trials] == values["cost"].tolist()


@pytest.mark.parametrize(
    ("choice", "sem"),
    [
        (ModelConfig(SHARED, IDENTITY, "fitted"), None),
        (ModelConfig(RBF, LOG, "fitted"), None),
        (ModelConfig(RBF, Transform("unclipped y"), "fitted"), None),
        (ModelConfig(SMOOTH, IDENTITY, "fitted"), 0.001),
        (ModelConfig(ROUGH, IDENTITY, "stated"), 0.005),
    ],
)
def test_ax_code_builds_scored_model(choice, sem):
    x, y = sample_data(20, categorical=True)
    client = make_ax_client(x, {"cost": np.exp(2 * y)}, categorical=[2], sem=sem)
    toolkit = get_toolkit(client)
    assert toolkit.gp.data.values.max() > toolkit.gp.to_model.inverse(toolkit.gp.y).max() + 0.1
    assert choice.transform in toolkit.transforms()
    run_generated_code(toolkit, choice, client=client)
    client.save_to_json_file("client.json")
    assert_same_predictions(
        toolkit, choice, get_toolkit(Client.load_from_json_file("client.json")).gp
    )


def test_ax_changes_compose_across_metrics_and_can_be_reverted():
    x, y = sample_data(16)
    values = {"cost": np.exp(y), "heat": 5 * y + x[:, 0]}
    client = make_ax_client(x, values, objective="-cost", constraints=["heat <= 1"])
    client.configure_generation_strategy()
    toolkits = [get_toolkit(client, k) for k in (0, 1)]
    (own,) = toolkits[1].transforms()
    choices = [ModelConfig(SMOOTH, LOG, "fitted"), ModelConfig(ROUGH, own, "fitted")]
    for toolkit, choice in zip(toolkits, choices, strict=True):
        run_generated_code(toolkit, choice, client=client)
    assert client.get_next_trials(1)
    adapter = create_adapter(client)
    for toolkit, choice, built in zip(
        toolkits, choices, adapter.fitted(adapter.campaign()), strict=True
    ):
        assert_same_predictions(toolkit, choice, built)
    toolkit, back = get_toolkit(client), ModelConfig(RBF, IDENTITY, "fitted")
    assert not toolkit.current().count_changes(choices[0])
    run_generated_code(toolkit, back, client=client)
    assert_same_predictions(toolkit, back, get_toolkit(client).gp)
    with pytest.raises(CannotChangeError, match="Ax cannot"):
        toolkit.lines(ModelConfig(RBF, get_candidate_transforms(np.ones(1))[2], "fitted"))


def test_ax_does_not_transform_a_term_of_its_objective():
    x, y = sample_data(10)
    client = make_ax_client(x, {"cost": np.exp(y), "heat": x[:, 0]}, objective="2 * cost + heat")
    with pytest.raises(CannotChangeError, match="weighted sum"):
        get_toolkit(client).lines(ModelConfig(RBF, LOG, "fitted"))


def test_the_service_client_of_ax_with_a_category():
    from ax.service.ax_client import AxClient, ObjectiveProperties

    x, y = sample_data(16, categorical=True)
    client = AxClient(verbose_logging=False)
    ranges = [{"name": name, "type": "range", "bounds": [0.0, 1.0]} for name in ("x0", "x1")]
    solvent = {"name": "x2", "type": "choice", "values": list(SOLVENTS), "is_ordered": False}
    client.create_experiment([*ranges, solvent], objectives={"cost": ObjectiveProperties(True)})
    for params, value in zip(make_parameterizations(x, [2]), np.exp(y).tolist(), strict=True):
        client.complete_trial(client.attach_trial(params)[1], {"cost": (value, None)})
    toolkit, choice = get_toolkit(client), ModelConfig(ROUGH, LOG, "fitted")
    run_generated_code(toolkit, choice, client=client)
    assert_same_predictions(toolkit, choice, get_toolkit(client).gp)


@pytest.mark.parametrize("bounds", [None, {"rate": (1e-3, 1), "heat": (0, 50)}])
def test_botorch_lines_take_the_data_passed_as_train(bounds):
    x, y = sample_data(20)
    data = make_tensors(np.c_[10 ** (3 * x[:, 0] - 3), 50 * x[:, 1]], 100 + 10 * y)
    scaled = SingleTaskGP(torch.tensor(x), torch.tensor(y)[:, None])
    adapter = create_adapter(scaled, train=(data["train_X"], data["train_Y"]))
    toolkit = adapter.toolkit(adapter.read(Labels(bounds=bounds))[0])
    assert [parameter.log for parameter in toolkit.gp.data.parameters] == [True, False]
    choice = ModelConfig(ROUGH, IDENTITY, "fitted")
    assert_same_predictions(
        toolkit, choice, get_toolkit(run_generated_code(toolkit, choice, **data)["model"]).gp
    )
