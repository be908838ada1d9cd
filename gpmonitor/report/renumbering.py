"""A raw loop's trial numbers are row indices, so removing a row renumbers the later ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpmonitor.records import Action


@dataclass(frozen=True)
class Renumbering:
    """Maps the trial numbers of an earlier step to those after the `exclusions`, oldest first."""

    exclusions: Sequence[Action] = ()

    def get_current_number(self, number: int, step: int | None) -> int | None:
        """Return the number of the trial that had `number` at `step`, or None if it was removed."""
        for exclusion in self.exclusions:
            if step is not None and step < (exclusion.step or 0):
                if number in exclusion.original_values:
                    return None
                number -= sum(removed < number for removed in exclusion.original_values)
        return number

    def get_edited_number(self, number: int, action: Action) -> int | None:
        """Return the same for a trial of `action`, which has the numbers of the step before it."""
        return self.get_current_number(number, (action.step or 0) - 1)
