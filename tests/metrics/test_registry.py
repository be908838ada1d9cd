import pytest

from gpmonitor.metrics import registry


@pytest.mark.parametrize(
    ("name", "section", "formatted"),
    [
        ("loo_coverage_95", "leave_one_out", "12%"),
        ("loo_log_density", "leave_one_out", "0.123"),
        ("grouped_r2", "leave_group_out", "0.123"),
        ("forecast_z", "trial_forecasts", "0.123"),
        ("test_accuracy", "test_set", "12%"),
        ("best_value", "progress", "0.123457"),
        ("jitter", "model", "0.123"),
        ("importance/a/b", "importance", "12%"),
        ("lengthscale/accuracy", "lengthscale", "0.123"),
        ("loo_of_my_own", "user_metrics", "0.123457"),
    ],
)
def test_spec_has_stored_section_and_format(name, section, formatted):
    spec = registry.get_metric_spec(name)
    assert (spec.name, spec.section, spec.format_value(0.1234567)) == (name, section, formatted)
    assert registry.is_built_in_metric(name) == (section != registry.USER_SECTION)


def test_grouped_metric_replaces_loo_metric_where_present():
    available = {"loo_r2", "grouped_r2", "loo_coverage_95", "test_r2"}
    assert registry.select_display_metric("loo_r2", available) == "grouped_r2"
    assert registry.select_display_metric("r2", available) == "r2"
    headlines = [spec.name for spec in registry.get_headline_specs(available)]
    assert headlines == ["grouped_r2", "test_r2", "loo_coverage_95"]
