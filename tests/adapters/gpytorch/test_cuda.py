"""Models on a GPU give the same metrics as on the CPU, and are not modified."""

from contextlib import nullcontext

import pytest
import torch
from botorch.acquisition import qLogNoisyExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood

import gpmonitor
from tests.helpers import model_zoo
from tests.helpers.model_zoo import TRAIN_ROW_COUNT
from tests.helpers.zoo_diagnosis import capture_state, diagnose_case

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.filterwarnings("ignore::Warning:botorch", "ignore::Warning:tests"),
]
each_model = pytest.mark.parametrize("name", model_zoo.ZOO)
each_default_device = pytest.mark.parametrize(
    "default_device", [nullcontext, lambda: torch.device("cuda")], ids=["cpu", "cuda"]
)


def move_to_gpu(value):
    """`Module.cuda` leaves behind the tensors that a model holds as plain attributes."""
    if isinstance(value, torch.nn.Module):
        for module in value.cuda().modules():
            attributes = {
                k: v for k, v in vars(module).items() if not isinstance(v, torch.nn.Module)
            }
            vars(module).update({name: move_to_gpu(part) for name, part in attributes.items()})
    elif isinstance(value, torch.Tensor):
        return value.cuda()
    elif type(value) in (tuple, list):
        return type(value)(map(move_to_gpu, value))
    return value


def build_case_on_gpu(name, **options):
    case = model_zoo.build_zoo_case(name, **options)
    gpu_options = {key: move_to_gpu(value) for key, value in case.options.items()}
    return model_zoo.Case(move_to_gpu(case.model), case.x.cuda(), case.y.cuda(), gpu_options)


def get_rng_states():
    return torch.get_rng_state().tolist(), torch.cuda.get_rng_state().tolist()


@each_model
@each_default_device
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_metrics_match_the_cpu_and_the_model_is_unmodified(name, default_device, dtype):
    expected = diagnose_case(name, model_zoo.build_zoo_case(name, dtype=dtype))
    case = build_case_on_gpu(name, dtype=dtype)
    before = capture_state([case.model, case.options]), get_rng_states()
    with default_device():
        outcomes = diagnose_case(name, case)
    assert (capture_state([case.model, case.options]), get_rng_states()) == before
    for outcome, cpu_result in zip(outcomes, expected, strict=True):
        assert outcome.metrics == pytest.approx(cpu_result.metrics, rel=1e-6, abs=1e-6)
        assert outcome.verdict == cpu_result.verdict


@each_model
@each_default_device
def test_forecasts_after_a_restart(name, default_device):
    def get_last_step_metrics(build, journal, context):
        for case in (build(name), build(name, n=model_zoo.TOTAL_ROW_COUNT)):
            if case.model.training and hasattr(case.model, "posterior"):
                case.model.eval().posterior(case.x[TRAIN_ROW_COUNT:])
            with context(), gpmonitor.Monitor(mlflow=False, journal=journal) as monitor:
                monitor.observe(case.model, **case.options)
        assert not [alert for alert in monitor.alerts if alert.rule == "monitor_error"]
        return [outcome.metrics for outcome in monitor.latest.outcomes.values()]

    expected = get_last_step_metrics(model_zoo.build_zoo_case, "cpu.db", nullcontext)
    for metrics, cpu_result in zip(
        get_last_step_metrics(build_case_on_gpu, "gpu.db", default_device), expected, strict=True
    ):
        assert any(key.startswith("forecast_") for key in metrics)
        assert metrics == pytest.approx(cpu_result, rel=1e-5, abs=1e-6)


@each_default_device
@pytest.mark.parametrize("name", ["SingleTaskGP", "MultiTaskGP", "ExactGP"])
def test_refit_matches_the_cpu(name, default_device):
    (expected,) = gpmonitor.diagnose(
        model_zoo.build_zoo_case(name).model, refit=True
    ).outcomes.values()
    model, before = build_case_on_gpu(name).model, get_rng_states()
    with default_device():
        (outcome,) = gpmonitor.diagnose(model, refit=True).outcomes.values()
    assert outcome.metrics["cv_r2"] == pytest.approx(expected.metrics["cv_r2"], abs=1e-6)
    assert get_rng_states() == before


@each_default_device
def test_compare_matches_the_cpu(default_device):
    expected = str(gpmonitor.compare(model_zoo.build_zoo_case("SingleTaskGP").model))
    model, before = build_case_on_gpu("SingleTaskGP").model, get_rng_states()
    with default_device():
        assert str(gpmonitor.compare(model)) == expected
    assert get_rng_states() == before


def test_a_loop_suggests_the_same_points():
    def run_loop(observe):
        torch.manual_seed(0)
        bounds = torch.tensor([[0.0, 0], [1, 1]], dtype=torch.float64, device="cuda")
        x = torch.rand(8, 2, dtype=torch.float64, device="cuda")
        for _ in range(4):
            model = SingleTaskGP(x, torch.sin(5 * x).sum(1, keepdim=True))
            fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
            observe(model)
            acquisition = qLogNoisyExpectedImprovement(model, x)
            x = torch.cat(
                [x, optimize_acqf(acquisition, bounds, 1, num_restarts=2, raw_samples=32)[0]]
            )
        return x.tolist(), get_rng_states()

    with gpmonitor.Monitor(mlflow=False) as monitor:
        assert run_loop(monitor.observe) == run_loop(lambda model: None)
    assert "forecast_z" in monitor.latest.outcomes["objective"].metrics
