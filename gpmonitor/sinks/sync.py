"""Sends a campaign's backlog from the current process, for `gpmonitor sync`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gpmonitor.sinks import config
from gpmonitor.sinks.delivery import DeliveryWorker
from gpmonitor.sinks.registry import SINK_CLASSES, AnySink, create_sink
from gpmonitor.sinks.urls import get_environment_urls
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.delivery_state import (
    FINGERPRINT_LENGTH,
    MLFLOW_SUBJECT,
    MlflowDestination,
    UrlDestination,
    get_destinations,
    get_mlflow_destination,
    register_destinations,
)
from gpmonitor.utils.redaction import hash_text, strip_credentials


@dataclass(frozen=True)
class SyncResult:
    subject: str
    backlog: int
    failed: bool
    message: str


def sync_campaign(store: CampaignStore, tracking_uri: str | None) -> Iterator[SyncResult]:
    """Make one final attempt for each destination, with the secrets in the environment.

    Args:
        store: The campaign.
        tracking_uri: An MLflow store that replaces the campaign's, and receives its whole history.
    """
    addresses = {UrlDestination.from_url(url).fingerprint: url for url in get_environment_urls()}
    _resolve_relative_store(store)
    for uri in filter(None, (os.environ.get("MLFLOW_TRACKING_URI"), tracking_uri)):
        try:
            candidate, full_uri = config.resolve_store(uri, Path.cwd())
        except ValueError as error:
            yield SyncResult(MLFLOW_SUBJECT, 0, True, str(error))
            continue
        if fingerprint := _register_store(store, candidate, redirect=uri == tracking_uri):
            addresses[fingerprint] = full_uri
    destinations = get_destinations(store)
    if mlflow_destination := get_mlflow_destination(store):
        addresses.setdefault(mlflow_destination.fingerprint, _get_stored_uri(mlflow_destination))
        # MLflow goes first, because notifications link to the run.
        destinations = {MLFLOW_SUBJECT: mlflow_destination} | destinations
    for subject, destination in destinations.items():
        if address := addresses.get(destination.fingerprint):
            yield from _sync_sink(create_sink(store, destination, address))
        elif not destination.is_retired and (backlog := destination.count_backlog(store)):
            variable = SINK_CLASSES[type(destination)].address_variable
            yield SyncResult(subject, backlog, True, f"Its URL is not in {variable}.")


def _sync_sink(sink: AnySink) -> Iterator[SyncResult]:
    DeliveryWorker(sink).deliver_all(is_final=True)
    state = sink.load_state()
    message = state.error or sink.format_instructions(state) or ""
    yield SyncResult(sink.destination.subject, sink.count_backlog(), bool(state.error), message)
    if not state.error:
        for subject, error in sink.get_errors(state).items():
            if error:
                yield SyncResult(subject, 1, True, error)


def _register_store(store: CampaignStore, new: MlflowDestination, *, redirect: bool) -> str | None:
    """Return the fingerprint of the campaign's MLflow destination if it is the store of `new`.

    With `redirect`, a destination in another store is replaced by `new`.
    """
    old = get_mlflow_destination(store)
    if old and (
        old.tracking_uri == new.tracking_uri
        or hash_text(old.tracking_uri, FINGERPRINT_LENGTH) == new.legacy_fingerprint
    ):
        new = replace(old, tracking_uri=new.tracking_uri)
    elif redirect:  # of the old destination, only the experiment's name is valid in another store
        experiment = old.experiment if old else None
        new = replace(new, experiment=experiment, workspace=config.get_workspace())
    else:
        return None
    return register_destinations(store, [new])[MLFLOW_SUBJECT].fingerprint


def _resolve_relative_store(store: CampaignStore) -> None:
    """Older journals hold relative file stores, which by default are beside the journal."""
    if (destination := get_mlflow_destination(store)) is None:
        return
    path = config.get_file_store_path(destination.tracking_uri)
    directory = store.journal.path.parent
    if path is not None and (directory / path).is_dir():
        uri = config.make_uri_absolute(destination.tracking_uri, directory)
        register_destinations(store, [replace(destination, tracking_uri=uri)])


def _get_stored_uri(destination: MlflowDestination) -> str:
    """Return the tracking URI, or "" if it is malformed and so may hold part of a password."""
    try:
        strip_credentials(destination.tracking_uri)
    except ValueError:
        return ""
    return destination.tracking_uri
