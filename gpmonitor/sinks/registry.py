"""The sink class of each type of destination."""

from typing import Any

from gpmonitor.sinks.base import Sink
from gpmonitor.sinks.mlflow.sink import MlflowSink
from gpmonitor.sinks.notifications import NotificationSink
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.delivery_state import Destination, MlflowDestination, UrlDestination

type AnySink = Sink[Any, Any]

SINK_CLASSES: dict[type[Destination], type[AnySink]] = {
    MlflowDestination: MlflowSink,
    UrlDestination: NotificationSink,
}


def create_sink(store: CampaignStore, destination: Destination, address: str) -> AnySink:
    """Return a sink that delivers `store` to `destination`, whose full URL is `address`."""
    return SINK_CLASSES[type(destination)](store, destination, address)
