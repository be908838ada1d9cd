import os
import subprocess
import sys
from pathlib import Path

from benchmarks.realistic.cases import list_cases
from benchmarks.realistic.recording import SPLITS, load_recordings

REPLAY_SCRIPT = """
import sys
from pathlib import Path
from benchmarks.realistic import playback, recording, scoring

(loaded,) = recording.load_recordings(Path("recordings"))
replay = playback.replay_recording(loaded)
assert scoring.score_replay(replay).case == loaded.case
assert replay.history["trial"].tolist() == list(range(12))
assert replay.history["forecast_z"].tail(4).notna().all()
assert "torch" not in sys.modules
"""


def run_python(*arguments):
    """Use a new process, because gpmonitor reads the adapters' entry points only once."""
    paths = [str(Path(__file__).parents[2]), *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run([sys.executable, *arguments], env=environment, check=True)


def test_replay_equals_live_monitor_and_does_not_import_torch():
    run_python("-m", "benchmarks.realistic.verify", "--host=optuna", "--directory=recordings")
    (recording,) = load_recordings(Path("recordings"))
    assert [trial["is_model_suggested"] for trial in recording.trials] == [False] * 8 + [True] * 4
    run_python("-c", REPLAY_SCRIPT)


def test_splits_share_no_problem_or_seed():
    tuning, held_out = map(list_cases, SPLITS)
    assert {case.problem for case in tuning}.isdisjoint(case.problem for case in held_out)
    assert len({case.seed for case in tuning + held_out}) == len(tuning + held_out)
