"""A live campaign that can be copied, so that the arms of a comparison share their first trials."""

import copy
import shutil
from dataclasses import replace

import numpy as np
import optuna
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig

import gpmonitor
from benchmarks.alerts.cases import FunctionObjective
from benchmarks.alerts.hosts import get_parameter_names


class Campaign:
    """A host, its objective, and the directory of its journal. Subclasses drive the host.

    Attributes:
        alerts: The transitions that `notify` has received.
        control_count: The repeats that the monitor added or asked for. The sampler's own repeats
            are not included.
    """

    def __init__(self, case, function, directory):
        self.objective = FunctionObjective(case, function)
        self.names = get_parameter_names(self.objective)
        self.host = self.create_host(case.seed)
        self.directory = directory
        self.alerts = []
        self.control_count = 0
        directory.mkdir()

    @property
    def trial_count(self):
        return len(self.objective.points)

    def watch_host(self, **options):
        journal = self.directory / "journal.db"
        return gpmonitor.watch(
            self.host, mlflow=False, journal=journal, notify=self.alerts.append, **options
        )

    def copy_with_fault(self, name, **fault):
        """Return a copy with its own journal and random state. No monitor may be open."""
        arm = copy.deepcopy(self)
        arm.directory = shutil.copytree(self.directory, self.directory.with_name(name))
        arm.objective.case = replace(self.objective.case, **fault)
        return arm

    def run_until(self, trial_count):
        while self.trial_count < trial_count:
            self.run_trial()

    def measure_trial(self, number, params):
        return self.objective.measure_point(number, [params[name] for name in self.names])

    def get_params(self, number):
        return dict(zip(self.names, self.objective.points[number], strict=True))

    def compute_regret(self):
        """Return the true regret of the trial that has the best value on record."""
        best_number = int(np.argmin(self.objective.measured))
        return self.objective.function.compute_regret(self.objective.points[best_number])


class OptunaCampaign(Campaign):
    def create_host(self, seed):
        return optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed))

    def run_trial(self, params=None):
        if params is not None:
            self.host.enqueue_trial(params)
        space = dict.fromkeys(self.names, optuna.distributions.FloatDistribution(0, 1))
        trial = self.host.ask(space)
        self.control_count += params is not None or "gpmonitor:control_of" in trial.user_attrs
        self.host.tell(trial, self.measure_trial(trial.number, trial.params))


class AxCampaign(Campaign):
    def create_host(self, seed):
        client = Client(random_seed=seed)
        client.configure_experiment([RangeParameterConfig(n, (0, 1), "float") for n in self.names])
        client.configure_optimization(objective="-objective")
        client.configure_generation_strategy(initialization_random_seed=seed)
        return client

    def run_trial(self, params=None):
        if params is None:
            ((number, params),) = self.host.get_next_trials(1).items()
        else:
            number = self.host.attach_trial(params)
        (run,) = self.host._experiment.trials[number].generator_runs
        self.control_count += run._generation_node_name is None
        self.host.complete_trial(number, {"objective": self.measure_trial(number, params)})


HOSTS = {"optuna": OptunaCampaign, "ax": AxCampaign}
