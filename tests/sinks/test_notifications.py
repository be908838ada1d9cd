"""Delivery of alerts to a real HTTP listener and a real SMTP server."""

import json

import pytest
from markdown_it import MarkdownIt

from gpmonitor.sinks import notifications
from gpmonitor.sinks.delivery import DeliveryWorker
from gpmonitor.sinks.registry import create_sink
from gpmonitor.storage.delivery_state import (
    DeliveryState,
    MlflowDestination,
    MlflowState,
    UrlDestination,
    register_destinations,
)
from tests.helpers.records import make_alert, make_record
from tests.helpers.servers import run_smtp_server

MARKUP = "<!channel> <b>bold</b> [a](b)"


def create_worker(campaign_store, url):
    destination = UrlDestination.from_url(url)
    return DeliveryWorker(
        create_sink(
            campaign_store,
            register_destinations(campaign_store, [destination])[destination.subject],
            url,
        )
    )


def get_transitions(listener):
    return [(body["rule"], body["state"]) for body in listener.received]


def test_a_webhook_gets_firing_and_resolving_once_with_a_link(
    campaign_store, listener, shared_store
):
    mlflow_destination = MlflowDestination.from_tracking_uri(shared_store[0])
    register_destinations(campaign_store, [mlflow_destination])
    worker = create_worker(campaign_store, listener.url)
    campaign_store.append_event("step", make_record(0))
    for state in ("firing", "resolved", "firing"):
        campaign_store.append_event(
            "alert", make_alert(state=state, outcome="yield", trials=(3,), parameters=("time",))
        )
    DeliveryWorker(
        create_sink(campaign_store, mlflow_destination, mlflow_destination.tracking_uri)
    ).deliver_all(is_final=True)
    assert worker.deliver_all(is_final=False)
    assert create_worker(campaign_store, listener.url).deliver_all(is_final=True)
    assert [state for _, state in get_transitions(listener)] == ["firing", "resolved", "firing"]
    assert len(set(listener.keys)) == 3
    first = listener.received[0]
    assert MlflowState.load(campaign_store, mlflow_destination).run_id in first.pop("link")
    assert first == {
        "version": 1,
        "idempotency_key": listener.keys[0],
        "campaign": "screen",
        "campaign_id": campaign_store.key,
        "rule": "low_r2",
        "severity": "warning",
        "state": "firing",
        "step": 0,
        "outcome": "yield",
        "trials": [3],
        "parameters": ["time"],
        "subject": "",
        "message": "R² is low.",
        "action": "Look.",
    }


def test_an_https_webhook_must_have_a_trusted_certificate(
    campaign_store, tls_listener, monkeypatch
):
    worker = create_worker(campaign_store, tls_listener.url)
    campaign_store.append_event("alert", make_alert())
    with monkeypatch.context() as patch:
        patch.delenv("REQUESTS_CA_BUNDLE")
        assert not worker.deliver_all(is_final=False)
    assert worker.deliver_all(is_final=True) and get_transitions(tls_listener) == [
        ("low_r2", "firing")
    ]


def test_a_repeat_has_the_same_idempotency_key(campaign_store, listener):
    worker = create_worker(campaign_store, listener.url)
    campaign_store.append_event("alert", make_alert())
    worker.deliver_all(is_final=False)
    # As if the sender was killed before it recorded the message.
    for name in campaign_store.list_metadata("sent"):
        campaign_store.set_metadata(name, None)
    notifications._url_caches.clear()
    worker.deliver_all(is_final=False)
    assert listener.keys == [listener.keys[0]] * 2


@pytest.mark.parametrize("status", [302, 404, 503])
def test_a_backlog_is_kept_and_arrives_in_order(campaign_store, listener, status):
    worker = create_worker(campaign_store, listener.url)
    destination = UrlDestination.from_url(listener.url)
    transitions = [("a", "firing"), ("b", "firing"), ("a", "resolved")]
    for rule, state in transitions:
        campaign_store.append_event("alert", make_alert(rule, state))
    listener.get_status = lambda body: status
    assert not worker.deliver_all(is_final=False)
    assert str(status) in DeliveryState.load(campaign_store, destination).error
    assert destination.count_backlog(campaign_store) == 3
    listener.get_status = lambda body: 200
    assert create_worker(campaign_store, listener.url).deliver_all(is_final=True)
    assert (
        get_transitions(listener) == transitions and destination.count_backlog(campaign_store) == 0
    )


def test_a_transient_error_is_retried_within_the_final_attempt(campaign_store, listener):
    worker, statuses = create_worker(campaign_store, listener.url), iter([500, 429, 200])
    listener.get_status = lambda body: next(statuses)
    campaign_store.append_event("alert", make_alert())
    assert worker.deliver_all(is_final=True) and len(listener.received) == 1


@pytest.mark.parametrize(("status", "expected_backlog"), [(400, 0), (500, 1)])
def test_a_message_that_always_fails_blocks_no_other(
    campaign_store, listener, status, expected_backlog
):
    worker = create_worker(campaign_store, listener.url)
    listener.get_status = lambda body: status if body["rule"] == "odd" else 200
    for rule in ("odd", "a", "b"):
        campaign_store.append_event("alert", make_alert(rule))
    worker.deliver_all(is_final=False)
    assert get_transitions(listener) == [("a", "firing"), ("b", "firing")]
    assert UrlDestination.from_url(listener.url).count_backlog(campaign_store) == expected_backlog
    assert bool(campaign_store.get_metadata("notices")) != bool(expected_backlog)


def test_a_new_url_receives_only_the_open_alerts(campaign_store, listener):
    for rule, state in [("old", "firing"), ("open", "firing"), ("old", "resolved")]:
        campaign_store.append_event("alert", make_alert(rule, state))
    worker = create_worker(campaign_store, listener.url)
    campaign_store.append_event("alert", make_alert("open", "resolved"))
    worker.deliver_all(is_final=True)
    assert get_transitions(listener) == [("open", "firing"), ("open", "resolved")]


def test_email_is_delivered_with_escaped_names(campaign_store):
    campaign_store = campaign_store.journal.open_campaign("ab", "run\r\nBcc: x@example.org", "ax")
    with run_smtp_server() as (port, inbox):
        worker = create_worker(
            campaign_store, f"mailto://127.0.0.1:{port}?from=gp@example.org&to=me@example.org"
        )
        campaign_store.append_event("alert", make_alert(message=MARKUP))
        assert worker.deliver_all(is_final=True)
    (message,) = inbox
    assert message["Subject"] == "[warning] run Bcc x example.org: low_r2" and not message["Bcc"]
    assert MARKUP in message.get_body(("plain",)).get_content()
    html = message.get_body(("html",))
    assert html is None or "<b>" not in html.get_content()


def test_names_are_escaped_for_slack(campaign_store, listener, monkeypatch):
    from apprise.plugins.slack import NotifySlack

    monkeypatch.setattr(NotifySlack, "webhook_url", listener.url)  # its address has no option
    campaign_store = campaign_store.journal.open_campaign("ab", MARKUP, "ax")
    worker = create_worker(
        campaign_store, "https://hooks.slack.com/services/T0AAAAAAA/B0BBBBBBB/CCCCCCCCCCCC"
    )
    campaign_store.append_event("alert", make_alert(message=MARKUP))
    assert worker.deliver_all(is_final=True)
    (body,) = listener.received
    assert "&lt;!channel&gt;" in json.dumps(body) and "<!channel>" not in json.dumps(body)


def test_teams_gets_a_card_with_escaped_names(campaign_store, tls_listener):
    campaign_store = campaign_store.journal.open_campaign("ab", MARKUP, "ax")
    worker = create_worker(
        campaign_store, f"workflow://127.0.0.1:{tls_listener.server_port}/workflow1/signature1"
    )
    campaign_store.append_event("alert", make_alert(message=MARKUP))
    assert worker.deliver_all(is_final=True)
    blocks = tls_listener.received[0]["attachments"][0]["content"]["body"]
    html = "".join(MarkdownIt().render(block.get("text", "")) for block in blocks)
    assert "low_r2" in html and "<b>" not in html and "<a " not in html
