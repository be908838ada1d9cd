import math

import numpy as np

from gpmonitor.records import Action, TrialRecord
from gpmonitor.storage.journal import Journal
from tests.helpers.records import make_alert, make_record


def test_events_and_metadata_are_read_back_for_their_own_campaign_only(store, journal_path):
    alert = make_alert(trials=(1, 2), parameters=("Temp (°C)",))
    action = Action(
        kind="correct", time=1.0, original_values={3: {"y": 9.0}}, new_values={3: {"y": 0.9}}
    )
    store.append_event("step", make_record(0))
    store.append_event("alert", alert)
    store.append_event("action", action)
    store.set_metadata("forecast 3", {"mean": 0.1})

    reopened = Journal(journal_path).open_campaign("ab", "screen", "optuna")
    assert reopened.get_records() == [make_record(0)]
    assert reopened.get_alerts() == [alert]
    assert reopened.get_actions() == [action]
    assert reopened.get_metadata("forecast 3") == {"mean": 0.1}
    other = Journal(journal_path).open_campaign("cd", "screen", "optuna")
    assert other.get_events() == []
    assert other.list_metadata() == {}


def test_revised_step_keeps_its_position(store):
    revised = make_record(0, loo_r2=9.0)
    without_model = make_record(3, verdict=None)
    for record in (make_record(1), make_record(0), make_record(2), revised, without_model):
        store.append_event("step", record)

    assert store.get_records() == [make_record(1), revised, make_record(2), without_model]
    assert store.get_records(last=3) == store.get_records()[1:]
    assert store.get_record(0) == revised
    assert store.get_latest_evaluation() == make_record(2)


def test_queries_accept_non_finite_metrics(store):
    record = make_record(0, observed=1 / 3, loo_r2=math.inf)
    store.append_event("step", record)

    assert store.get_latest_evaluation() == record
    assert store.get_observed_values() == {0: {"yield": 1 / 3}}
    assert store.get_step_count_and_time() == (1, record.time)


def test_trials_are_replaced_deleted_and_sorted_by_number(store):
    store.save_trials(TrialRecord(number, "pending", {"x": 0.5}) for number in (10, 2, 9))
    params = {"depth": np.int64(3), "layers": (8, 8), "solver": None}
    store.save_trials([TrialRecord(2, "complete", params, {"y": math.inf}, feasible=False)])
    store.delete_trials([9])

    expected_params = {"depth": 3, "layers": "(8, 8)", "solver": None}
    assert store.get_trials() == [
        TrialRecord(2, "complete", expected_params, {"y": math.inf}, feasible=False),
        TrialRecord(10, "pending", {"x": 0.5}),
    ]


def count_read_instructions(store):
    instructions = []
    with store.journal.transaction() as connection:
        connection.set_progress_handler(lambda: instructions.append(1), 1)
        store.get_records(last=20)
        store.get_record(7)
        store.get_alerts()
        store.get_actions()
        store.get_latest_evaluation()
        store.get_metadata("x")
        store.list_metadata("sent ")
        store.get_events(after=store.get_last_sequence() - 1)
        connection.set_progress_handler(None, 1)
    return len(instructions)


def test_cost_of_reading_does_not_grow_with_the_campaign(store):
    instruction_counts = []
    for numbers in (range(50), range(50, 5000)):
        with store.journal.transaction():
            for number in numbers:
                store.append_event("step", make_record(number))
                store.save_trials([TrialRecord(number, "complete", {})])
        instruction_counts.append(count_read_instructions(store))

    assert instruction_counts[1] <= 1.1 * instruction_counts[0]
