"""The best value of a standalone model: constraints, fidelities, tasks and standardized targets."""

import pytest
import torch
from botorch import models

import gpmonitor
from gpmonitor.storage.snapshot import ReportSnapshot

X = torch.rand(20, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
Y = torch.stack([X.sum(-1), X.sum(-1) - 1], -1)
CONSTRAINED = {"outcome_names": ["gain", "slack"], "constraints": {"slack": (None, 0)}}


def get_best_values(model, **options):
    outcomes = gpmonitor.diagnose(model, **options).outcomes.values()
    assert all(("best_value" in o.metrics) != ("best_value" in o.unavailable) for o in outcomes)
    return [outcome.metrics.get("best_value") for outcome in outcomes]


@pytest.mark.parametrize("limits", [(None, 0), (-0.5, -0.2), (0.1, None), (5, None)])
@pytest.mark.parametrize("minimize", [False, True])
def test_the_best_value_is_feasible(limits, minimize):
    lower, upper = limits[0] or -9, 9 if limits[1] is None else limits[1]
    feasible = [gain for gain, slack in Y.tolist() if lower <= slack <= upper]
    expected = (min if minimize else max)(feasible, default=None)
    options = CONSTRAINED | {"constraints": {"slack": limits}, "minimize": minimize}
    assert get_best_values(models.SingleTaskGP(X, Y), **options) == pytest.approx([expected, None])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_result_on_the_limit_is_feasible(dtype):
    model = models.SingleTaskGP(X.to(dtype), Y.to(dtype))
    for gain, slack in Y.tolist():
        options = CONSTRAINED | {"constraints": {"slack": (None, slack)}}
        assert get_best_values(model, **options)[0] == pytest.approx(gain)


def test_a_list_matches_constraints_by_inputs():
    rows = torch.arange(19, 0, -2)
    model = models.ModelListGP(
        models.SingleTaskGP(X, Y[:, :1]), models.SingleTaskGP(X[rows], Y[rows, 1:])
    )
    expected = max(gain for gain, slack in Y[rows].tolist() if slack <= 0)
    assert get_best_values(model, **CONSTRAINED) == pytest.approx([expected, None])


def test_the_snapshot_has_the_best_feasible_trial():
    with gpmonitor.Monitor(mlflow=False, **CONSTRAINED) as monitor:
        monitor.observe(models.SingleTaskGP(X, Y))
        snapshot = monitor._recorder.read_store(ReportSnapshot.load).outcomes
    row = Y[:, 0].where(Y[:, 1] <= 0, -torch.inf).argmax().item()
    assert (snapshot["gain"].best_trial, snapshot["slack"].best_trial) == (row, None)
    assert list(snapshot["gain"].best_settings.values()) == X[row].tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"constraints": ["slack"]},
        {"constraints": {"slack": 0}},
        {"constraints": {"slack": (1, 0)}},
        {"constraints": {"slack": (None, None)}},
        {"constraints": {"slack": (float("nan"), 0)}},
        {"constraints": {"slak": (None, 0)}},
        {"minimize": ["slack"]},
    ],
)
def test_invalid_constraints_are_rejected_when_attaching(options):
    with pytest.raises((TypeError, ValueError), match="constraints"):
        gpmonitor.Monitor(mlflow=False, **CONSTRAINED | options)


@pytest.mark.parametrize("linear_truncated", [False, True])
@pytest.mark.parametrize("fidelity", [{"data_fidelities": [-1]}, {"iteration_fidelity": 2}])
def test_only_the_target_fidelity_counts(fidelity, linear_truncated):
    inputs = torch.cat([X, torch.tensor([[0.25], [0.5], [0.75], [1]]).repeat(5, 1)], -1)
    values = Y[:, :1] + 9 * (1 - inputs[:, 2:])
    is_target = inputs[:, 2] == 1
    for rows, expected in ((slice(None), values[is_target].max().item()), (~is_target, None)):
        model = models.SingleTaskMultiFidelityGP(
            inputs[rows], values[rows], linear_truncated=linear_truncated, **fidelity
        )
        assert get_best_values(model) == pytest.approx([expected])


@pytest.mark.parametrize("output_tasks", [[0], [2], None])
def test_only_the_output_task_counts(output_tasks):
    inputs = torch.cat([X, torch.tensor([[0], [2]]).repeat(10, 1)], -1)
    values = Y[:, :1] + 5 * inputs[:, 2:]
    model = models.MultiTaskGP(inputs, values, task_feature=-1, output_tasks=output_tasks)
    expected = output_tasks and values[inputs[:, 2] == output_tasks[0]].max().item()
    assert get_best_values(model) == pytest.approx([expected])


@pytest.mark.parametrize("correction", [0, 1])
def test_standardized_targets_have_no_best_value_without_train(correction):
    targets = (Y[:, :1] - Y[:, 0].mean()) / (Y[:, 0].std(correction=correction) + 1e-6)
    model = models.SingleTaskGP(X, targets)
    assert get_best_values(model) == [None]
    assert get_best_values(model, train=(X, targets)) == [targets.max().item()]
