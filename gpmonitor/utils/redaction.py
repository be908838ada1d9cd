"""Removes the passwords and tokens of URLs from text that is stored or shown."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote, unquote, unquote_plus, urlsplit

lazy from sqlalchemy import URL, make_url
lazy from sqlalchemy.exc import ArgumentError

_URL = re.compile(r"\b([A-Za-z][\w+.-]*)://[^\s'\"<>]+")
_DATABASE_URI = re.compile(r"(postgresql|mysql|mssql|sqlite)(\+\w+)?://")  # MLflow's dialects
_URL_VARIABLES = ("GPMONITOR_NOTIFY", "MLFLOW_TRACKING_URI")
_TOKEN_VARIABLES = ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN", "DATABRICKS_TOKEN")
_MIN_TOKEN_LENGTH = 6  # shorter parts of a URL are words such as "api"; masking them garbles text


def hash_text(text: str, length: int = 8) -> str:
    """Return the first `length` hexadecimal digits of the SHA-256 of `text`."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:length]


def strip_credentials(uri: str) -> str:
    """Return a tracking URI without its user, password and query.

    Raises:
        ValueError: The credentials cannot be separated from the address.
    """
    scheme, separator, remainder = uri.partition("://")
    if not separator:  # a file path, or "databricks"
        return uri
    if remainder.startswith("/"):  # no authority, so only the query can hold credentials
        return uri.partition("?")[0]
    # The parsers' own errors quote the port, which in a malformed URI is part of the password.
    with suppress(ValueError, ArgumentError):
        if _DATABASE_URI.match(uri):
            return _strip_database_credentials(uri)
        return f"{scheme}://{_get_host(uri)}{urlsplit(uri).path}"
    raise ValueError(
        "The MLflow tracking URI has no valid host and port (its text is not shown, as it may "
        "hold a secret). Percent-encode any @ / ? # in the password, as in %40 for @."
    )


def _strip_database_credentials(uri: str) -> str:
    url = make_url(uri)
    after_password = uri.partition("://")[2].partition(":")[2].partition("@")[2]
    if url.password is not None and re.match(r"[^/=]*@", after_password):
        raise ValueError("The password contains an unescaped @.")
    return str(URL.create(url.drivername, host=url.host, port=url.port, database=url.database))


def _get_host(url: str) -> str:
    """Return `host[:port]`. Raise ValueError if an HTTP URL's password ends the authority early."""
    parts = urlsplit(url)
    if parts.scheme in ("http", "https") and (
        not parts.hostname
        or parts.port == 0
        or re.match(r"[^=]*@", parts.query)
        or "@" in parts.fragment
    ):
        raise ValueError("The URL has no valid host and port.")
    return parts.netloc.rpartition("@")[2]


def redact_secrets(text: str, urls: Iterable[str] = ()) -> str:
    """Truncate each URL in `text` to its host, and mask the secret parts of known URLs.

    Args:
        text: A message that may contain secrets.
        urls: URLs whose parts are masked wherever they occur, like those in the environment.
    """
    environment_urls = (url for name in _URL_VARIABLES for url in os.environ.get(name, "").split())
    secrets = {
        encoding
        for url in (*urls, *environment_urls)
        for secret in _find_secrets(url)
        for encoding in (secret, unquote(secret), quote(secret))
    }
    secrets |= {token for name in _TOKEN_VARIABLES if (token := os.environ.get(name))}
    for secret in sorted(secrets, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return _URL.sub(_truncate_url, text)


def format_exception(error: BaseException, urls: Iterable[str] = ()) -> str:
    """Return the exception's type and message as one short, redacted line."""
    text = redact_secrets(f"{type(error).__name__}: {error}", urls)
    return " ".join(text.split())[:400]


def _truncate_url(url: re.Match[str]) -> str:
    with suppress(ValueError):
        if url[0].startswith(f"{url[1]}:///"):
            return strip_credentials(url[0])
        # Services such as slack:// put a token where the host would be.
        if url[1] in ("http", "https"):
            return f"{url[1]}://{_get_host(url[0])}"
    return f"{url[1]}://***"


def _find_secrets(url: str) -> list[str]:
    """Return each substring of `url` that may be secret, even if `url` is malformed."""
    scheme, separator, remainder = url.partition("://")
    passwords = [
        password
        for form in (url, unquote_plus(url))  # ODBC nests a connection string in the query
        for password in re.findall(r"(?i)(?:pass\w*|pwd)=([^&;]+)", form)
    ]
    if not separator or remainder.startswith("/"):
        return passwords
    with suppress(ValueError, ArgumentError):
        parsed = make_url(url) if _DATABASE_URI.match(url) else urlsplit(url)
        passwords.append(parsed.password or "")
        if scheme in ("http", "https"):
            remainder = remainder.replace(_get_host(url), "", 1)
    login, _, remainder = remainder.rpartition("@")
    parts = re.split(r"[/?&=:,#]", f"{login}/{remainder}")
    tokens = [part for part in parts if len(part) >= _MIN_TOKEN_LENGTH]
    return [secret for secret in (*tokens, *passwords, login.partition(":")[2]) if secret]
