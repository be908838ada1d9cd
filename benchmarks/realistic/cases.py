"""The campaigns of each split. The splits share no problem, table or seed."""

from itertools import cycle

import numpy as np

from benchmarks.realistic.recording import Case

# Each value is a pair: the problems of the tuning split, then those of the held-out split.
PROBLEMS = {
    "estimators": (
        "svc sgd tree mlp neighbors",
        "forest svr kernel_ridge boosting logistic elastic_net",
    ),
    # Without pruning or conditional parameters, which only the Optuna driver supports.
    "plain_estimators": ("svc tree neighbors", "forest kernel_ridge logistic elastic_net"),
    "tables": ("autoam reizman_suzuki_1", "crossed_barrel perovskite direct_arylation"),
    "smooth": (
        "wells3 hartmann4 camel2 friedman7 wells6",
        "hartmann3 hartmann6 branin2 trid5 borehole8",
    ),
    "turbo": ("ackley10 wells6 bowl14", "hartmann6 levy10 borehole8 rosenbrock8 trid5"),
    "flat": ("flat3 flat5", "flat2 flat4 flat6"),
    "high_dimensional": (
        "bowl24 friedman7_in_40 wells6_in_20 bowl60",
        "ridges20 hartmann6_in_30 borehole8_in_40 ridges60",
    ),
    "multi_objective": ("camel2+himmelblau2 hartmann4+wells3", "branin2+hartmann3 trid5+hartmann6"),
    "constrained": (
        "himmelblau2_st_camel2 hartmann4_st_wells3",
        "hartmann3_st_branin2 trid5_st_hartmann6",
    ),
}
HOSTS = {"o": "optuna", "b": "botorch", "a": "ax"}
NOISES = (0, 0.05, 0.02, 0.1)
RANDOM_ORDER = {"search": "random", "trial_count": 80}
TRIPLICATES = {"replicate_count": 3, "startup_count": 18}
TURBO = {"search": "turbo", "trial_count": 100, "startup_count": 20, "batch_size": 4}
HIGH_DIMENSIONAL = {"search": "cheap", "trial_count": 100, "startup_count": 20}
HIGH_DIMENSIONAL_BATCHES = HIGH_DIMENSIONAL | {"batch_size": 5}
TWO_OUTCOMES = {"trial_count": 36}
LONG = {"search": "cheap", "trial_count": 300}

# Group, key of PROBLEMS, campaigns per split, cycle of HOSTS, cycle of noises, fields of Case.
DESIGN = [
    ("sklearn", "estimators", (20, 36), "o", [0], {"trial_count": 50}),
    ("sklearn", "plain_estimators", (2, 4), "b", [0], {"trial_count": 40}),
    ("sklearn", "plain_estimators", (2, 4), "a", [0], {"trial_count": 30}),
    ("table_pool", "tables", (8, 15), "oobob", [0], {"search": "pool"}),
    ("table_random", "tables", (8, 15), "oobob", [0], RANDOM_ORDER),
    ("table_wild", "tables", (8, 15), "ooboo", [0], RANDOM_ORDER | {"fault": "wild"}),
    ("table_step", "tables", (8, 15), "ooboo", [0], RANDOM_ORDER | {"fault": "step"}),
    ("turbo", "turbo", (8, 16), "b", [0, 0.05], TURBO),
    ("batch", "smooth", (4, 8), "boba", NOISES[:3], {"batch_size": 4, "trial_count": 48}),
    ("replicates", "smooth", (4, 8), "ob", [0.1, 0.3, 0.2], TRIPLICATES),
    ("replicated_noise", "flat", (5, 10), "obbo", [1], TRIPLICATES),
    ("high_dimensional", "high_dimensional", (2, 4), "o", NOISES[:3], HIGH_DIMENSIONAL),
    ("high_dimensional", "high_dimensional", (4, 6), "b", NOISES[:3], HIGH_DIMENSIONAL_BATCHES),
    ("long", "smooth", (4, 10), "o", NOISES, LONG),
    ("long", "smooth", (5, 10), "b", NOISES[::-1], LONG | {"batch_size": 5}),
    ("multi_objective", "multi_objective", (5, 10), "obobabooob", NOISES[:3], TWO_OUTCOMES),
    ("constrained", "constrained", (5, 10), "obobabooob", NOISES[:3], TWO_OUTCOMES),
]  # fmt: skip


def list_cases(split: str) -> list[Case]:
    """Interleave the rows of DESIGN, so that every prefix has each in about its final share."""
    split_index = int(split == "held-out")
    rng = np.random.default_rng(split_index)
    positioned_cases = []
    for group, problem_key, counts, hosts, noises, fields in DESIGN:
        problems, count = PROBLEMS[problem_key][split_index].split(), counts[split_index]
        variants = zip(range(count), cycle(problems), cycle(hosts), cycle(noises))
        for index, problem, host, noise in variants:
            seed = 20_000 + 10_000 * split_index + len(positioned_cases)
            fault = {"onset": int(rng.integers(35, 56)), "sign": int(rng.choice([-1, 1]))}
            options = fields | (fault if "fault" in fields else {})
            case = Case(group, problem, HOSTS[host], seed, noise=noise, **options)
            positioned_cases.append(((index + 0.5) / count, case))
    return [case for _, case in sorted(positioned_cases, key=lambda item: item[0])]
