"""A user's text in the run's description survives every update."""

import random
import re

import pytest
from markdown_it import MarkdownIt

from gpmonitor.sinks.mlflow.description import DESCRIPTION_TAG, merge_description
from gpmonitor.sinks.mlflow.sink import MlflowSink
from gpmonitor.storage.delivery_state import (
    MlflowDestination,
    MlflowState,
)
from tests.helpers.records import make_alert, make_record

NOTE = "NOTE: pump *B* replaced"
UNMARKED_DESCRIPTION = (
    "[Read the report](#/experiments/1/runs/ab/artifacts/gpmonitor-report.html?workflowType=x) · "
    "[See the charts](#/experiments/1/runs/ab/model-metrics?workflowType=x)\n\n"
    "**yield: trust.** \n\n**warning**, low\\_r2: R² is low. Look."
)
EDITS = {
    "before": lambda text: f"{NOTE}\n\n{text}",
    "after": lambda text: f"{text}\n\n{NOTE}",
    "line start": lambda text: text.replace("**warning", f"{NOTE} **warning"),
    "line end": lambda text: f"{text} {NOTE}",
    "between": lambda text: text.replace("\n\n", f"\n\n{NOTE}\n\n", 1),
    "crlf": lambda text: f"{text}\n\n{NOTE}".replace("\n", "\r\n"),
    "replace all": lambda text: NOTE,
    "inside": lambda text: text.replace("is low", f"is {NOTE} low"),
}


@pytest.mark.parametrize("has_markers", [True, False])
@pytest.mark.parametrize("edit", EDITS)
def test_a_note_survives_and_generated_text_is_replaced(
    campaign_store, shared_store, edit, has_markers
):
    uri, client = shared_store
    state = MlflowState()
    sink = MlflowSink(campaign_store, MlflowDestination.from_tracking_uri(uri), uri)

    def send_step(number, verdict):
        campaign_store.append_event("step", make_record(number, verdict=verdict))
        sink.send_backlog(state, is_final=False)
        return client.get_run(state.run_id).data.tags[DESCRIPTION_TAG]

    campaign_store.append_event("alert", make_alert())
    original = send_step(0, "trust")
    edited = EDITS[edit](original if has_markers else UNMARKED_DESCRIPTION)
    client.set_tag(state.run_id, DESCRIPTION_TAG, edited)
    campaign_store.append_event("alert", make_alert(state="resolved"))
    updated = send_step(1, "caution")
    assert updated.count(NOTE) == updated.count("See the charts") == 1
    assert re.findall(r"yield: (\w+)", updated) == ["caution"]
    # The firing alert's paragraph remains only if the edit made it user text.
    assert updated.count("**warning**") == int(edit == "inside")
    assert updated.count("**resolved**") == 1
    assert updated.count("Look.") == updated.count("**warning**") + 1
    assert updated.startswith(NOTE) == (edit in ("before", "replace all"))
    assert send_step(2, "caution") == updated


def test_text_inserted_at_any_offset_survives(campaign_store):
    generator = random.Random(0)
    original = merge_description("", ["[a](#/b)", "**y: trust.** Good."], campaign_store)
    for offset in range(len(original) + 1):
        note = f"NOTE{generator.random()}"
        edited = original[:offset] + note + original[offset:]
        merged = merge_description(edited, ["**y: caution.**"], campaign_store)
        assert merged.count(note) == merged.count("caution") == 1
        assert merge_description(merged, ["**y: caution.**"], campaign_store) == merged


@pytest.mark.parametrize("note_length", [0, 7000, 7990, 8000])
def test_generated_text_is_dropped_at_the_tag_limit(campaign_store, note_length):
    merged = merge_description("n" * note_length, ["**y** " + "x" * 300] * 40, campaign_store)
    assert merged.startswith("n" * note_length) and len(merged) <= 8000
    assert ("**y**" in merged) == (note_length <= 7000)


def test_markers_render_as_no_text(campaign_store):
    html = MarkdownIt().render(merge_description("", ["**y** ends in \\"], campaign_store))
    assert re.sub(r"<[^>]+>", "", html).strip() == "y ends in"
