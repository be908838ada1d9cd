import tempfile
from contextlib import ExitStack

import pytest

from tests.helpers.servers import (
    WebhookServer,
    find_postgres_programs,
    run_mlflow_server,
    run_postgres_server,
    run_server,
)


@pytest.fixture(autouse=True)
def isolated_temporary_directory(tmp_path, monkeypatch):
    """Isolate the fallback journals, which are created in the temporary directory."""
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", str(directory))


@pytest.fixture
def listener():
    with run_server(WebhookServer()) as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    """A base URL without a database name, or None if PostgreSQL is not installed."""
    with ExitStack() as stack:
        yield find_postgres_programs() and stack.enter_context(
            run_postgres_server("mlflow", "optuna")
        )


@pytest.fixture(scope="session")
def server(postgres, tmp_path_factory):
    """The URI of one MLflow server for all tests, on PostgreSQL if it is installed."""
    directory = tmp_path_factory.mktemp("mlflow")
    store = f"{postgres}mlflow" if postgres else f"sqlite:///{directory}/mlflow.db"
    with run_mlflow_server(directory, store) as uri:
        yield uri


@pytest.fixture(scope="session")
def client(server):
    from mlflow import MlflowClient

    client = MlflowClient(server)
    client.search_experiments()  # the server's first query is slow, and some tests have timeouts
    return client
