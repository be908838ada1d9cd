"""Runs a sink in the test's process, as the sender does."""

from gpmonitor.sinks.delivery import DeliveryWorker
from gpmonitor.sinks.registry import create_sink
from gpmonitor.storage.delivery_state import MlflowState


def send_backlog(store, destination, *, is_final=True):
    """Deliver to an MLflow destination with a new worker, and return the stored state."""
    worker = DeliveryWorker(create_sink(store, destination, destination.tracking_uri))
    worker.deliver_all(is_final=is_final)
    return MlflowState.load(store, destination)
