"""The result of `compare`, and its rendering as text and HTML."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

lazy from pandas import DataFrame

CURRENT = "current"
_LINE_WIDTH = 88
_LEGEND = (
    "nlpd: minus the log density of a held-out result, on average; lower is better. "
    "gain: over the current model, with its standard error."
)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """All numbers are in nats per observation, with densities in the user's units."""

    table: DataFrame  # `outcome`, `model`, `nlpd`, `gain` and `gain_se`; each outcome's best first
    advice: dict[str, str]  # by outcome; empty if no candidate is better
    lines: dict[str, str]  # the Python in the advice; also empty where the library cannot follow it
    unavailable: dict[str, str]  # the outcomes that could not be compared, and why

    def __repr__(self) -> str:
        parts = []
        for name, table, summary in self._iterate_sections():
            if table is not None:
                width = table["model"].str.len().max()
                models = table["model"].str.ljust(width)
                aligned = table.assign(model=models).rename(columns={"model": name.ljust(width)})
                parts.append(aligned.to_string(index=False, float_format=_format_number))
            parts += [textwrap.fill(summary, _LINE_WIDTH), self.lines[name]]
        return "\n\n".join(filter(None, [*parts, textwrap.fill(_LEGEND, _LINE_WIDTH)]))

    def _repr_html_(self) -> str:
        parts = []
        for name, table, summary in self._iterate_sections():
            parts.append(f"<h4>{escape(name)}</h4>")
            if table is not None:
                parts.append(table.to_html(index=False, border=0, float_format=_format_number))
            parts.append(f"<p>{escape(summary)}</p>")
            if self.lines[name]:
                parts.append(f"<pre><code>{escape(self.lines[name])}</code></pre>")
        return "\n".join([*parts, f"<p><small>{_LEGEND}</small></p>"])

    def _iterate_sections(self) -> Iterator[tuple[str, DataFrame | None, str]]:
        for name, advice in self.advice.items():
            if name in self.unavailable:
                yield name, None, f"{name} was not compared: {self.unavailable[name]}."
                continue
            table = self.table[self.table["outcome"] == name].drop(columns="outcome")
            summary = advice.removesuffix(self.lines[name]).strip()
            yield name, table, summary or f"{name}: keep the model. No gain is significant."


def _format_number(value: float) -> str:
    return f"{value:z.2f}" if abs(value) < 1e5 else f"{value:.2g}"
