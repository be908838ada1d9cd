"""One campaign in each host, with the host's default model.

Each driver is a generator that yields after every step. `watch` is given the study or the
client before the first trial; `observe` is given each model of the BoTorch loop.
"""

import numpy as np
import optuna
import torch
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from botorch.acquisition import LogExpectedImprovement, qLogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf, optimize_acqf_discrete
from botorch.sampling import SobolQMCNormalSampler
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks.alerts.cases import N_TRIALS, TableObjective

N_STARTUP = 10


def get_parameter_names(objective):
    return [f"x{i:02}" for i in range(objective.dim)]


class PoolSampler(optuna.samplers.GPSampler):
    """Moves each suggestion to the nearest row that is left in a table."""

    objective: TableObjective

    def sample_relative(self, study, trial, search_space):
        suggested = super().sample_relative(study, trial, search_space)
        row = (
            self.objective.pool[self.objective.find_nearest_row(list(suggested.values()))]
            if suggested
            else []
        )
        return dict(zip(suggested, map(float, row), strict=True))


def drive_optuna(case, objective, watch):
    names = get_parameter_names(objective)
    sampler = (optuna.samplers.GPSampler if objective.pool is None else PoolSampler)(seed=case.seed)
    study = optuna.create_study(sampler=sampler)
    if objective.pool is not None:
        sampler.objective = objective
        for row in objective.pool[:N_STARTUP]:
            study.enqueue_trial(dict(zip(names, map(float, row), strict=True)))
    watch(study)
    space = dict.fromkeys(names, optuna.distributions.FloatDistribution(0, 1))
    for _ in range(N_TRIALS // case.batch):
        for trial in [study.ask(space) for _ in range(case.batch)]:
            study.tell(
                trial, objective.measure_point(trial.number, [trial.params[name] for name in names])
            )
            yield


def drive_ax(case, objective, watch):
    names = get_parameter_names(objective)
    client = Client(random_seed=case.seed)
    client.configure_experiment([RangeParameterConfig(name, (0, 1), "float") for name in names])
    client.configure_optimization(objective="-objective")
    client.configure_generation_strategy(initialization_random_seed=case.seed)
    watch(client)
    done = 0
    while done < N_TRIALS:
        for number, point in client.get_next_trials(min(case.batch, N_TRIALS - done)).items():
            value = objective.measure_point(number, [point[name] for name in names])
            client.complete_trial(number, {"objective": value})
            done += 1
            yield


def drive_botorch(case, objective, observe):
    torch.manual_seed(case.seed)
    bounds = torch.tensor([[0.0], [1.0]], dtype=torch.float64).repeat(1, objective.dim)
    if objective.pool is None:
        new = torch.quasirandom.SobolEngine(objective.dim, True, case.seed).draw(N_STARTUP).double()
    else:
        new = torch.from_numpy(objective.pool[:N_STARTUP])
    points, values = [], []
    while True:
        for point in new.numpy():
            values.append(-objective.measure_point(len(points), point))
            points.append(point)
        y = torch.tensor(values, dtype=torch.float64)[:, None]
        model = SingleTaskGP(torch.from_numpy(np.array(points)), y)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        observe(model)
        yield
        size = min(case.batch, N_TRIALS - len(points))
        if size == 0:
            return
        if size == 1:
            gain = LogExpectedImprovement(model, y.max())
        else:
            gain = qLogExpectedImprovement(model, y.max(), SobolQMCNormalSampler(torch.Size([64])))
        if objective.pool is None:
            new, _ = optimize_acqf(
                gain, bounds, size, num_restarts=4, raw_samples=256, options={"maxiter": 50}
            )
        else:
            new, _ = optimize_acqf_discrete(gain, size, torch.from_numpy(objective.pool))


DRIVERS = {"optuna": drive_optuna, "ax": drive_ax, "botorch": drive_botorch}
