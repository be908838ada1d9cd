"""Runs a campaign with Optuna's GPSampler, and extracts its GPs."""

import numpy as np
import optuna
from optuna._gp.gp import fit_kernel_params
from optuna._gp.search_space import SearchSpace
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from benchmarks.realistic.experiment import Experiment
from benchmarks.realistic.recording import encode_points
from benchmarks.realistic.space import define_numeric_column, is_active


class PoolSampler(optuna.samplers.GPSampler):
    """Maximizes the acquisition function over the unmeasured rows of a table."""

    experiment: Experiment

    def _optimize_acqf(self, acqf, best_params):
        rows = self.experiment.problem.rows
        candidates = encode_points(define_columns(self.experiment), rows)
        index = acqf.eval_acqf_no_grad(candidates).argmax()
        self.selected_row = rows[index]
        return candidates[index]

    def sample_relative(self, study, trial, search_space):
        # Return the row itself, because denormalization introduces rounding errors.
        return super().sample_relative(study, trial, search_space) and dict(self.selected_row)


def create_distribution(parameter: dict):
    if parameter["choices"]:
        return CategoricalDistribution(parameter["choices"])
    distribution_type = IntDistribution if parameter["discrete"] else FloatDistribution
    return distribution_type(parameter["low"], parameter["high"], log=parameter["log"])


def suggest_params(trial: optuna.Trial, parameters: list[dict]) -> dict:
    params = {}
    for parameter in parameters:
        if is_active(parameter, params):
            name = parameter["name"]
            params[name] = trial._suggest(name, create_distribution(parameter))
    return params


def get_modeled_parameters(experiment: Experiment) -> list[dict]:
    """GPSampler models the parameters that all complete trials have, sorted by name."""
    trials = experiment.get_complete_trials()
    shared = [p for p in experiment.parameters if all(p["name"] in t["params"] for t in trials)]
    return sorted(shared, key=lambda parameter: parameter["name"])


def define_columns(experiment: Experiment) -> list[dict]:
    return [
        {"parameter": p["name"], "kind": "index", "choices": p["choices"]}
        if p["choices"]
        else define_numeric_column(p, p["low"] - p["discrete"] / 2, p["high"] + p["discrete"] / 2)
        for p in get_modeled_parameters(experiment)
    ]


def extract_fit(experiment: Experiment, sampler, regressors: list | None = None) -> dict:
    """Describe `regressors`, one per outcome. If it is None, fit them as `sampler` would."""
    trials, columns = experiment.get_complete_trials(), define_columns(experiment)
    x = encode_points(columns, [trial["params"] for trial in trials])
    space = {p["name"]: create_distribution(p) for p in get_modeled_parameters(experiment)}
    models = {}
    for index, outcome in enumerate(experiment.outcomes):
        values = np.array([trial["values"][outcome["name"]] for trial in trials])
        scale = max(1e-10, values.std()) * (1 if outcome["minimize"] is False else -1)
        y = (values - values.mean()) / scale
        if regressors:
            regressor = regressors[index]
        else:
            regressor = fit_kernel_params(
                X=x.copy(),
                Y=y.copy(),
                is_categorical=SearchSpace(space).is_categorical,
                log_prior=sampler._log_prior,
                minimum_noise=sampler._minimum_noise,
                deterministic_objective=False,
            )
        np.testing.assert_allclose(x, regressor._X_train, atol=1e-8)
        np.testing.assert_allclose(y, regressor._y_train.ravel(), atol=1e-6)
        models[outcome["name"]] = {
            "smoothness": 2.5,
            "lengthscales": (regressor.inverse_squared_lengthscales**-0.5).tolist(),
            "variance": regressor.kernel_scale.item(),
            "constant": 0.0,
            "noise": regressor.noise_var.item(),
            "clip": None,
            "transforms": [["standardize", values.mean(), scale]],
        }
    return {"columns": columns, "models": models}


def create_study(experiment: Experiment) -> optuna.Study:
    case = experiment.case
    sampler_type = PoolSampler if case.search == "pool" else optuna.samplers.GPSampler
    sampler = sampler_type(seed=case.seed, n_startup_trials=case.startup_count)
    sampler.experiment = experiment
    if case.search == "cheap":
        sampler._n_preliminary_samples, sampler._n_local_search = 512, 2
    objectives = [outcome for outcome in experiment.outcomes if outcome["minimize"] is not None]
    study = optuna.create_study(
        sampler=sampler,
        pruner=optuna.pruners.MedianPruner(n_startup_trials=case.startup_count),
        directions=["minimize" if outcome["minimize"] else "maximize" for outcome in objectives],
    )
    study.set_metric_names([outcome["name"] for outcome in objectives])
    if rows := experiment.problem.rows:
        for row in rows[: case.trial_count if case.search == "random" else case.startup_count]:
            study.enqueue_trial(row)
    return study


def add_shadow_fit(experiment: Experiment, sampler) -> None:
    """Fit the GP that a monitor would request when the sampler has none of the current data."""
    result_count = len(experiment.get_complete_trials())
    if result_count > (experiment.fits[-1]["result_count"] if experiment.fits else 1):
        experiment.add_fit(extract_fit(experiment, sampler), "shadow")


def ask_trial(experiment: Experiment, study: optuna.Study) -> tuple[optuna.Trial, dict, dict]:
    sampler = study.sampler
    previous_regressors = sampler._gprs_cache_list
    trial = study.ask()
    params = suggest_params(trial, experiment.parameters)
    if is_model_suggested := sampler._gprs_cache_list is not previous_regressors:
        regressors = [*sampler._gprs_cache_list, *(sampler._constraints_gprs_cache_list or ())]
        experiment.add_fit(extract_fit(experiment, sampler, regressors))
    else:
        add_shadow_fit(experiment, sampler)
    for _ in range(0 if trial.number % (count := experiment.case.replicate_count) else count - 1):
        study.enqueue_trial(params)
    return trial, params, experiment.describe_suggestion(is_model_suggested)


def run_campaign(experiment: Experiment, callback) -> None:
    """`callback` receives the study before the first trial."""
    study = create_study(experiment)
    callback(study)
    while batch_size := min(experiment.case.batch_size, experiment.remaining_count):
        for trial, params, suggestion in [ask_trial(experiment, study) for _ in range(batch_size)]:

            def should_prune(step, value, trial=trial):
                trial.report(value, step)
                return trial.should_prune()

            values = experiment.run_trial(params, suggestion, should_prune)["values"]
            if "constraint" in values:
                trial.set_constraint("constraint", values["constraint"])
            if values:
                study.tell(trial, [values[name] for name in study.metric_names])
            else:
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    add_shadow_fit(experiment, study.sampler)
