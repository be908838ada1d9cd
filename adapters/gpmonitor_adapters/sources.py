"""Detects the type of an audit source, and imports only the library that reads it."""

import os
import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy from pandas import DataFrame

from gpmonitor.past import Past, reject_options
lazy from gpmonitor_adapters.ax.audit_source import open_client
lazy from gpmonitor_adapters.optuna.audit_source import open_study
lazy from gpmonitor_adapters.tables import open_table

_TABLE_OPTIONS = (
    "maximize",
    "minimize",
    "inputs",
    "categorical",
    "order_by",
    "in_order",
    "sheet",
    "decimal",
)


def open_source(source: Any, options: Mapping[str, Any]) -> Past | None:
    """Open an Optuna, Ax or table source with the `options` of `audit`.

    Returns:
        The campaign to replay, or None if `source` is of another type.

    Raises:
        FileNotFoundError: If `source` is the path of no file.
        ModuleNotFoundError: If the library that reads `source` is not installed.
        TypeError: If one of `options` does not apply to `source`.
    """
    if isinstance(source, str) and re.match(r"[\w+.-]{2,}://", source):
        source_type = "optuna"
    elif isinstance(source, str | os.PathLike):
        source = Path(source).expanduser()
        source_type = _detect_file_type(source)
    else:
        packages = (cls.__module__.partition(".")[0] for cls in type(source).__mro__)
        source_type = next((name for name in packages if name in ("optuna", "ax")), "")
        source_type = source_type or ("table" if _is_data_frame(source) else "")
    if source_type == "table":
        reject_options(options, _TABLE_OPTIONS, "a table")
        return open_table(source, **options)
    if source_type == "optuna":
        reject_options(options, ["study"], "an Optuna study, which knows its parameters and goals")
        _require_modules("an Optuna study", "optuna", "torch")
        return open_study(source, **options)
    if source_type == "ax":
        reject_options(options, (), "an Ax client, which knows its parameters and goals")
        _require_modules("an Ax client", "ax")
        return open_client(source)
    return None


def _is_data_frame(source: object) -> bool:
    return isinstance(source, DataFrame)


def _detect_file_type(path: Path) -> str:
    """Use the first bytes, because databases and journals have no standard file extension."""
    if not path.is_file():
        # A URL that lacks a slash is treated as a path, and its password must be redacted.
        name = re.sub(r":.*@", ":***@", str(path), flags=re.DOTALL)
        raise FileNotFoundError(f"There is no file {name}.")
    with path.open("rb") as file:
        header = file.read(16)
    if header.startswith((b"SQLite format 3", b'{"op_code"')):
        return "optuna"
    return "ax" if header.startswith(b"{") or path.suffix.lower() == ".json" else "table"


def _require_modules(description: str, extra: str, *other_modules: str) -> None:
    if missing := [name for name in (extra, *other_modules) if find_spec(name) is None]:
        raise ModuleNotFoundError(
            f"To audit {description}, install gpmonitor with its extra [{extra}]: "
            f"{missing[0]} is missing."
        )
