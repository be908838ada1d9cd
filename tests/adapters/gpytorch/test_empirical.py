"""BoTorch's models whose prior is made from past_curves curves, and its top-choice model."""

import gpytorch
import pytest
import torch

import gpmonitor
from tests.helpers import model_zoo, oracle
from tests.helpers.reference_metrics import assert_metrics

models = pytest.importorskip("botorch.models.empirical_gps", reason="needs BoTorch 0.19")
em = pytest.importorskip("botorch.models.empirical_gps.em_empirical_gp")
top_choice = pytest.importorskip("botorch.models.top_choice_gp")

TRAIN_ROW_COUNT = 14
TIMES = torch.linspace(0, 1, 30, dtype=torch.float64)[:, None]
CURVES = torch.sin(TIMES * torch.linspace(1, 6, 18).view(9, 1, 2))
X = (torch.arange(20, dtype=torch.float64)[:, None] * 0.618034) % 1
Y = torch.sin(X * torch.tensor([3, 5])) + 0.05 * torch.cos(400 * X)
WITH_TASKS = torch.cat([X, torch.arange(20)[:, None] % 2], 1)


def build_one_dimensional_gp(outputs):
    y = Y[:, :outputs]
    return (
        models.EmpiricalOneDimensionalGP(
            X[:TRAIN_ROW_COUNT], y[:TRAIN_ROW_COUNT], TIMES, CURVES[..., :outputs]
        ),
        X,
        y,
    )


def build_multitask_gp(**options):
    past_curves = [TIMES] * 2, CURVES.unbind(-1)
    model = models.MultiTaskEmpiricalOneDimensionalGP(
        WITH_TASKS[:TRAIN_ROW_COUNT], Y[:TRAIN_ROW_COUNT, :1], 1, *past_curves, **options
    )
    return model, WITH_TASKS, Y[:, :1]


def build_em_gp():
    model = em.EMEmpiricalGaussianProcess(
        X[:TRAIN_ROW_COUNT],
        Y[:TRAIN_ROW_COUNT, :1],
        datasets=[em.ExperimentDataset(TIMES, curve[:, :1]) for curve in CURVES],
        mean_module=gpytorch.means.ConstantMean().double(),
        covar_module=gpytorch.kernels.RBFKernel().double(),
    )
    return model.double(), X, Y[:, :1]


@pytest.mark.parametrize(
    "build_model",
    [
        lambda: build_one_dimensional_gp(1),
        lambda: build_one_dimensional_gp(2),
        build_multitask_gp,
        lambda: build_multitask_gp(train_Yvar=0.01 + 0.1 * WITH_TASKS[:TRAIN_ROW_COUNT, 1:]),
        build_em_gp,
    ],
    ids=["one output", "two outputs", "tasks", "tasks with their own noise", "EM"],
)
def test_an_empirical_gp_is_scored_as_it_predicts(build_model):
    model, x, y = build_model()
    outcomes = gpmonitor.diagnose(
        model, test=(x[TRAIN_ROW_COUNT:], y[TRAIN_ROW_COUNT:])
    ).outcomes.values()
    for outcome, expected in zip(
        outcomes,
        oracle.compute_expected_metrics(model_zoo.Case(model, x, y), TRAIN_ROW_COUNT),
        strict=True,
    ):
        assert_metrics(outcome.metrics, expected, 1e-6)


def test_interleaved_outputs_are_never_scored_as_one():
    model = models.MultiOutputEmpiricalOneDimensionalGP(X, Y, TIMES, CURVES)
    with pytest.raises(TypeError, match="several outputs in one column"):
        gpmonitor.diagnose(model)


def test_a_top_choice_model_is_rejected_by_name():
    model = top_choice.VariationalTopChoiceGP(X, torch.tensor([[0, 1, 2], [3, 4, 5]]))
    with pytest.raises(TypeError, match="cannot read this VariationalTopChoiceGP"):
        gpmonitor.diagnose(model)
