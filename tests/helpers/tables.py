"""A small table of results, and accessors for the campaign that is read from one."""

from pathlib import Path

import numpy as np
import pandas as pd

from gpmonitor_adapters.tables import open_table


def make_results_table(row_count=12, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((row_count, 2))
    solvent = rng.choice(["water", "oil", "éther"], row_count)
    signal = 100 * np.exp(-4 * ((x[..., 0] - 0.6) ** 2 + (x[..., 1] - 0.4) ** 2))
    value = signal + 5 * (solvent == "oil") + rng.normal(size=row_count)
    columns = {"temp": (20 + 60 * x[:, 0]).round(1), "dose": x[:, 1].round(2), "solvent": solvent}
    return pd.DataFrame(columns | {"yield": value.round(2)})


def write_file(content, name="results.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def write_table(table, file_format):
    path = Path(f"results.{file_format}")
    {"csv": table.to_csv, "xlsx": table.to_excel}[file_format](path, index=False)
    return path


def read_table(source, **options):
    source = Path(source) if isinstance(source, str) else source
    return open_table(source, **{"maximize": "yield"} | options)


def get_replayed_records(past):
    return [{**trial.params, **trial.values} for trial in past.campaign.trials]


def get_input_names(past):
    return [parameter.name for parameter in past.campaign.parameters]
