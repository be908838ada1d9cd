"""The model changes that `compare` can apply to a study, and the code that applies them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpmonitor.adapter import Array
from gpmonitor.comparison.toolkit import (
    IDENTITY,
    CannotChangeError,
    CurrentConfig,
    FitConfig,
    Kernel,
    ModelConfig,
    Noise,
    Toolkit,
)
from gpmonitor.kernels import Stationary
from gpmonitor.surrogate import Exact, Surrogate
from gpmonitor_adapters._common.optuna_priors import GP_SAMPLER_FIT_CONFIG


@dataclass(frozen=True)
class OptunaToolkit(Toolkit):
    """Generates code that changes GPSampler's noise option or transforms an objective."""

    objective_names: Sequence[str]
    has_metric_names: bool
    is_deterministic: bool
    ddof = 0

    def current(self) -> CurrentConfig:
        return CurrentConfig(Kernel(2.5), IDENTITY, "no" if self.is_deterministic else "fitted")

    def noises(self) -> list[Noise]:
        return ["fitted", "no"] if self.is_deterministic else ["fitted"]

    def routine(self, lengthscales: int) -> FitConfig:
        """Use GPSampler's hyperpriors, so that a candidate differs only in its `ModelConfig`."""
        return GP_SAMPLER_FIT_CONFIG

    def encoding(self, fold: Surrogate) -> tuple[Callable[[Array], Array], tuple[int, ...]]:
        assert isinstance(fold, Exact) and isinstance(fold.prior, Stationary)
        return fold.encode, fold.prior.categorical

    def lines(self, choice: ModelConfig) -> str:
        current = self.current()
        name = self.gp.data.outcome.name
        if choice.kernel != current.kernel:
            raise CannotChangeError("Optuna cannot change GPSampler's kernel; BoTorch and Ax can.")
        if not current.count_changes(choice):
            raise CannotChangeError("It is Optuna's own model: Optuna cannot fit it another way.")
        is_transformed = choice.transform != IDENTITY
        if is_transformed and name not in self.objective_names:
            raise CannotChangeError("Optuna cannot transform a constraint: its bound is always 0.")
        imports = ["import copy", "import math"] if is_transformed else ["import copy"]
        lines = [
            "# The copy keeps the sampler's options. A sampler is bound to one study: reset that.",
            "sampler = copy.deepcopy(study.sampler)",
            "gp_sampler = getattr(sampler, '_base_sampler', sampler)",
            "gp_sampler._intersection_search_space = optuna.search_space.IntersectionSearchSpace()",
        ]
        if choice.noise != current.noise:
            lines.append("gp_sampler._deterministic = False  # omit deterministic_objective later")
        lines += self._format_study_copy(choice) if is_transformed else ["study.sampler = sampler"]
        return "\n".join([*imports, "", "import optuna", "", *lines])

    def _format_study_copy(self, choice: ModelConfig) -> list[str]:
        name = self.gp.data.outcome.name
        index = self.objective_names.index(name)
        return [
            "",
            f"# From now on, the objective must return transform(value) for {name!r}.",
            "def transform(value):",
            f"    return {self.format_scalar_transform(choice.transform)}",
            "",
            "# Finished trials cannot be edited, so this copies them to a new study in the same",
            "# storage. Load it by its new name, and pass it to gpmonitor.watch.",
            "old_study = study",
            "study = optuna.create_study(",
            "    storage=old_study._storage,",
            "    study_name=old_study.study_name + '-transformed',",
            "    directions=old_study.directions,",
            "    sampler=sampler,",
            "    pruner=old_study.pruner,",
            ")",
            *(["study.set_metric_names(old_study.metric_names)"] if self.has_metric_names else []),
            "for trial in old_study.get_trials(states=[optuna.trial.TrialState.COMPLETE]):",
            f"    trial.values[{index}] = transform(trial.values[{index}])",
            "    study.add_trial(trial)",
        ]
