"""Formatting of lists, counts and choices for messages, and parsing of list options."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any


def as_list(option: Any) -> list[Any]:
    """Return the items of an option that takes None, one item or several."""
    if option is None:
        return []
    return (
        list(option) if isinstance(option, Iterable) and not isinstance(option, str) else [option]
    )


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_list(items: Sequence[object], max_items: int = 6) -> str:
    """Return "3, 5 and 8", or the first `max_items` and a count of the rest."""
    words = [str(item) for item in items[:max_items]]
    if len(items) > max_items:
        words.append(f"{len(items) - max_items} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def format_unknown_choice(kind: str, name: object, choices: Iterable[str]) -> str:
    """For example: Unknown metric 'r2'. Did you mean 'loo_r2'? Valid choices: ..."""
    choices = list(choices)
    close = get_close_matches(str(name), choices, n=1, cutoff=0.5)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"Unknown {kind} {name!r}.{hint} Valid choices: {', '.join(choices)}."


def check_choices(option: str, kind: str, names: Iterable[object], choices: Sequence[str]) -> None:
    """Raise a ValueError that names `option` if one of `names` is not in `choices`."""
    if unknown := [name for name in names if name not in choices]:
        raise ValueError(f"{option}: {format_unknown_choice(kind, unknown[0], choices)}")
