"""The user's tags and params."""

import random

import pytest
from mlflow.exceptions import MlflowException
from mlflow.utils.validation import _validate_param

from gpmonitor.sinks.manager import DeliveryManager
from gpmonitor.sinks.mlflow.user_data import validate_params
from gpmonitor.sinks.sync import sync_campaign
from gpmonitor.storage.delivery_state import get_mlflow_state
from tests.helpers.records import make_record


def create_manager(**options):
    return DeliveryManager(
        mlflow=False, tracking_uri=None, experiment=None, run_id=None, urls=(), **options
    )


@pytest.mark.parametrize(
    ("option", "key", "value"),
    [
        ("tags", "gpmonitor.verdict", 1),
        ("tags", "mlflow.note.content", 1),
        ("tags", "long", "x" * 8001),
        ("params", "gpmonitor.campaign", 1),
        ("params", "a?b", 1),
        ("params", "seed", "\0"),
    ],
    ids=range(6),
)
def test_an_invalid_entry_raises_and_names_its_key(option, key, value):
    with pytest.raises(ValueError, match=repr(key).replace("?", r"\?")):
        create_manager(**{option: {key: value}})


def test_key_validation_agrees_with_mlflow():
    generator = random.Random(0)
    for _ in range(1000):
        key = "".join(generator.choices("aé/.. -:?\n", k=generator.randint(1, 5)))
        try:
            _validate_param(key, "1")
        except MlflowException:
            with pytest.raises(ValueError):
                validate_params({key: 1})
        else:
            assert validate_params({key: 1}) == {key: "1"}


def test_sync_sends_tags_and_params_and_a_changed_param_becomes_a_tag(campaign_store, shared_store):
    uri, client = shared_store
    campaign_store.append_event("step", make_record(0))
    sessions = [({"arm": "a"}, {"seed": 1}), ({"arm": "b"}, {"seed": 2, "batch": 4})]
    for tags, params in sessions:
        create_manager(tags=tags, params=params).ensure_sender(campaign_store)
        assert [result.failed for result in sync_campaign(campaign_store, uri)] == [False]

    data = client.get_run(get_mlflow_state(campaign_store).run_id).data
    assert (data.params["seed"], data.params["batch"]) == ("1", "4")
    assert (data.tags["arm"], data.tags["gpmonitor.now.seed"]) == ("b", "2")
