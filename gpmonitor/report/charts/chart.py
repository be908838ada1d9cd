"""A chart as data, in the user's units. A color is the name of a CSS variable in report.css."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from numpy.typing import ArrayLike

from gpmonitor.metrics.registry import FAMILIES
from gpmonitor.report.charts.axes import Axis
from gpmonitor.utils.arrays import Array

PALETTE = tuple(f"series-{index}" for index in range(8))
FAMILY_COLORS = dict(zip(FAMILIES, PALETTE, strict=False))
_UNIT_AXIS = Axis(0, 1)
Symbol = Literal["circle", "ring", "diamond", "cross", "dash", "up", "down"]


@dataclass(frozen=True)
class Points:
    """Markers. One that is off scale is drawn as a triangle at the edge."""

    name: str  # the legend entry; empty for none
    color: str
    x: ArrayLike
    y: ArrayLike
    tooltips: Sequence[str]
    symbol: Symbol = "circle"


@dataclass(frozen=True)
class Line:
    name: str
    color: str
    x: ArrayLike
    y: ArrayLike
    style: Literal["solid", "dashed", "steps"] = "solid"


@dataclass(frozen=True)
class Intervals:
    """A vertical range at each `x`, drawn as error bars or as one continuous band."""

    name: str
    color: str
    x: ArrayLike
    lower: ArrayLike
    upper: ArrayLike
    is_band: bool = False


@dataclass(frozen=True)
class Region:
    """A filled area. Each ring is an (n, 2) array, and a ring inside another is a hole."""

    name: str
    color: str
    rings: Sequence[Array]


Series = Points | Line | Intervals | Region


@dataclass(frozen=True)
class Segment:
    """A range of the horizontal axis, drawn in a strip below the plot."""

    name: str
    color: str
    start: float
    end: float
    tooltip: str


@dataclass(frozen=True)
class Event:
    """A vertical line with a marker above the plot."""

    name: str
    color: str
    x: float
    tooltip: str


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str  # how to read it or, if it has no series, why it is empty
    series: Sequence[Series] = ()
    x_axis: Axis = _UNIT_AXIS
    y_axis: Axis = _UNIT_AXIS
    strip: Sequence[Segment] = ()
    events: Sequence[Event] = ()
