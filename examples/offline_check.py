"""The classic offline check: how a GP's scores grow with a Latin-hypercube design.

The function is Hartmann-6, with two dummy inputs that it ignores. The plot goes to
offline_check.html. Sizes of the design may be given: python offline_check.py 20 40 80
"""

import sys

import pandas as pd
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.test_functions import Hartmann
from gpytorch import ExactMarginalLogLikelihood
from plotly.subplots import make_subplots
from scipy.stats import qmc

import gpmonitor

SIZES = [int(size) for size in sys.argv[1:]] or [10, 20, 40, 80, 160, 320]
NAMES = ["x1", "x2", "x3", "x4", "x5", "x6", "dummy1", "dummy2"]
PANELS = {
    "R²": ["loo_r2", "test_r2"],
    "Kendall's tau": ["loo_kendall_tau", "test_kendall_tau"],
    "Log density per point": ["loo_log_density_per_point", "test_log_density_per_point"],
    "Importance": [f"importance/{name}" for name in NAMES],
}


def sample_design(size, seed):
    X = torch.tensor(qmc.LatinHypercube(len(NAMES), seed=seed).random(size))
    return X, Hartmann(dim=6)(X[:, :6]).unsqueeze(1)


torch.manual_seed(0)
test = sample_design(1000, seed=0)
rows = {}
for size in SIZES:
    model = SingleTaskGP(*sample_design(size, seed=size))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    diagnosis = gpmonitor.diagnose(
        model, test=test, parameter_names=NAMES, bounds=[(0, 1)] * len(NAMES), minimize=True
    )
    outcome = diagnosis.outcomes["objective"]
    rows[size] = {**outcome.metrics, "verdict": outcome.verdict}

scores = pd.DataFrame.from_dict(rows, orient="index").rename_axis("points")
scores["loo_log_density_per_point"] = scores["loo_log_density"] / scores.index
scores["test_log_density_per_point"] = -scores["test_nlpd"]
scores["dummies"] = scores["importance/dummy1"] + scores["importance/dummy2"]
printed_columns = ["loo_r2", "test_r2", "test_kendall_tau", "loo_log_density", "dummies", "verdict"]
print(scores[printed_columns].round(2).to_string())

figure = make_subplots(rows=2, cols=2, subplot_titles=list(PANELS))
SETS = {"loo": ("leave-one-out", "black"), "test": ("test set", "darkorange")}
for panel, columns in enumerate(PANELS.values()):
    for column in columns:
        name, color = SETS.get(column.split("_")[0], (column.removeprefix("importance/"), None))
        figure.add_scatter(
            x=scores.index,
            y=scores[column],
            name=name,
            legendgroup=name,
            showlegend=panel in (0, 3),
            line={"color": color, "dash": "dot" if "dummy" in name else "solid"},
            row=panel // 2 + 1,
            col=panel % 2 + 1,
        )
figure.update_xaxes(type="log", tickvals=SIZES, title="training points")
figure.update_layout(title="Hartmann-6 with two dummy inputs", template="plotly_white")
figure.write_html("offline_check.html")
print("The plot is in offline_check.html")
