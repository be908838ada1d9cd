"""The plug-in API: adapter base classes, adapter discovery, and utilities for adapters.

docs/adapters.md lists the modules that an adapter may import.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from inspect import signature
from typing import Any, ClassVar, Protocol

from gpmonitor.campaign import Campaign, Trial
from gpmonitor.labels import Labels
from gpmonitor.surrogate import Fit, Surrogate
from gpmonitor.utils.arrays import Array, Indices, Mask, as_array
from gpmonitor.utils.filesystems import build_file_uri
from gpmonitor.utils.redaction import format_exception
from gpmonitor.utils.text import as_list, format_list, format_unknown_choice
lazy from gpmonitor.comparison.toolkit import Toolkit

__all__ = [
    "Adapter",
    "Array",
    "CannotRefitError",
    "HostAdapter",
    "HostChangedError",
    "Indices",
    "Listener",
    "Mask",
    "ModelAdapter",
    "NoGaussianProcessError",
    "as_array",
    "as_list",
    "build_file_uri",
    "create_adapter",
    "format_exception",
    "format_list",
    "format_unknown_choice",
    "unsupported",
]


class NoGaussianProcessError(ValueError):
    """The host is not configured to fit a GP.

    Args:
        cause: A sentence that states why the host has no GP.
        action: A sentence that states how to configure one.
    """

    def __init__(self, cause: str, action: str = "") -> None:
        super().__init__(f"{cause} {action}".strip())
        self.cause = cause
        self.action = action


class HostChangedError(RuntimeError):
    """The host's private API has changed. The message names the supported versions."""


class CannotRefitError(Exception):
    """The model cannot be refitted from scratch. The message is shown to the user."""


class Listener(Protocol):
    """Receives events from the hooks on a host. No method raises."""

    def handle_ask(self, start_repeat: Callable[[Trial], None]) -> None:
        """Report that the host is about to suggest. `start_repeat` receives a control, if due."""

    def proposed(self, number: int, params: Mapping[str, Any]) -> None:
        """Report that the host has suggested `params` for trial `number`."""

    def finished(self, numbers: Collection[int] | None = None) -> None:
        """Report the trials that finished in this process, or None if any trial may have."""


class Adapter:
    """Base class of `HostAdapter` and `ModelAdapter`.

    Attributes:
        library: The library's name, as shown in messages.
        remedies: Library-specific text that is appended to an alert's action, by rule name.
    """

    library: ClassVar[str]
    remedies: ClassVar[Mapping[str, str]] = {}

    def toolkit(self, gp: Surrogate) -> Toolkit | None:
        """Return the `Toolkit` with which `compare` fits alternatives to `gp`, if there is one."""
        return None


class HostAdapter(Adapter, ABC):
    """Reads an optimizer that stores its own trials. The constructor receives the host.

    Attributes:
        supports_control_trials: Whether its hooks call `Listener.handle_ask`.
    """

    supports_control_trials: ClassVar[bool] = False

    @abstractmethod
    def campaign(self) -> Campaign:
        """Return the current state of the campaign. This is called at least once per trial."""

    @abstractmethod
    def fitted(self, campaign: Campaign) -> Fit | None:
        """Return the host's own surrogates, or None if it has not fitted any.

        The same object must be returned until the host refits.

        Raises:
            NoGaussianProcessError: If the host will never fit a GP.
        """

    @abstractmethod
    def shadow(self, campaign: Campaign, trials: Sequence[Trial]) -> Fit:
        """Return the surrogates that the host would fit to `trials`, without modifying the host."""

    @abstractmethod
    def attach(self, listener: Listener) -> None:
        """Install hooks that notify `listener`. The host must still pickle, copy and save."""

    @abstractmethod
    def detach(self) -> None:
        """Remove the hooks that `attach` installed."""

    @abstractmethod
    def stop(self) -> None:
        """End the host's optimization loop, if there is one, after its running trials finish."""

    def filling(self, results: int) -> int | None:
        """Return the number of startup trials that remain.

        Args:
            results: The number of trials that have a result.

        Returns:
            The remaining count, or None if the host already uses its model.
        """
        return None

    def fill_until(self, results: int) -> bool:
        """Set the number of startup trials.

        Args:
            results: The number of results after which the host switches to its model.

        Returns:
            False if the number cannot be set, as when the host already uses its model.
        """
        return False

    def exclude_trials(self, numbers: Collection[int], note: str) -> object:
        """Remove the results of `numbers`, all or none, and return the host to continue with.

        The trials must keep their numbers and completion times, and have the state `excluded`.
        """
        raise NotImplementedError(f"The adapter for {self.library} cannot exclude trials.")

    def correct_trials(self, values: Mapping[int, Mapping[str, float]], note: str) -> object:
        """Replace results by trial number and outcome, and return the host to continue with."""
        raise NotImplementedError(f"The adapter for {self.library} cannot correct trials.")

    def get_host_name(self) -> str:
        """Return the name under which the user loads the host. A repaired copy has its own."""
        return self.campaign().name

    def is_in_search_space(self, number: int) -> bool:
        """Return whether the current search space allows a repeat of the finished trial `number`.

        The caller checks the numeric ranges in `Campaign.parameters`. Override this method if the
        host has other restrictions, such as fixed values or parameter constraints.
        """
        return True

    def enqueue_repeat(self, trial: Trial) -> None:
        """Queue a repeat of `trial`. A monitor that is only the host's callback needs this."""
        raise NotImplementedError(f"The adapter for {self.library} cannot enqueue trials.")


class ModelAdapter(Adapter, ABC):
    """Reads a standalone model. The constructor receives it, and `train=` and `likelihood=`."""

    @abstractmethod
    def read(self, labels: Labels) -> Fit:
        """Return one surrogate per outcome, with the names, bounds and directions of `labels`."""

    def refit(self, labels: Labels, outcome: str, rows: Indices) -> Fit:
        """Refit the model from scratch to a subset of its training data.

        Args:
            labels: The user's names, bounds and directions.
            outcome: The name of the outcome to refit.
            rows: Indices into that outcome's training data.

        Returns:
            The surrogates of `outcome` and of the outcomes that are fitted jointly with it.

        Raises:
            CannotRefitError: If the model cannot be refitted.
        """
        raise CannotRefitError(f"the adapter for {self.library} cannot refit a model")

    def state(self) -> dict[str, Array]:
        """Return the arrays from which `restore` rebuilds this model in another process."""
        return {}

    def restore(self, state: Mapping[str, Array]) -> ModelAdapter | None:
        """Return an adapter for the model saved in `state`, or None if its structure differs."""
        return None


@cache
def _get_installed_adapters() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="gpmonitor.adapters")}


_load_entry_point = cache(EntryPoint.load)


def create_adapter(host: object, **parts: Any) -> HostAdapter | ModelAdapter:
    """Create the adapter registered for the package that defines `host`'s class or a base class.

    Only that adapter is imported.

    Args:
        host: An optimizer or a fitted model.
        **parts: Keyword arguments for the adapter, such as `train`. None values are omitted.

    Raises:
        TypeError: If no adapter supports `host`, or the adapter does not accept one of `parts`.
    """
    kwargs = {name: part for name, part in parts.items() if part is not None}
    for cls in type(host).__mro__:
        if entry_point := _get_installed_adapters().get(cls.__module__.partition(".")[0]):
            factory = _load_entry_point(entry_point)
            if kwargs and (unexpected := kwargs.keys() - signature(factory).parameters.keys()):
                names = " and ".join(sorted(unexpected))
                raise TypeError(f"{names} cannot be used with a {type(host).__name__}.")
            adapter: HostAdapter | ModelAdapter = factory(host, **kwargs)
            return adapter
    raise unsupported(host)


def unsupported(host: object) -> TypeError:
    """Return the error to raise for an object that no adapter can read."""
    if isinstance(host, type):
        description = f"the class {host.__qualname__}, only an instance"
    else:
        description = f"a {type(host).__module__}.{type(host).__qualname__}"
    return TypeError(
        f"gpmonitor cannot read {description}. It reads an "
        "Optuna study, an Ax client, or a fitted Gaussian process of BoTorch or GPyTorch "
        f"(installed adapters: {', '.join(sorted(_get_installed_adapters()))})."
    )
