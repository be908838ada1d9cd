import random
from urllib.parse import quote

import pytest
from sqlalchemy import make_url

from gpmonitor.utils.redaction import redact_secrets, strip_credentials


@pytest.mark.parametrize(
    ("uri", "public"),
    [
        ("https://ann:pw@host:5000/mlflow", "https://host:5000/mlflow"),
        ("https://token@host", "https://host"),
        ("postgresql://ann:p/w#?x=4@host/db", "postgresql://host/db"),
        ("mssql+pyodbc://ann@lab:pw@[::1]:1433/db", "mssql+pyodbc://[::1]:1433/db"),
        ("mssql+pyodbc:///?odbc_connect=PWD%3Dpw", "mssql+pyodbc:///"),
        ("https://hub/user/ana@lab/proxy/5000", "https://hub/user/ana@lab/proxy/5000"),
        ("https://ann:p@w@hub/ana@lab", "https://hub/ana@lab"),
        ("databricks://scope:prefix", "databricks://scope:prefix"),
        ("postgresql://host/db?user=ann&password=p@w", "postgresql://host/db"),
        ("sqlite:////home/ann@lab/mlflow.db", "sqlite:////home/ann@lab/mlflow.db"),
        ("databricks", "databricks"),
    ],
)
def test_a_tracking_uri_loses_its_credentials(uri, public):
    assert strip_credentials(uri) == public


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://ann:p@hunter2@host/db",
        "postgresql://ann:p@hunter2?x@host/db",
        "postgresql://ann:hunter2",
        "https://ann:hunter2?p=4@host",
        "https://ann:hunter2/x@host",
        "https://ann:12#hunter2@host",
    ],
)
def test_an_ambiguous_uri_is_rejected_without_its_text(uri):
    with pytest.raises(ValueError, match="tracking URI") as caught:
        strip_credentials(uri)
    assert "hunter2" not in str(caught.value) + redact_secrets(f"cannot open {uri}")
    assert caught.value.__context__ is None


def test_any_password_that_sqlalchemy_reads_is_removed():
    generator = random.Random(0)
    for _ in range(300):
        password = "Q" + "".join(generator.choices("?/#:=&;[]+ Z9", k=generator.randrange(8)))
        for encoded in (password, quote(password + "@", safe="")):
            uri = f"postgresql://ann:{encoded}@host:5432/db?sslmode=require"
            assert strip_credentials(uri) == "postgresql://host:5432/db"
            assert "Q" not in redact_secrets(f"{uri} refused {make_url(uri).password}", [uri])


@pytest.mark.parametrize(
    ("text", "known"),
    [
        ("login hunter2 failed", ["mssql+pyodbc:///?odbc_connect=UID%3Dann%3BPWD%3Dhunter2%3B"]),
        ("POST https://hooks.example.org/a/hunter2 failed", []),
        ("POST https://example.org?key=hunter2 failed", []),
        ("slack://hunter2/b/c failed", []),
        ("postgresql://ann:hunter2@host/db failed", []),
        ("url: /a/hunter2 failed", ["https://example.org/a/hunter2"]),
        ("login hunter2! failed", ["mailtos://ann:hunter2%21@example.org"]),
        ("https://ann:a hunter2@host failed", ["https://ann:a hunter2@host"]),
    ],
)
def test_no_secret_is_left_in_a_message(text, known):
    assert "hunter2" not in redact_secrets(text, known) and redact_secrets(text, known).endswith(
        "failed"
    )


def test_secrets_in_the_environment_are_known(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "hunter2/+=")
    assert redact_secrets("Bearer hunter2/+= was refused") == "Bearer *** was refused"
