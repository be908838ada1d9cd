"""The rules `unmodeled_parameter` and `skewed_parameter`."""

import numpy as np
import pytest

from gpmonitor.alerts.base import Finding, RuleInput
from gpmonitor.alerts.rules.skewed_parameter import check_skewed_parameter
from gpmonitor.alerts.rules.unmodeled_parameter import check_unmodeled_parameter
from gpmonitor.campaign import Observations, Outcome, Parameter, ParameterUsage, Trial
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.records import Assessment
from tests.helpers.alerts import sample_inputs


def get_named_parameters(check, x, y, parameters, exclusions=(None, None, None)):
    """Return the parameters that `check` names. NaN in `x` means that the trial lacks one."""
    trials = [
        Trial(
            number=row,
            state="complete",
            finished=row,
            params={p.name: v for p, v in zip(parameters, x[row], strict=True) if not np.isnan(v)},
            values={"y": y[row]},
        )
        for row in range(len(y))
    ]
    usages = list(map(ParameterUsage.from_parameter, parameters, exclusions, strict=True))
    modeled = tuple(usage.latest for usage in usages if usage.exclusion is None)
    data = Observations.from_trials(Outcome("y"), modeled, trials)
    campaign = CampaignData("", {"y": data}, trials, all_parameters=usages)
    result = check(RuleInput("y", campaign, Assessment(source="host"), [], [], {}))
    return list(result.parameters) if isinstance(result, Finding) else []


UNIT_CUBE = tuple(map(Parameter, "abc"))


@pytest.mark.parametrize("exclusion", ["range_changed", "conditional", "fixed"])
@pytest.mark.parametrize(("effect", "expected"), [(2, ["b"]), (0, [])])
def test_only_an_omitted_parameter_that_matters_is_named(exclusion, effect, expected):
    x = sample_inputs(25, d=3)[0]
    if exclusion == "conditional":
        x[x[:, 0] < 0.4, 1] = np.nan
    noise = np.random.default_rng(1).normal(0, 0.05, 25)
    y = np.sin(3 * x[:, 0]) + effect * np.nan_to_num(x[:, 1] - 0.5) + noise
    exclusions = (None, exclusion, exclusion)
    assert get_named_parameters(check_unmodeled_parameter, x, y, UNIT_CUBE, exclusions) == expected


def test_a_model_without_any_parameter_is_reported():
    x = sample_inputs(20, d=3)[0]
    exclusions = ["range_changed"] * 3
    names = get_named_parameters(check_unmodeled_parameter, x, x[:, 2], UNIT_CUBE, exclusions)
    assert names == ["c"]


def test_a_derived_parameter_is_not_reported():
    x = sample_inputs(20, d=3)[0]
    x[:, 2] = np.sin(20 * x[:, 0]) ** 2
    exclusions = (None, None, "derived")
    assert not get_named_parameters(check_unmodeled_parameter, x, x[:, 2], UNIT_CUBE, exclusions)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("transform", "expected"), [(np.log10, ["a"]), (np.positive, [])])
def test_only_a_parameter_whose_logarithm_fits_better_is_named(seed, transform, expected):
    rng = np.random.default_rng(seed)
    x = rng.random((24, 3))
    x[::2, :2] = 10 ** rng.uniform(-6, 0, (12, 2))
    y = np.sin(transform(x[:, 0])) + x[:, 1] + rng.normal(0, 0.02, 24)
    parameters = (Parameter("a", 1e-6, 1), Parameter("b", 1e-6, 1), Parameter("c"))
    assert get_named_parameters(check_skewed_parameter, x, y, parameters) == expected
