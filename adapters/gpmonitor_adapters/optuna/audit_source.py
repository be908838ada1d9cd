"""Opens an Optuna study or storage as an audit source."""

import copy
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from optuna import Study
from optuna.samplers import GPSampler
from optuna.storages import BaseStorage

from gpmonitor.adapter import NoGaussianProcessError, unsupported
from gpmonitor.campaign import Campaign, Parameter, Trial
from gpmonitor.past import Past, get_trials_known_at, reject_options
from gpmonitor.surrogate import Fit
from gpmonitor_adapters._common.versions import translate_optuna_errors
from gpmonitor_adapters.optuna.adapter import OptunaAdapter
from gpmonitor_adapters.optuna.internals import get_startup_trial_count
from gpmonitor_adapters.optuna.storage import read_study
from gpmonitor_adapters.optuna.trials import convert_search_space

# Since Optuna 4.8, each trial that the GP suggested has this system attribute.
_GP_SUGGESTION_KEY = "gp:relative_params:0"


@translate_optuna_errors()
def open_study(source: object, study: str | None = None) -> Past:
    """Open a study for an audit.

    Args:
        source: A study, a storage, a storage URL, or the path of a database or journal file.
        study: The name of the study, if `source` is a storage that has several.

    Raises:
        TypeError: If `source` is unsupported, or `study` is given with a `Study`.
        ValueError: If the storage cannot be read or `study` does not identify a study in it.
    """
    if isinstance(source, str | Path | BaseStorage):
        source = read_study(source, study)
    elif study is not None:
        reject_options({"study": study}, (), "a study, only with a storage")
    if not isinstance(source, Study):
        raise unsupported(source)
    return _AuditAdapter(source).make_past()


class _AuditAdapter(OptunaAdapter):
    """Reads a shallow copy of the study, with a default GPSampler if the study has none."""

    def __init__(self, study: Study) -> None:
        super().__init__(copy.copy(study))
        self._frozen_trials = self._study.get_trials(deepcopy=False)
        self._warm_starts: dict[str, Any] = {}
        self._has_gp_sampler = True
        try:
            self._get_gp_sampler()
        except NoGaussianProcessError:
            self._study.sampler = GPSampler()
            self._has_gp_sampler = False

    def make_past(self) -> Past:
        suggested = {
            trial.number: trial.datetime_start.timestamp()
            for trial in self._frozen_trials
            if _GP_SUGGESTION_KEY in trial.system_attrs
        }
        startup_count = self._infer_startup_trial_count(suggested)
        return Past.from_adapter(
            self,
            notes=self._format_notes(has_gp_suggestions=bool(suggested)),
            suggested=suggested,
            refit=self._fit_warm_started,
            filling=lambda count: None if count > startup_count else startup_count - count,
            parameters=self._get_modeled_parameters,
        )

    def _format_notes(self, has_gp_suggestions: bool) -> list[str]:
        campaign = self.campaign()
        modeled = [parameter.name for parameter in campaign.parameters]
        notes = [f"Inputs: {', '.join(modeled) or 'none'}."]
        if excluded := [p.name for p in campaign.all_parameters if p.name not in modeled]:
            notes[0] += (
                f" Left out, as GPSampler does: {', '.join(excluded)} (fixed, or without one range "
                "in all trials)."
            )
        if not self._has_gp_sampler:
            notes.append(
                "The study does not keep its sampler's settings, so the GP is GPSampler's default."
                if has_gp_suggestions
                else "No GP is known to have chosen these trials. The audit evaluates the one that "
                "GPSampler would fit to them."
            )
        return notes

    def _infer_startup_trial_count(self, suggested: Mapping[int, float]) -> int:
        """A loaded study's sampler may differ from the original, so check it against the trials."""
        configured = get_startup_trial_count(self._get_gp_sampler())
        if not suggested:
            return configured if self._has_gp_sampler else -1
        first_gp_start = min(suggested.values())
        starts = [t.datetime_start.timestamp() for t in self._frozen_trials if t.datetime_start]
        last_random_start = max((start for start in starts if start < first_gp_start), default=0.0)
        trials = self.campaign().trials
        lower = len(get_trials_known_at(last_random_start, trials))
        upper = len(get_trials_known_at(first_gp_start, trials))
        return configured if lower < configured <= upper else upper

    def _get_fixed_names_after(self, trials: Sequence[Trial]) -> Collection[str]:
        """A parameter may have been free at first: it is fixed once no later trial varies it."""
        last_number = max((trial.number for trial in trials), default=-1)
        later_trials = self._frozen_trials[last_number + 1 :]
        return [
            name
            for name, value in self._get_fixed_params().items()
            if all(trial.params.get(name, value) == value for trial in later_trials)
        ]

    def _get_modeled_parameters(self, trials: Sequence[Trial]) -> tuple[Parameter, ...]:
        complete = (trial for trial in trials if trial.values)
        fixed_names = self._get_fixed_names_after(trials)
        return convert_search_space(self._reader.get_modeled_space(complete, fixed_names))

    @translate_optuna_errors()
    def _fit_warm_started(self, campaign: Campaign, trials: Sequence[Trial]) -> Fit:
        """GPSampler warm-starts each fit, and a cold start may reach another local optimum."""
        return self._fit_shadow(campaign, trials, self._warm_starts)
