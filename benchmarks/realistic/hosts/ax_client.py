"""Runs a campaign with Ax's Client and its default strategy, and extracts its GPs."""

import numpy as np
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig

from benchmarks.realistic.experiment import Experiment
from benchmarks.realistic.hosts.single_task_gp import extract_outputs
from benchmarks.realistic.recording import encode_points
from benchmarks.realistic.space import define_numeric_column, define_one_hot_columns


def create_parameter_config(parameter: dict):
    if parameter["choices"]:
        return ChoiceParameterConfig(parameter["name"], parameter["choices"], "str", False)
    return RangeParameterConfig(
        parameter["name"],
        (parameter["low"], parameter["high"]),
        "int" if parameter["discrete"] else "float",
        scaling="log" if parameter["log"] else "linear",
    )


def create_client(experiment: Experiment) -> Client:
    client = Client(random_seed=experiment.case.seed)
    client.configure_experiment(list(map(create_parameter_config, experiment.parameters)))
    outcomes = [(outcome["name"], outcome["minimize"]) for outcome in experiment.outcomes]
    client.configure_optimization(
        ", ".join("-" * minimize + name for name, minimize in outcomes if minimize is not None),
        [f"{name} <= 0" for name, minimize in outcomes if minimize is None],
    )
    client.configure_generation_strategy(initialization_random_seed=experiment.case.seed)
    return client


def define_columns(experiment: Experiment, adapter) -> list[dict]:
    bounds = zip(adapter.parameters, adapter.generator.search_space_digest.bounds, strict=True)
    parameters = {parameter["name"]: parameter for parameter in experiment.parameters}
    columns = {}
    if one_hot := adapter.transforms.get("OneHot"):
        for name, column_names in one_hot.encoded_parameters.items():
            encoded = define_one_hot_columns(name, adapter.model_space[name].values)
            columns |= zip(column_names, encoded, strict=True)
    for name, limits in bounds:
        if name in parameters:
            # Ax's Log transform has base 10. It leaves integer ranges on their original scale.
            is_transformed = parameters[name]["log"] and limits[1] != parameters[name]["high"]
            limits = np.power(10.0, limits).tolist() if is_transformed else limits
            columns[name] = define_numeric_column(
                parameters[name] | {"log": is_transformed}, *limits
            )
    return [columns[name] for name in adapter.parameters]


def extract_fit(experiment: Experiment, adapter) -> dict:
    trials, columns = experiment.get_complete_trials(), define_columns(experiment, adapter)
    surrogate, transforms = adapter.generator.surrogate, adapter.transforms
    x = encode_points(columns, [trial["params"] for trial in trials])
    models = {}
    outputs = zip(surrogate.outcomes, extract_outputs(surrogate.model), strict=True)
    for name, (hyperparameters, host_x, host_y) in outputs:
        cutoffs = transforms["Winsorize"].cutoffs.get(name, (-np.inf, np.inf))
        y = np.clip([trial["values"][name] for trial in trials], *cutoffs)
        clip, steps = [y.min(), y.max()], []
        if name in transforms["BilogY"].metric_to_bound:  # every constraint's bound is 0
            y, steps = np.sign(y) * np.log1p(np.abs(y)), [["bilog", 0.0]]
        mean, sd = transforms["StandardizeY"].Ymean[name], transforms["StandardizeY"].Ystd[name]
        steps.append(["standardize", float(mean), float(sd)])
        np.testing.assert_allclose(x, host_x, atol=1e-8)
        np.testing.assert_allclose((y - mean) / sd, host_y, atol=1e-6)
        models[name] = hyperparameters | {"clip": clip, "transforms": steps}
    return {"columns": columns, "models": models}


def run_campaign(experiment: Experiment, callback) -> None:
    """`callback` receives the client before the first trial."""
    client = create_client(experiment)
    callback(client)
    while batch_size := min(experiment.case.batch_size, experiment.remaining_count):
        batch = client.get_next_trials(batch_size)
        adapter = client._generation_strategy.adapter
        if has_model := hasattr(getattr(adapter, "generator", None), "surrogate"):
            experiment.add_fit(extract_fit(experiment, adapter))
        suggestions = [
            experiment.describe_suggestion(
                has_model
                and client._experiment.trials[number].generator_run._generation_node_name == "MBM"
            )
            for number in batch
        ]
        for (number, params), suggestion in zip(batch.items(), suggestions, strict=True):
            client.complete_trial(number, experiment.run_trial(dict(params), suggestion)["values"])
