import ssl
import uuid

import pytest
import trustme

from gpmonitor.storage.journal import Journal
from tests.helpers.servers import WebhookServer, run_server


@pytest.fixture
def campaign_store(tmp_path):
    return Journal(tmp_path / "gpmonitor.db").open_campaign(uuid.uuid4().hex, "screen", "optuna")


@pytest.fixture
def listener():
    with run_server(WebhookServer()) as server:
        yield server


@pytest.fixture
def tls_listener(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "authority.pem"))
    server = WebhookServer()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = server.url.replace("http", "https")
    with run_server(server):
        yield server


@pytest.fixture(scope="session")
def shared_store(tmp_path_factory):
    """A store's URI and a client. The directory name needs quoting in a URI and in a shell."""
    from gpmonitor.sinks.config import format_sqlite_uri
    from gpmonitor.sinks.mlflow.runs import create_client

    uri = format_sqlite_uri(tmp_path_factory.mktemp("store") / "50% a?b" / "mlflow.db")
    return uri, create_client(uri)
