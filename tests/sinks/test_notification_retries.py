"""Partial delivery and Retry-After, against a real SMTP server and a real HTTP listener."""

import time
from email.utils import formatdate
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests

from gpmonitor.sinks import channels, notifications
from gpmonitor.sinks.base import DeliveryError
from gpmonitor.storage.delivery_state import (
    DeliveryState,
    UrlDestination,
    load_retry_time,
    register_destinations,
)
from tests.helpers.records import make_alert
from tests.helpers.servers import run_smtp_server


def send_after_restart(campaign_store, url):
    """Make a final attempt with empty in-memory caches, and return whether it succeeded."""
    notifications._url_caches.clear()
    try:
        notifications.NotificationSink(
            campaign_store, UrlDestination.from_url(url), url
        ).send_backlog(DeliveryState(), is_final=True)
    except DeliveryError:
        return False
    return True


def get_labels(inbox, address):
    return [mail["Subject"].split()[0] for mail in inbox if address in mail.recipients]


@pytest.fixture(autouse=True)
def clear_url_caches():
    yield
    notifications._url_caches.clear()  # a later listener may get the same port


@pytest.mark.parametrize(
    "recipients",
    [
        "to=me@example.org,gone@example.org",
        "to=me@example.org&cc=gone@example.org",
        "to=gone@example.org&bcc=me@example.org",
    ],
)
def test_a_rejected_recipient_neither_repeats_nor_blocks_mail_to_others(campaign_store, recipients):
    rejected = {"gone@example.org"}
    with run_smtp_server(rejected) as (port, inbox):
        url = f"mailto://127.0.0.1:{port}?from=gp@example.org&{recipients}"
        register_destinations(campaign_store, [UrlDestination.from_url(url)])
        for state in ("firing", "resolved"):
            campaign_store.append_event("alert", make_alert(state=state))
            assert not send_after_restart(campaign_store, url)
        assert get_labels(inbox, "me@example.org") == ["[warning]", "[resolved]"]
        assert "example.org" not in str(campaign_store.list_metadata())
        rejected.clear()
        assert send_after_restart(campaign_store, url)
    for address in ("me@example.org", "gone@example.org"):
        assert get_labels(inbox, address) == ["[warning]", "[resolved]"]
    assert UrlDestination.from_url(url).count_backlog(campaign_store) == 0
    assert not campaign_store.list_metadata("targets")


def test_each_slack_channel_gets_an_alerts_messages_once_and_in_order(
    campaign_store, listener, monkeypatch
):
    from apprise.plugins.slack import NotifySlack

    monkeypatch.setattr(NotifySlack, "webhook_url", listener.url)
    monkeypatch.setattr(NotifySlack, "request_rate_per_sec", 0)
    url = "slack://T0AAAAAAA/B0BBBBBBB/CCCCCCCCCCCC/#a/#b"

    def get_deliveries():
        return [(body["channel"], "resolved" in str(body)) for body in listener.received]

    listener.get_status = lambda body: (
        500 if body["channel"] == "#b" and "resolved" not in str(body) else 200
    )
    for state in ("firing", "resolved"):
        campaign_store.append_event("alert", make_alert(state=state))
    assert not send_after_restart(campaign_store, url)
    assert get_deliveries() == [("#a", False), ("#a", True)]
    listener.get_status = lambda body: 200
    assert send_after_restart(campaign_store, url)
    assert get_deliveries()[2:] == [("#b", False), ("#b", True)]


@pytest.mark.parametrize(
    ("scheme", "status", "is_date"),
    [("http", 429, False), ("http", 503, True), ("json", 429, False)],
)
def test_retry_after_holds_across_restarts_and_campaigns(
    campaign_store, listener, monkeypatch, scheme, status, is_date
):
    url, start_time = listener.url.replace("http", scheme), time.time()
    header = formatdate(start_time + 3600, usegmt=True) if is_date else "3600"
    listener.get_status = lambda body: status
    listener.response_headers = {"Retry-After": header}
    other_store = campaign_store.journal.open_campaign("other", "other", "ax")
    for campaign in (campaign_store, campaign_store, other_store):
        campaign.append_event("alert", make_alert(f"rule_{campaign.get_last_sequence()}"))
        assert not send_after_restart(campaign, url)
    assert listener.request_count == 1
    retry_time = load_retry_time(campaign_store, UrlDestination.from_url(url))
    assert start_time + 3599 <= retry_time <= time.time() + 3600
    listener.get_status = lambda body: 200
    monkeypatch.setattr(time, "time", lambda: retry_time + 1)
    assert send_after_restart(campaign_store, url) and len(listener.received) == 2


@pytest.mark.parametrize("header", ["0", "soon", "-5", "Wed, 21 Oct 2015 07:28:00 GMT"])
def test_an_invalid_or_past_retry_after_is_ignored(campaign_store, listener, header):
    statuses = iter([429, 200])
    listener.get_status = lambda body: next(statuses)
    listener.response_headers = {"Retry-After": header}
    campaign_store.append_event("alert", make_alert())
    assert send_after_restart(campaign_store, listener.url) and len(listener.received) == 1


@pytest.mark.parametrize(
    "endpoint",
    [
        "https://default1.2b.environment.api.powerplatform.com:443/powerautomate/automations/direct",
        "https://default1.2b.environment.api.powerplatform.com/powerautomate/automations/direct/cu/12",
    ],
)
def test_a_native_teams_url_keeps_its_endpoint(endpoint, monkeypatch):
    endpoint += "/workflows/0a1b2c/triggers/manual/paths/invoke"
    query = "api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=Ab-c_D9"
    prepared_requests = []

    def record_request(session, request, **options):
        prepared_requests.append(request)
        raise requests.ConnectionError

    monkeypatch.setattr(requests.Session, "send", record_request)  # nothing leaves the process
    with pytest.raises(DeliveryError):
        channels.send_message(
            f"{endpoint}?{query}", channels.Message("id", "screen", "", make_alert(), None)
        )
    (request,) = prepared_requests
    assert request.url.partition("?")[0] == endpoint and "AdaptiveCard" in request.body
    assert dict(parse_qsl(urlsplit(request.url).query)) == dict(parse_qsl(query))
