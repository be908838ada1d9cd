"""Stored campaigns that maximize `gain` over `a` and `b`, and the registry of tested advice.

Each test attaches a history with a fault, takes the alert from a monitor, reloads the campaign,
runs the code in the alert's action, and lets the host suggest further trials.
"""

import re

import numpy as np
import optuna
import torch
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from botorch.acquisition import qLogNoisyExpectedImprovement
from botorch.optim import optimize_acqf

import gpmonitor
from tests.helpers.alerts import evaluate_hill, sample_inputs
from tests.helpers.hosts import get_monitor_errors

UNIT_BOUNDS = {"a": (0.0, 1.0), "b": (0.0, 1.0)}
STORAGE_URL = "sqlite:///study.db"
TESTED_ADVICE = set()  # (library, rule)


def register_advice(library, *rules):
    """Declare that the decorated test follows the advice of `rules` in `library`."""
    TESTED_ADVICE.update((library, rule) for rule in rules)
    return lambda test: test


def run_snippet(alert, fragment, **names):
    """Run the one snippet in backticks that contains `fragment`, and return its variables."""
    (code,) = [code for code in re.findall("`(.+?)`", alert.action) if fragment in code]
    exec(code, names)
    return names


def get_open_alert(monitor, rule):
    findings = [a for outcome in monitor.latest.outcomes.values() for a in outcome.findings]
    assert not get_monitor_errors(monitor)
    assert rule in [alert.rule for alert in findings], findings
    return next(alert for alert in findings if alert.rule == rule)


def assert_healthy(host, rule, ignored_rule=None, **labels):
    """A fresh diagnosis has neither `rule` nor any other warning or critical alert."""
    outcome = next(iter(gpmonitor.diagnose(host, **labels).outcomes.values()))
    findings = [a for a in outcome.findings if a.rule == rule or a.severity != "info"]
    assert {alert.rule for alert in findings} <= {ignored_rule}, findings
    return outcome


def make_faulty_history(rule):
    """Inputs, results with the fault that `rule` detects, and the correct results."""
    x, correct = sample_inputs(42)
    y = correct.copy()
    if rule == "outlier":
        y[30] -= 150
    elif rule == "drift":
        y[30:] -= 30
    elif rule == "control_needed":
        y[40:] -= 30
    else:
        y[28:] += np.random.default_rng(1).normal(0, 15, 14)
    return x, y, correct


def make_mixed_history():
    """Return inputs and results. The first 16 are to be imported, and have swapped columns."""
    x, y = sample_inputs(36)
    x[:16] = x[:16, ::-1].copy()
    return x, y


def measure_cliff(point):
    """`hill`, with a penalty where a > 0.9."""
    return np.where(point[..., 0] > 0.9, -1e6, evaluate_hill(point))


def make_noisy_pairs(offset):
    """Pairs of points that are `offset` apart, with a noise SD of 6."""
    x = 0.99 * sample_inputs(24)[0]
    x[12:] = x[:12] + offset
    return x, evaluate_hill(x) + np.random.default_rng(1).normal(0, 6, 24)


def make_noisy_region_history():
    """Inputs, results, and each row's noise SD, which is 70 where b > 0.7 and 1 elsewhere."""
    x = sample_inputs(44)[0]
    noise_sds = np.where(x[:, 1] > 0.7, 70.0, 1.0)
    return x, evaluate_hill(x) + noise_sds * np.random.default_rng(1).normal(size=44), noise_sds


def measure_slope(point):
    """Its maximum is at a = 1.5, outside the unit square."""
    return -10 * (point[..., 0] - 1.5) ** 2 + np.sin(3 * point[..., 1])


def make_boundary_history():
    x = sample_inputs(18)[0]
    x[-4:] = [[1, 0.4], [1, 0.5], [1, 0.6], [1, 0.55]]
    return x, measure_slope(x)


def measure_ripple(point):
    """Too rough to model on the unit square, and smooth within RIPPLE_BOUNDS."""
    return np.sin(400 * point[..., 0]) + np.sin(400 * point[..., 1])


RIPPLE_BOUNDS = {"a": (0.5, 0.51), "b": (0.5, 0.51)}


def to_parameters(point):
    return dict(zip("ab", map(float, point), strict=True))


class OptunaCampaign:
    """A study in SQLite. In `y`, an exception class stands for a trial that raises it."""

    def __init__(self, x, y, bounds=UNIT_BOUNDS, name="first", **sampler_options):
        self.bounds, self.sampler_options = bounds, sampler_options
        self.host = optuna.create_study(
            storage=STORAGE_URL, study_name=name, direction="maximize", sampler=self.make_sampler()
        )
        self.history = list(zip(x, y, strict=True))

    def make_sampler(self):
        return optuna.samplers.GPSampler(seed=0, **self.sampler_options)

    def reload(self):
        self.host = optuna.load_study(
            storage=STORAGE_URL, study_name=self.host.study_name, sampler=self.make_sampler()
        )

    def attach_history(self, count=None):
        space = {n: optuna.distributions.FloatDistribution(*b) for n, b in self.bounds.items()}
        states = {RuntimeError: "FAIL", optuna.TrialPruned: "PRUNED"}
        for point, value in self.history[:count]:
            result = {"value": value}
            if value in states:
                result = {"state": optuna.trial.TrialState[states[value]]}
            self.host.add_trial(
                optuna.create_trial(params=to_parameters(point), distributions=space, **result)
            )

    def trigger_alert(self, rule, **options):
        self.attach_history(-1)
        point, value = self.history[-1]
        self.host.enqueue_trial(to_parameters(point))
        _, monitor = self.run_trials(lambda _: value, 1, **options)
        self.reload()
        return get_open_alert(monitor, rule)

    def run_trials(self, measure, count=2, **options):
        points = []

        def objective(trial):
            points.append([trial.suggest_float(n, *b) for n, b in self.bounds.items()])
            value = measure(np.array(points[-1]))
            if isinstance(value, type):
                raise value
            return value

        with gpmonitor.watch(self.host, mlflow=False, **options) as monitor:
            self.host.optimize(objective, n_trials=count, catch=RuntimeError)
        assert not get_monitor_errors(monitor)
        return np.array(points), monitor


class AxCampaign:
    """A client that is saved as JSON. In `y`, None stands for a failed trial."""

    def __init__(self, x, y, bounds=UNIT_BOUNDS, parameter_constraints=None):
        self.host = Client(random_seed=0)
        parameters = [RangeParameterConfig(n, b, "float") for n, b in bounds.items()]
        self.host.configure_experiment(parameters, parameter_constraints)
        self.host.configure_optimization("gain")
        self.host.configure_generation_strategy(
            initialization_random_seed=0, initialize_with_center=False
        )
        self.history = list(zip(x, y, strict=True))

    def reload(self):
        self.host.save_to_json_file("client.json")
        self.host = Client.load_from_json_file("client.json")

    def finish_trial(self, index, value):
        if value is None:
            self.host.mark_trial_failed(index)
        else:
            self.host.complete_trial(index, {"gain": value})

    def attach_history(self, start=None, stop=None):
        for point, value in self.history[start:stop]:
            self.finish_trial(self.host.attach_trial(to_parameters(point)), value)

    def trigger_alert(self, rule, **options):
        self.attach_history(stop=-1)
        with gpmonitor.watch(self.host, mlflow=False, **options) as monitor:
            self.attach_history(start=-1)
        self.reload()
        return get_open_alert(monitor, rule)

    def run_trials(self, measure, count=1):
        points = []
        with gpmonitor.watch(self.host, mlflow=False) as monitor:
            for _ in range(count):
                ((index, parameters),) = self.host.get_next_trials(1).items()
                points.append([parameters["a"], parameters["b"]])
                self.finish_trial(index, measure(np.array(points[-1])))
        assert not get_monitor_errors(monitor)
        return np.array(points), monitor


def observe_models(*models, name="loop", **options):
    """Show the models to a monitor that resumes the campaign `name` from the journal."""
    with gpmonitor.Monitor(name, mlflow=False, **options) as monitor:
        for model in models:
            monitor.observe(model)
    assert not get_monitor_errors(monitor)
    return monitor


def suggest_point(acquisition, bounds=((0, 0), (1, 1))):
    limits = torch.as_tensor(bounds, dtype=torch.float64)
    point, value = optimize_acqf(acquisition, limits, q=1, num_restarts=2, raw_samples=32)
    assert value.isfinite()
    return point.numpy()


def continue_loop(fit_model, x, y, measure=evaluate_hill, limits=((0, 0), (1, 1)), **options):
    """Run one suggested trial. Returns its point, the refitted model and the resumed monitor."""
    torch.manual_seed(0)
    model = fit_model(x, y)
    point = suggest_point(qLogNoisyExpectedImprovement(model, torch.tensor(x)), limits)
    refitted = fit_model(np.r_[x, point], np.r_[y, measure(point)])
    return point[0], refitted, observe_models(model, refitted, **options)


DECADES_BOUNDS = {"a": (1e-6, 1.0), "b": (0.0, 1.0)}


def measure_decades(point):
    """Its maximum of 0 is at a = 1e-4 and b = 0.3."""
    return -((np.log10(point[..., 0]) + 4) ** 2) - 4 * (point[..., 1] - 0.3) ** 2


def make_decades_history():
    """Return trials that a linear scale could have suggested, which all miss a = 1e-4."""
    x = sample_inputs(14)[0]
    x[-5:, 0] = [1e-6, 0.01, 1e-6, 0.004, 0.02]
    return x, measure_decades(x)
