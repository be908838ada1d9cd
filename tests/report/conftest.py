import pytest

import gpmonitor
from tests.helpers.hosts import make_study
from tests.helpers.report_campaigns import measure_yield_with_errors
from tests.sinks.conftest import listener  # noqa: F401


@pytest.fixture(scope="session")
def faulty_campaign(tmp_path_factory):
    """The study and closed monitor of a campaign with two failed trials and a wrong entry."""
    journal = tmp_path_factory.mktemp("faulty") / "gpmonitor.db"
    study = make_study(startup=40, study_name="screen", direction="maximize")
    study.set_metric_names(["yield"])
    study.optimize(measure_yield_with_errors, 28, catch=RuntimeError)
    with gpmonitor.watch(study, mlflow=False, journal=journal) as monitor:
        study.optimize(measure_yield_with_errors, 3)
        # The wrong entry is at the optimum, where the error is largest.
        study.enqueue_trial({"temperature": 78, "time": 6, "catalyst": 1.7})
        study.optimize(measure_yield_with_errors, 3)
    return study, monitor
