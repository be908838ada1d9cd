"""The plug-in API of audit sources: a finished campaign and the functions that refit its GP."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any

from gpmonitor.adapter import HostAdapter, create_adapter
from gpmonitor.campaign import Campaign, Parameter, Trial
from gpmonitor.surrogate import Fit

Fitter = Callable[[Campaign, Sequence[Trial]], Fit]


@dataclass(frozen=True, kw_only=True)
class Past:
    """A finished campaign that `audit` replays.

    Attributes:
        library: The library's name, as shown in messages.
        campaign: The campaign. Its trials are replayed in sequence order.
        shadow: Fits the host's GP to a subset of the trials, as `HostAdapter.shadow` does.
        notes: Sentences for the user about how the source was read.
        remedies: As `Adapter.remedies`.
        suggested: By trial number, the timestamp at which the host's model suggested the trial.
            That model was fitted to the results known at that time.
        refit: Replaces `shadow` for the trials in `suggested`, if the host warm-starts its fits.
        last_fit: Replaces `shadow` for the final evaluation, which may use a slower fit.
        filling: As `HostAdapter.filling`.
        parameters: Returns the modeled parameters given the trials so far, if they vary.
        is_in_order: Whether the trials are in chronological order. None if that is only inferred.
        numbers_steps: Whether steps are numbered by position instead of by trial number.
    """

    library: str
    campaign: Campaign
    shadow: Fitter
    notes: Sequence[str] = ()
    remedies: Mapping[str, str] = field(default_factory=dict)
    suggested: Mapping[int, float] = field(default_factory=dict)
    refit: Fitter | None = None
    last_fit: Fitter | None = None
    filling: Callable[[int], int | None] = lambda result_count: None
    parameters: Callable[[Sequence[Trial]], tuple[Parameter, ...]] | None = None
    is_in_order: bool | None = True
    numbers_steps: bool = False

    @classmethod
    def from_adapter(cls, adapter: HostAdapter, **fields: Any) -> Past:
        """Take `library`, `campaign`, `shadow` and `remedies` from `adapter`, and add `fields`."""
        return cls(
            library=adapter.library,
            campaign=adapter.campaign(),
            shadow=adapter.shadow,
            remedies=adapter.remedies,
            **fields,
        )


def get_trials_known_at(timestamp: float, trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials that had finished with training data at `timestamp`."""
    return [trial for trial in trials if trial.has_training_data and trial.finished <= timestamp]


def open_source(source: object, options: Mapping[str, Any]) -> Past:
    """Open `source` with the first `gpmonitor.sources` plug-in that accepts it, or its adapter.

    Args:
        source: The first argument of `audit`.
        options: The source options that the user passed to `audit`.

    Raises:
        TypeError: If `source` is unsupported, or one of `options` does not apply to it.
    """
    for entry_point in entry_points(group="gpmonitor.sources"):
        past: Past | None = entry_point.load()(source, options)
        if past is not None:
            return past
    try:
        adapter = create_adapter(source)
    except TypeError:
        adapter = None
    if not isinstance(adapter, HostAdapter):
        raise TypeError(
            f"audit cannot read a {type(source).__name__}. It takes an Optuna study or storage, an "
            "Ax client or its JSON file, a DataFrame, or the path of a CSV or Excel file. To "
            "evaluate a fitted model, call gpmonitor.diagnose."
        )
    reject_options(options, (), f"a campaign of {adapter.library}")
    return Past.from_adapter(adapter)


def reject_options(options: Mapping[str, Any], allowed: Sequence[str], kind: str) -> None:
    """Raise TypeError if `options` has a key outside `allowed`. `kind` describes the source."""
    if unexpected := [name for name in options if name not in allowed]:
        raise TypeError(f"{' and '.join(unexpected)} cannot be used with {kind}.")
