"""Replay the recorded campaigns of one split, and print rates with 95% Wilson intervals.

python -m benchmarks.realistic.replay tuning [--group GROUP] [--verbose]
"""

import argparse
import logging
from collections import Counter
from pathlib import Path

from scipy.stats import binomtest

from benchmarks.realistic.playback import replay_recording
from benchmarks.realistic.recording import DEFAULT_DIRECTORY, SPLITS, load_recordings
from benchmarks.realistic.scoring import MAX_REGRET, MEASUREMENT_RULES, Score, score_replay

SEARCH_RULES = {
    "wrong_direction", "stale_model", "over_exploration", "under_exploration",
    "no_feasible_trial", "repeating", "failure_streak",
}  # fmt: skip
LABORATORY_AND_TURBO = {"table_pool", "table_random", "turbo"}


def format_rate(outcomes) -> str:
    outcomes = list(map(bool, outcomes))
    if not outcomes:
        return ""
    low, high = binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    return f"{sum(outcomes)}/{len(outcomes)} ({100 * low:.0f}-{high:.0%})"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    if rows:
        for row in (header, ["---"] * len(header), *rows):
            print("| " + " | ".join(row) + " |")
        print()


def group_scores(scores: list[Score]) -> dict[str, list[Score]]:
    names = sorted({score.case.group for score in scores})
    return {name: [score for score in scores if score.case.group == name] for name in names}


def format_warning_rates(scores: list[Score]) -> list[str]:
    counts = Counter(rule for score in scores for rule in sorted(score.rules))
    return [
        format_rate(score.rules & MEASUREMENT_RULES for score in scores),
        format_rate(score.rules & SEARCH_RULES for score in scores),
        format_rate(score.rules for score in scores),
        ", ".join(f"{rule} {count}" for rule, count in counts.most_common()),
    ]


def format_verdict_rates(scores: list[Score]) -> list[str]:
    regrets = [score.converged_regret for score in scores if score.converged_regret is not None]
    return [
        format_rate(score.has_trust for score in scores),
        format_rate(result for score in scores for result in score.trust_results[:, 0]),
        format_rate(result for score in scores for result in score.trust_results[:, 1]),
        format_rate(regret <= MAX_REGRET for regret in regrets),
    ]


def print_summary(scores: list[Score]) -> None:
    healthy = [score for score in scores if score.case.fault == "none"]
    totals = {
        "laboratory and TuRBO": [s for s in healthy if s.case.group in LABORATORY_AND_TURBO],
        "all": healthy,
    }
    groups = {name: group for name, group in (group_scores(healthy) | totals).items() if group}
    print_table(
        ["no fault", "outlier, drift or noise_increase", "search rule", "any warning", "by rule"],
        [[name, *format_warning_rates(group)] for name, group in groups.items()],
    )
    print_table(
        ["no fault", "ever trust", "trust confirmed", "strict baseline", "converged correct"],
        [[name, *format_verdict_rates(group)] for name, group in groups.items()],
    )
    faulty = group_scores([score for score in scores if score.case.fault != "none"])
    print_table(
        ["fault", "caught by the expected rule", "caught by any measurement rule"],
        [
            [
                name,
                format_rate(score.is_fault_caught() for score in group),
                format_rate(score.is_fault_caught(require_rule=False) for score in group),
            ]
            for name, group in faulty.items()
        ],
    )


def format_score(score: Score) -> str:
    case, results = score.case, score.trust_results[:, 0]
    parts = [f"{case.name}: noise {case.noise}", f"trust confirmed {results.sum()}/{len(results)}"]
    if case.fault != "none":
        parts.append(f"onset {case.onset}, sign {case.sign}, caught {score.is_fault_caught()}")
    if score.converged_regret is not None:
        parts.append(f"converged with regret {score.converged_regret:.3f} SD")
    return ", ".join(parts + [f"{rule} at {trial}" for trial, rule in score.warnings])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", choices=SPLITS)
    parser.add_argument("--group", action="append", help="replay only this group; repeatable")
    parser.add_argument("--verbose", action="store_true", help="print a line for each campaign")
    parser.add_argument("--directory", type=Path, default=DEFAULT_DIRECTORY)
    arguments = parser.parse_args()
    logging.disable(logging.CRITICAL)
    directory = arguments.directory / arguments.split
    recordings = load_recordings(directory)
    if not recordings:
        parser.error(f"{directory} has no recordings. Run benchmarks.realistic.record first.")
    groups = {recording.case.group for recording in recordings}
    if unknown_groups := set(arguments.group or ()) - groups:
        parser.error(f"No recordings of {sorted(unknown_groups)}. Recorded: {sorted(groups)}.")
    scores = []
    for recording in recordings:
        if recording.case.group in (arguments.group or groups):
            scores.append(score_replay(replay_recording(recording)))
            if arguments.verbose:
                print(format_score(scores[-1]), flush=True)
    print(f"\nReplayed {len(scores)} of the {len(recordings)} recorded campaigns.\n")
    print_summary(scores)


if __name__ == "__main__":
    main()
