import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_python(program, *arguments, **environment):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert process.returncode == 0, process.stderr
    return process


def test_no_public_name_loads_a_host_or_mlflow():
    program = "import sys; from gpmonitor import *; Monitor(); print(*sys.modules)"
    loaded = set(run_python(program).stdout.split())
    assert "gpmonitor.monitor" in loaded
    assert not loaded & {"torch", "ax", "optuna", "botorch", "gpytorch", "mlflow", "plotly"}


def test_watching_a_study_loads_neither_pandas_nor_sqlalchemy():
    program = (
        "import sys, gpmonitor, optuna\n"
        "gpmonitor.watch(optuna.create_study(sampler=optuna.samplers.GPSampler()))\n"
        "print(*sys.modules)"
    )
    assert not {"pandas", "sqlalchemy"} & set(run_python(program).stdout.split())


def test_the_wheel_runs_the_quickstart_with_optuna_alone(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)  # the sdist, and the wheel from that
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")
    assert (site / "gpmonitor/py.typed").exists()
    assert (site / "gpmonitor_adapters/py.typed").exists()
    program = (
        "import runpy, sys; sys.modules.update(ax=None, botorch=None, gpytorch=None)\n"
        "import gpmonitor; assert gpmonitor.__file__.startswith(sys.argv[2])\n"
        "runpy.run_path(sys.argv[1])"
    )
    process = run_python(program, ROOT / "examples/quickstart.py", site, PYTHONPATH=str(site))
    assert "[warning] outlier: yield: trial 24" in process.stderr
    assert "monitor_error" not in process.stderr
    assert "mlflow ui" in process.stderr
    assert re.search(r"trial 24 \(.+\) measured", Path("quickstart.html").read_text("utf-8"))


@pytest.mark.parametrize("name", ["optuna_study", "ax_client", "botorch_loop"])
def test_host_example_ends_with_a_good_verdict_and_no_warning(name):
    process = run_python(
        "import runpy, sys; runpy.run_path(sys.argv[1])", ROOT / f"examples/{name}.py"
    )
    assert re.search(r"\b(trust|too_early)\b", process.stdout)
    assert not re.search(r"gpmonitor \[(warning|critical)", process.stderr)
