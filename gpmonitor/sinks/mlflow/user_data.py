"""Validates the user's `tags=` and `params=`, without importing MLflow."""

import os
import posixpath
import re
from collections.abc import Mapping

# The limits of `mlflow.utils.validation`, in characters.
MAX_KEY_LENGTH = 250
MAX_TAG_LENGTH = 8000
MAX_PARAM_LENGTH = 6000

RESERVED_PREFIX = "gpmonitor."
CHANGED_PARAM_PREFIX = "gpmonitor.now."  # of the tag that holds the new value of a param
_RESERVED_TAGS = ("mlflow.note.content", "mlflow.parentRunId")
_PUNCTUATION = "/_.- " if os.name == "nt" else "/_.- :"


def validate_tags(tags: Mapping[str, object] | None) -> dict[str, str]:
    """Return `tags` with its values converted to strings.

    Raises:
        TypeError: `tags` is not a mapping, or a key is not a string.
        ValueError: MLflow would reject an entry, or gpmonitor writes its key.
    """
    validated = _validate_entries("tags", tags, MAX_KEY_LENGTH, MAX_TAG_LENGTH)
    for key in _RESERVED_TAGS:
        if key in validated:
            raise ValueError(f"tags has the key {key!r}, which gpmonitor sets. Use another key.")
    return validated


def validate_params(params: Mapping[str, object] | None) -> dict[str, str]:
    """Return `params` with its values converted to strings. Raises as `validate_tags` does."""
    max_key_length = MAX_KEY_LENGTH - len(CHANGED_PARAM_PREFIX)
    return _validate_entries("params", params, max_key_length, MAX_PARAM_LENGTH)


def _validate_entries(
    option: str, entries: Mapping[str, object] | None, max_key_length: int, max_value_length: int
) -> dict[str, str]:
    if entries is None:
        return {}
    if not isinstance(entries, Mapping):
        raise TypeError(f"{option} must be a dict, not {type(entries).__name__}.")
    validated = {}
    for key, value in entries.items():
        _validate_key(option, key, max_key_length)
        text = str(value)
        if len(text) > max_value_length:
            raise ValueError(
                f"{option}[{key!r}] has {len(text)} characters, and the limit in MLflow is "
                f"{max_value_length}."
            )
        if re.search("[\0\ud800-\udfff]", text):
            raise ValueError(f"{option}[{key!r}] contains a NUL character or a lone surrogate.")
        validated[key] = text
    return validated


def _validate_key(option: str, key: object, max_length: int) -> None:
    if not isinstance(key, str):
        raise TypeError(f"The keys of {option} must be strings, but got {key!r}.")
    if not 0 < len(key) <= max_length:
        requirement = f"must have 1 to {max_length} characters"
    elif not re.fullmatch(rf"[\w{re.escape(_PUNCTUATION)}]+", key):
        requirement = f"may contain only letters, digits and the characters {_PUNCTUATION!r}"
    elif posixpath.normpath(key) != key or key == "." or key.startswith(("..", "/")):
        requirement = "must be a normalized relative path, because MLflow can use it as a file name"
    elif key.startswith(RESERVED_PREFIX):
        requirement = f"must not start with {RESERVED_PREFIX!r}, which is reserved"
    else:
        return
    raise ValueError(f"The key {key!r} of {option} {requirement}.")
