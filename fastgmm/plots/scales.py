"""The scale of a picture's axis: its ticks in the user's own units, and far clusters drawn in."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.transform import NO_TRANSFORM, Transform, apply_transform, untransformed
from fastgmm.errors import import_extra

_BEYOND = 0.2  # The most room that light clusters get on either side, as a share of that of the others.
_WORTHWHILE = 3  # They are left alone unless they take so many times that room.
_LEAST_GAP = 0.11  # Between ticks, as a share of the axis.
_LABEL_PIXELS = 30
_DECADES = 10.0 ** np.arange(-12, 16)


@dataclass(frozen=True)
class Scale:
    transform: Transform = NO_TRANSFORM  # From the user's cells to the values that are drawn.
    # Beyond these values, the axis is squeezed by these factors.
    bends: tuple[float, float] = (-np.inf, np.inf)
    squeezes: tuple[float, float] = (1.0, 1.0)

    def squeezed(self, heavy: tuple[float, float], every: tuple[float, float]) -> "Scale":
        """From the limits that hold the heavy clusters, and those that hold all."""
        room = _BEYOND * (heavy[1] - heavy[0])
        low, high = (
            room / beyond if beyond > _WORTHWHILE * room > 0 else 1.0
            for beyond in (heavy[0] - every[0], every[1] - heavy[1])
        )
        return Scale(self.transform, heavy, (low, high))

    def place(self, values: Array) -> Array:
        if self.squeezes == (1, 1):
            return values
        within = values.clip(*self.bends)
        return np.asarray(within + (values - within) * np.where(values < within, *self.squeezes))

    def _value(self, places: Array) -> Array:
        within = places.clip(*self.bends)
        return np.asarray(within + (places - within) / np.where(places < within, *self.squeezes))

    def _round_cells(self, low: float, high: float) -> Array:
        """Round numbers between these values, the roundest first."""
        low, high = untransformed(np.array([[low, high]]), self.transform)[0]
        even = (
            import_extra("matplotlib.ticker", "plot")
            .MaxNLocator(5, steps=[1, 2, 5, 10])
            .tick_values(low, high)
        )
        powers = (
            np.r_[0, _DECADES[::-1], -_DECADES[::-1], 3 * _DECADES[::-1]] if self.transform.function else []
        )
        cells = np.r_[powers, even]
        return np.asarray(cells[(low <= cells) & (cells <= high)])

    def mark(self, axis: Any) -> None:
        """Tick a matplotlib axis whose limits are set."""
        if self.transform.function is None and self.squeezes == (1, 1):
            return
        ends = np.array(axis.get_view_interval())
        values = self._value(ends)
        cells = np.r_[self._round_cells(*values.clip(*self.bends)), self._round_cells(*values)[::-1]]
        gap = max(_LEAST_GAP, _LABEL_PIXELS / axis.axes.bbox.width if axis.axis_name == "x" else 0)
        ticks: dict[float, str] = {}
        for cell, place in zip(
            cells, self.place(apply_transform(self.transform, cells[None].copy())[0]), strict=True
        ):
            if all(abs(place - other) > gap * np.ptp(ends) for other in ticks):
                ticks[place] = f"{cell + 0.0:,.10g}"
        axis.set_ticks(list(ticks), list(ticks.values()))
        line = axis.axes.axvline if axis.axis_name == "x" else axis.axes.axhline
        for bend, squeeze in zip(self.bends, self.squeezes, strict=True):
            if squeeze < 1:
                line(bend, color="0.6", linestyle="--", linewidth=0.8)
