"""Reads and validates notification URLs."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from urllib.parse import urlsplit

from gpmonitor.sinks.launcher import build_module_command


def get_environment_urls() -> list[str]:
    """Return `GPMONITOR_NOTIFY`, split at whitespace and at each comma that a URL follows."""
    text = os.environ.get("GPMONITOR_NOTIFY", "")
    return [url for url in re.split(r",?\s+|,(?=[A-Za-z][\w+.-]*://)", text) if url]


def validate_urls(urls: Sequence[str], option_name: str) -> None:
    """Check that a message can be addressed to each URL.

    Raises:
        ValueError: A URL is malformed. The message gives its position in `option_name`.
    """
    service_urls = [url for url in urls if _has_scheme(url) and not is_http_url(url)]
    is_accepted = dict(zip(service_urls, _check_with_apprise(service_urls), strict=True))
    for position, url in enumerate(urls, 1):
        if not _has_scheme(url):
            cause = "is not a URL"
        elif is_http_url(url) and not _has_host(url):
            cause = "has no valid host and port"
        elif not is_accepted.get(url, True):
            cause = f"is not a {url.partition('://')[0]}:// URL that Apprise accepts"
        else:
            continue
        raise ValueError(
            f"Entry {position} of {option_name} {cause} (its text is not shown, as it may hold a "
            "secret). Give an https:// webhook, or an Apprise URL such as slack://... or "
            "mailtos://..."
        )


def is_http_url(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def _has_scheme(url: str) -> bool:
    return re.match(r"[A-Za-z0-9][\w+.-]{0,20}://", url) is not None


def _has_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0 and not re.search(r"\s", parts.netloc)
    except ValueError:
        return False


def _check_with_apprise(urls: list[str]) -> list[bool]:
    """Use a child process, because importing Apprise adds logging levels, and it logs bad URLs."""
    if not urls:
        return []
    command, environment = build_module_command("gpmonitor.sinks.channels")
    child = subprocess.run(
        command, env=environment, input=json.dumps(urls), capture_output=True, text=True
    )
    if child.returncode:  # the sender will fail in the same way, and report the error
        return [True] * len(urls)
    return list(json.loads(child.stdout.splitlines()[-1]))
