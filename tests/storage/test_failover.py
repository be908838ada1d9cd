import sqlite3

import pytest

from gpmonitor.records import Action, TrialRecord
from gpmonitor.storage.failover import (
    DISK_SUBJECT,
    JOURNAL_SUBJECT,
    FailoverStore,
    find_fallback_campaigns,
    get_fallback_paths,
)
from gpmonitor.storage.journal import Journal
from tests.helpers.records import make_alert, make_record


@pytest.fixture
def failover(journal_path, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    failover = FailoverStore(journal_path, history_length=10)
    failover.open_campaign("ab", "screen", "optuna", None)
    return failover


def append_step(failover, number, failing_paths=()):
    def append_or_fail(cache):
        if cache.store.journal.path in failing_paths:
            raise sqlite3.OperationalError("disk I/O error")
        cache.store.append_event("step", make_record(number))

    failover.run_with_failover(append_or_fail)


def get_failing_subjects(failover):
    return {subject for subject, message in failover.get_errors().items() if message}


@pytest.mark.parametrize("failure_count", [1, 2, 3])
def test_steps_go_to_the_next_journal_and_return_to_the_primary(
    failover, journal_path, failure_count
):
    paths = [journal_path, *get_fallback_paths(journal_path)]
    append_step(failover, 0)

    append_step(failover, 1, failing_paths=paths[:failure_count])

    assert failover.is_in_memory == (failure_count == len(paths))
    if failover.is_in_memory:
        assert get_failing_subjects(failover) == {JOURNAL_SUBJECT, DISK_SUBJECT}
    else:
        assert get_failing_subjects(failover) == {JOURNAL_SUBJECT}
        assert failover.cache.store.journal.path == paths[failure_count]
    assert failover.cache.store.get_records() == [make_record(0), make_record(1)]

    failover.try_restore_primary(now=True)

    (primary,) = Journal(journal_path).list_campaigns()
    assert [event.body for event in primary.get_events()] == [make_record(0), make_record(1)]
    assert get_failing_subjects(failover) == set()
    assert list(find_fallback_campaigns(journal_path)) == []


def test_error_that_is_not_about_storage_propagates(failover):
    with pytest.raises(ZeroDivisionError):
        failover.run_with_failover(lambda cache: 1 / 0)

    assert get_failing_subjects(failover) == set()


def test_an_acknowledgement_survives_the_loss_of_the_journal(failover, journal_path):
    alert = make_alert("drift")
    action = Action(kind="acknowledge", time=1.0, rule=alert.rule, outcome=alert.outcome)
    failover.cache.store.append_event("alert", alert)
    failover.cache.store.append_event("action", action)
    failover.cache.refresh()
    failover.release_connection()
    journal_path.unlink()

    append_step(failover, 0)

    assert failover.cache.store.journal.path != journal_path
    assert failover.cache.acknowledgements == {alert.key: action}


def test_restoring_the_primary_keeps_a_trial_that_another_worker_finished(failover, journal_path):
    primary = failover.cache.store
    primary.save_trials([TrialRecord(7, "pending", {"x": 1})])
    append_step(failover, 0, failing_paths=[journal_path])
    primary.save_trials([finished := TrialRecord(7, "complete", {"x": 1}, {"y": 1.0})])

    failover.try_restore_primary(now=True)

    assert (primary.get_record(0).step, primary.get_trials()) == (0, [finished])
