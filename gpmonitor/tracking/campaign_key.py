"""Matches a host's trials to a stored campaign.

A study and its copies have the same root key. Each fork takes the hash of the last key in use, so
the branches form a chain. A trial is identified by its number and its completion time.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from gpmonitor.adapter import HostAdapter
from gpmonitor.campaign import Campaign, Trial
from gpmonitor.records import Record
from gpmonitor.storage.campaign_store import CampaignStore, StepVersion, extract_observed_values
from gpmonitor.storage.failover import FailoverStore
from gpmonitor.storage.fork import CommonHistory
from gpmonitor.storage.serialization import MetadataKey
from gpmonitor.storage.writer import Writer
from gpmonitor.tracking.host_errors import wrap_host_errors
from gpmonitor.tracking.recorder import StepRecorder
from gpmonitor.utils.redaction import hash_text

MAX_STEPS_LOST_IN_CRASH = 4
# Hosts store local times. All time zones agree on the time modulo a quarter of an hour.
QUARTER_HOUR_SECONDS = 900
TIME_TOLERANCE_SECONDS = 1e-5
AX_JSON_DECIMALS = 10


@dataclass(frozen=True)
class HistoryMatch:
    """How one recorded campaign compares with the host's trials."""

    common_count: int  # trials that some version of a step records
    exact_count: int  # trials that the current version records, with the same values
    conflicts: list[tuple[int, float]]  # step and time of each current version that the host lacks
    can_resume: bool

    @property
    def rank(self) -> tuple[int, bool, int, int]:
        return self.common_count, self.can_resume, self.exact_count, -len(self.conflicts)


def open_campaign(
    recorder: StepRecorder,
    adapter: HostAdapter,
    name: str,
    started: float,
    *,
    diverged: bool = False,
) -> None:
    """Resume the branch that records the host's trials, or fork the closest one.

    `diverged` says that the open campaign has just received a step of another branch.
    """
    library = adapter.library
    session = recorder.session
    find_campaigns = partial(session.failover.find_campaigns, name, library)
    root_key = _get_root_key(session.failover, name, library, started)
    rejected_keys = {session.read_store(lambda store: store.key)} if diverged else set()
    compare = partial(compare_history, session.writer, adapter, allow_crash=not diverged)
    while True:
        known_keys = find_campaigns(lambda store: True, None).keys() | rejected_keys
        keys = list(takewhile(known_keys.__contains__, _generate_branch_keys(root_key)))
        matches: dict[str, HistoryMatch] = find_campaigns(compare, keys)
        closest = max((k for k in keys if k in matches), key=lambda k: matches[k].rank, default="")
        if closest and matches[closest].can_resume and closest not in rejected_keys:
            key = closest
            recorder.open_campaign(key, name, library)
        else:
            key = next(k for k in _generate_branch_keys(root_key) if k not in known_keys)
            extract = partial(_extract_common_history, adapter)
            history = find_campaigns(extract, [closest]).get(closest)
            recorder.open_campaign(key, name, library, history)
        # Another process may have written to this campaign since it was compared.
        if (match := session.read_store(compare)).can_resume:
            break
        rejected_keys.add(key)

    def save_metadata(store: CampaignStore) -> None:
        store.set_metadata(MetadataKey.LOST_STEPS, match.conflicts or None)
        if store.get_metadata(MetadataKey.START_TIME) is None:
            store.set_metadata(MetadataKey.START_TIME, started)

    session.write_store(save_metadata)


def compare_history(
    writer: Writer, adapter: HostAdapter, store: CampaignStore, *, allow_crash: bool = False
) -> HistoryMatch:
    """Compare the stored steps with the host's trials. `allow_crash` tolerates a few lost ones."""
    versions_by_step = store.get_step_versions()
    # Read the host after the journal, so that it has every trial that other workers have recorded.
    with wrap_host_errors():
        trials = {trial.number: trial for trial in adapter.campaign().trials}
    common_count = 0
    exact_count = 0
    conflicts = []
    for step, versions in versions_by_step.items():
        own_versions = _select_own_versions(versions, trials.get(step))
        if own_versions:
            common_count += 1
        if versions[-1] not in own_versions:
            conflicts.append((step, versions[-1].time))
        elif values_match(versions[-1].results, trials[step]):
            exact_count += 1
    known_lost = {tuple(entry) for entry in store.get_metadata(MetadataKey.LOST_STEPS) or ()}
    newly_lost = set(conflicts) - known_lost
    numbers_by_time = {trial.finished: trial.number for trial in trials.values()}
    is_renumbered = any(numbers_by_time.get(time, step) != step for step, time in newly_lost)
    can_resume = not newly_lost or (
        allow_crash
        and len(newly_lost) <= MAX_STEPS_LOST_IN_CRASH
        and not is_renumbered
        and writer.get_last_status(store) == "crashed"
    )
    return HistoryMatch(common_count, exact_count, conflicts, can_resume)


def contains_records(campaign: Campaign, records: Collection[Record]) -> bool:
    """Whether each record describes a trial of this campaign, with the same values."""
    trials = {trial.number: trial for trial in campaign.trials}
    return all(
        (trial := trials.get(record.step)) is not None
        and is_same_time(record.time, trial.finished)
        and (record.state != "excluded" or not trial.values)
        and all(
            _is_same_value(value, trial.values.get(name, value))
            for name, value in extract_observed_values(record).items()
        )
        for record in records
    )


def is_same_time(recorded: float, current: float) -> bool:
    """Compare completion times, ignoring the time zone and a fraction that storage has dropped."""
    tolerance = 1 if recorded.is_integer() or current.is_integer() else TIME_TOLERANCE_SECONDS
    return abs(math.remainder(recorded - current, QUARTER_HOUR_SECONDS)) < tolerance


def values_match(recorded: Mapping[str, float] | None, trial: Trial) -> bool:
    values = {name: value for name, value in trial.values.items() if math.isfinite(value)}
    if recorded is None or recorded.keys() != values.keys():
        return False
    return all(_is_same_value(old, values[name]) for name, old in recorded.items())


def _is_same_value(recorded: float, current: float) -> bool:
    """Ax's JSON keeps ten decimals, and that rounding is no correction."""
    return math.isclose(current, recorded) or math.isclose(
        current, round(recorded, AX_JSON_DECIMALS)
    )


def _get_root_key(failover: FailoverStore, name: str, library: str, started: float) -> str:
    timestamp = (
        started if started.is_integer() else round(started * 1e6) % (QUARTER_HOUR_SECONDS * 10**6)
    )
    key = hash_text(f"{library}\0{name}\0{timestamp}", 32)
    if started.is_integer():  # Ax's SQL storage drops the fraction
        start_times = failover.find_campaigns(
            name, library, lambda store: store.get_metadata(MetadataKey.START_TIME), None
        )
        key = next((k for k in reversed(start_times) if math.floor(start_times[k]) == started), key)
    return key


def _generate_branch_keys(key: str) -> Iterator[str]:
    while True:
        yield key
        key = hash_text(key, 32)


def _select_own_versions(versions: Sequence[StepVersion], trial: Trial | None) -> list[StepVersion]:
    """Return the versions that record `trial`, without later corrections that it lacks."""
    if trial is None:
        return []
    own = [version for version in versions if is_same_time(version.time, trial.finished)]
    agreeing = [index for index, version in enumerate(own) if values_match(version.results, trial)]
    return own[: agreeing[-1] + 1] if agreeing else own


def _extract_common_history(adapter: HostAdapter, parent: CampaignStore) -> CommonHistory:
    versions_by_step = parent.get_step_versions()
    with wrap_host_errors():
        trials = adapter.campaign().trials
    common_sequences = {
        version.sequence
        for trial in trials
        for version in _select_own_versions(versions_by_step.get(trial.number, ()), trial)
    }
    proposals = parent.list_metadata(MetadataKey.PROPOSAL_PREFIX)
    return CommonHistory.extract(
        parent, lambda event: event.sequence in common_sequences, proposals
    )
