"""Run the rules on recorded campaigns, and print the tables of docs/benchmarks.md.

python -m benchmarks.alerts.replay held-out [--verbose]
"""

import argparse
import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import binomtest

from benchmarks.alerts.cases import FAULTS, Case, get_recording_path, make_cases
from benchmarks.alerts.functions import FUNCTIONS
from gpmonitor.alerts.engine import run_rules
from gpmonitor.alerts.policy import AlertPolicy
from gpmonitor.campaign import Observations, Outcome, Parameter
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.metrics.flags import Flag
from gpmonitor.records import Alert, Record
from gpmonitor.storage.serialization import decode_record

EXPECTED_RULES = {"wild": "outlier", "step": "drift", "ramp": "drift", "noisy": "noise_increase"}
BASELINE_MIN_OBSERVATIONS = (
    15  # results; before that, the fixed thresholds would fire in every campaign
)


@dataclass(frozen=True)
class Replay:
    case: Case
    records: list[Record]
    alerts: list[Alert]
    fisher_p: list[float | None]
    points: np.ndarray

    def get_alarms(self) -> list[tuple[int, str]]:
        """The trial and the rule of each warning or critical alert."""
        trial_of = {record.step: record.trial for record in self.records}
        fired = (a for a in self.alerts if a.state == "firing" and a.severity != "info")
        return [(trial_of[alert.step], alert.rule) for alert in fired]

    def compute_converged_regret(self) -> float | None:
        """Of the trial that the first `converged` advice names."""
        advice = next((a for a in self.alerts if a.rule == "converged"), None)
        return advice and FUNCTIONS[self.case.problem].compute_regret(self.points[advice.trials[0]])

    def get_trusted_trials(self) -> list[int]:
        return [r.trial for r in self.records if r.outcomes["objective"].verdict == "trust"]


def decode_recorded_step(stored: dict) -> Record:
    """Decode a step. Format 1 lacks these flags, which are the same for every benchmark model."""
    record = decode_record(stored)
    for assessment in record.outcomes.values():
        if assessment.description:
            assessment.signs.setdefault(Flag.FITTED_NOISE, 1.0)
            is_linear = assessment.description["outcome_transform"] in ("none", "standardize")
            assessment.signs.setdefault(Flag.NONLINEAR_TRANSFORM, float(not is_linear))
    return record


def replay_case(case: Case, recording: dict) -> Replay:
    points, values = np.array(recording["points"]), np.array(recording["values"])
    is_loop = case.host == "botorch"
    outcome, values = Outcome("objective", not is_loop), -values if is_loop else values
    name = "x{}" if is_loop else "x{:02}"
    parameters = tuple(Parameter(name.format(i)) for i in range(points.shape[1]))
    policy, past, alerts = AlertPolicy(), [], []
    for record in map(decode_recorded_step, recording["records"]):
        n = record.trial + 1
        data = Observations(outcome, parameters, np.arange(n), points[:n], values[:n])
        campaign = CampaignData(case.host, {"objective": data})
        evaluation = run_rules(policy.rules, record.step, record.outcomes, campaign, past, alerts)
        evaluation.raise_first_error()
        past.append(replace(record, outcomes=evaluation.outcomes))
        alerts += evaluation.transitions
    return Replay(case, past, alerts, recording["fisher_p"], points)


def make_baseline(is_violated: Callable[[dict, float | None], bool]) -> Callable[[Replay], list]:
    """A fixed threshold, as an alarm at each step where it begins to hold."""

    def get_alarms(run: Replay) -> list[tuple[int, str]]:
        steps = [(r.trial, r.outcomes["objective"]) for r in run.records]
        holds = [
            step.n_train >= BASELINE_MIN_OBSERVATIONS and is_violated(step.metrics, p)
            for (_, step), p in zip(steps, run.fisher_p, strict=True)
        ]
        starts = np.diff(holds, prepend=False) & holds
        return [(trial, "") for (trial, _), start in zip(steps, starts, strict=True) if start]

    return get_alarms


METHODS = {
    "gpmonitor": Replay.get_alarms,
    "R² < 0.7": make_baseline(lambda metrics, p: metrics.get("loo_r2", 1) < 0.7),
    "Ax: R² < 0.1": make_baseline(lambda metrics, p: metrics.get("loo_r2", 1) < 0.1),
    "Ax: Fisher p > 0.1": make_baseline(lambda metrics, p: (p or 0) > 0.1),
    "3 sigma": make_baseline(lambda metrics, p: abs(metrics.get("forecast_z", 0)) > 3),
}


def select_timely_alarms(case: Case, alarms: list[tuple[int, str]]) -> list[str]:
    # A loop with batches shows its model only once the whole batch is in.
    last = case.onset + (2 if case.fault == "wild" else 15)
    if case.host == "botorch":
        last = max(last, case.onset + (9 - case.onset) % case.batch)
    return [rule for trial, rule in alarms if case.onset <= trial <= last]


def format_proportion(hits: list[bool]) -> str:
    """With Wilson's 95% interval."""
    if not hits:
        return ""
    low, high = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return f"{sum(hits)}/{len(hits)} ({100 * low:.0f}-{high:.0%})"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print()


def print_tables(runs: list[Replay]) -> None:
    def select_runs(kinds: str, fault: str = "none") -> list[Replay]:
        return [run for run in runs if run.case.kind in kinds and run.case.fault == fault]

    print_table(
        ["fault-free campaigns with any alarm", *METHODS],
        [
            [
                kind,
                *(
                    format_proportion([bool(method(run)) for run in select_runs(kind)])
                    for method in METHODS.values()
                ),
            ]
            for kind in ("smooth", "rough", "real")
        ],
    )
    rows = []
    for kind in ("smooth", "rough"):
        for fault in FAULTS:
            faulty = select_runs(kind, fault)
            named = [
                select_timely_alarms(r.case, r.get_alarms())[:1] == [EXPECTED_RULES[fault]]
                for r in faulty
            ]
            caught = [
                [bool(select_timely_alarms(r.case, method(r))) for r in faulty]
                for method in METHODS.values()
            ]
            rows.append(
                [f"{kind}, {fault}", format_proportion(named), *map(format_proportion, caught)]
            )
    print_table(["faults caught in time", "gpmonitor, rightly named", *METHODS], rows)
    rules = [{rule for _, rule in run.get_alarms()} for run in select_runs("rough real")]
    easy = [run for run in select_runs("smooth") if run.case.problem in ("branin2", "hartmann3")]
    measures = {
        "rough or real: a false outlier, drift or noise_increase": [
            bool(fired & set(EXPECTED_RULES.values())) for fired in rules
        ],
        "pure noise: ever `trust`": [bool(run.get_trusted_trials()) for run in select_runs("flat")],
        "pure noise: `no_signal` by trial 60": [
            any(rule == "no_signal" for _, rule in run.get_alarms()) for run in select_runs("flat")
        ],
        "Branin and Hartmann-3: `trust` by trial 35": [
            min(run.get_trusted_trials(), default=99) < 35 for run in easy
        ],
        "Branin and Hartmann-3: `converged` by trial 60": [
            run.compute_converged_regret() is not None for run in easy
        ],
        "`converged` names a point within 5% of an SD of the optimum": [
            regret <= 0.05
            for run in select_runs("smooth rough")
            if (regret := run.compute_converged_regret()) is not None
        ],
    }
    print_table(
        ["", "campaigns"], [[name, format_proportion(hits)] for name, hits in measures.items()]
    )


def replay_split(split: str) -> list[Replay]:
    recorded = [case for case in make_cases(split) if get_recording_path(case).exists()]
    print(f"{len(recorded)} of {len(make_cases(split))} campaigns are recorded.\n")
    return [
        replay_case(c, json.loads(gzip.decompress(get_recording_path(c).read_bytes())))
        for c in recorded
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", choices=["tuning", "held-out"])
    parser.add_argument("--verbose", action="store_true", help="list each miss and false alarm")
    arguments = parser.parse_args()
    runs = replay_split(arguments.split)
    print_tables(runs)
    for run in runs if arguments.verbose else ():
        case, alarms = run.case, run.get_alarms()
        expected = ["no_signal"] if case.kind == "flat" else [EXPECTED_RULES.get(case.fault)]
        is_late = case.fault != "none" and not select_timely_alarms(case, alarms)
        if is_late or [rule for _, rule in alarms] != list(filter(None, expected)):
            print(case.name, f"noise {case.noise} onset {case.onset} sign {case.sign}", alarms)


if __name__ == "__main__":
    main()
