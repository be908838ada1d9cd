"""Implements `gpmonitor status --stale-after`."""

import re
import time

from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.serialization import MetadataKey

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_duration(text: str) -> float:
    """Return the seconds in a duration such as "90m", or raise a ValueError."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text.strip())
    if match is None or float(match[1]) == 0:
        raise ValueError(
            "--stale-after must be a positive number and a unit (s, m, h, d or w), such as 90m, "
            f"12h or 2d, but got {text!r}."
        )
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def is_stale(store: CampaignStore, max_idle_seconds: float) -> bool:
    """Return whether the campaign is unfinished, and its last step is older than the limit."""
    _, last_step_time = store.get_step_count_and_time()
    if last_step_time is None or time.time() - last_step_time <= max_idle_seconds:
        return False
    # A killed process leaves the status "open". A daily script closes, and leaves pending trials.
    writer = store.get_metadata(MetadataKey.LAST_WRITER)
    if writer is not None and writer["status"] != "closed":
        return True
    return any(trial.state == "pending" for trial in store.get_trials())
