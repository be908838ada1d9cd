"""Builds the command line and environment of a child interpreter."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_PACKAGE_PARENT = Path(__file__).parents[2]


def build_module_command(module: str) -> tuple[list[str], dict[str, str]]:
    """Return the command and environment that run `module` with this process's libraries."""
    # In the script's or the working directory, a user's `random.py` would shadow a library. They
    # are kept only if this package was imported from there, so that no other copy replaces it.
    user_directories = (sys.path[0], "", get_working_directory())
    paths = [
        str(Path(entry).absolute())
        for entry in sys.path
        if entry not in user_directories or Path(entry).absolute() == _PACKAGE_PARENT
    ]
    search_path = os.pathsep.join([*paths, str(_PACKAGE_PARENT)])
    return [sys.executable, "-P", "-m", module], {**os.environ, "PYTHONPATH": search_path}


def get_working_directory() -> str | None:
    """Return the working directory, or None if it has been deleted."""
    with suppress(OSError):
        return str(Path.cwd())
    return None
