"""Reports the supported versions of a host when one of its private names is missing."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from types import ModuleType

from gpmonitor.adapter import HostChangedError


def _get_owner_packages(error: AttributeError | ImportError) -> set[str]:
    """Return the top-level packages that define the module or object that lacks the name."""
    if isinstance(error, ImportError):
        modules = [error.name or ""]
    elif isinstance(error.obj, ModuleType):
        modules = [error.obj.__name__]
    else:
        owner = error.obj if isinstance(error.obj, type) else type(error.obj)
        modules = [base.__module__ for base in owner.__mro__]
    return {module.partition(".")[0] for module in modules}


@contextmanager
def _translate_errors(package: str, supported: str, host_packages: set[str]) -> Iterator[None]:
    """Raise HostChangedError if the block or decorated function misses a name of the host."""
    try:
        yield
    except (AttributeError, ImportError) as error:
        if host_packages.isdisjoint(_get_owner_packages(error)):
            raise
        raise HostChangedError(
            f"gpmonitor cannot read {package} {version(package)} ({error}). It supports "
            f"{package} {supported}: install one of those, or upgrade gpmonitor."
        ) from error


translate_ax_errors = partial(
    _translate_errors, "ax-platform", "1.3 to 1.4", {"ax", "botorch", "gpytorch"}
)
translate_optuna_errors = partial(_translate_errors, "optuna", "4.5 to 5.1", {"optuna"})
