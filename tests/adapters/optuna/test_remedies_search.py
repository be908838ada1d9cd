"""The advice of the rules about the search, followed in Optuna."""

import optuna

import gpmonitor
from tests.helpers.remedies import get_open_alert, register_advice, run_snippet


@register_advice("Optuna", "no_feasible_trial")
def test_correcting_the_sign_of_a_constraint():
    def run_trials(count, compute_violation, callbacks=()):
        def objective(trial):
            a = trial.suggest_float("a", 0, 1)
            trial.set_constraint("purity", compute_violation(limit=0.5, result=1 + a))
            return (a - 0.3) ** 2

        study.optimize(objective, n_trials=count, callbacks=callbacks)

    def compute_advised_violation(**names):
        return run_snippet(alert, "violation", **names)["violation"]

    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=0, n_startup_trials=25))
    with gpmonitor.Monitor(mlflow=False) as monitor:
        run_trials(24, lambda limit, result: result - limit)
        run_trials(1, lambda limit, result: result - limit, [monitor])
        alert = get_open_alert(monitor, "no_feasible_trial")
        assert alert.trials == (min(study.trials, key=lambda trial: trial.params["a"]).number,)
        run_trials(1, compute_advised_violation, [monitor])
    assert [a.state for a in monitor.alerts if a.rule == alert.rule] == ["firing", "resolved"]
