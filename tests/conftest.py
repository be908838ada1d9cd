import gc
import logging
import os

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# The matrices are tiny, and tests run in parallel.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import settings

from gpmonitor.tracking.finalization import close_unreferenced_monitors

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolate_working_directory(tmp_path, monkeypatch):
    """Run each test in its own directory, without the developer's environment variables."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("GPMONITOR_", "MLFLOW_TRACKING", "MLFLOW_EXPERIMENT", "MLFLOW_RUN")):
            monkeypatch.delenv(name)
    for library in ("ax", "optuna"):
        logging.getLogger(library).setLevel(logging.ERROR)


@pytest.fixture
def no_leaked_monitors():
    """Close earlier tests' monitors, which the next `Monitor()` would do under a monkeypatch."""
    gc.collect()
    close_unreferenced_monitors()
