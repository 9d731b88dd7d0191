"""Figures, drawn without pyplot so that they need no screen and leave no global state."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbandits.studies.study import FAMILIES

# Okabe and Ito's colour-blind-safe palette, with grey for its faint yellow.
_COLORS = ("#D55E00", "#0072B2", "#009E73", "#000000", "#E69F00", "#CC79A7", "#56B4E9", "#777777")
_DASHES = ("-", "--", "-.", ":")
_MOST_LEGEND_ENTRIES = 12
_RUNAWAY_RATIO = 5


def _style(policy: str) -> dict[str, Any]:
    """A policy keeps its colour and dashes in every figure."""
    names = next(list(family.policies) for family in FAMILIES.values() if policy in family.policies)
    place = names.index(policy)
    return {"color": _COLORS[place % len(_COLORS)], "linestyle": _DASHES[place % len(_DASHES)]}


def _draw(axes: Axes, lines: list[tuple[str, pd.DataFrame, dict[str, Any]]], title: str) -> None:
    # The legend then reads in the order in which the curves end.
    lines = sorted(lines, key=lambda line: -line[1]["regret"].iloc[-1])
    ends = [curve["regret"].iloc[-1] for _, curve, _ in lines]
    # One runaway curve would flatten all the others, so it leaves the frame and the legend gives its end.
    runaway = len(lines) > 2 and ends[0] > _RUNAWAY_RATIO * ends[1] > 0
    if runaway:
        lines[0] = (f"{lines[0][0]} (ends at {ends[0]:,.4g})", *lines[0][1:])
    for label, curve, style in lines:
        rounds, mean, error = (np.append(0, curve[name]) for name in ("round", "regret", "regret_se"))
        axes.plot(rounds, mean, label=label, linewidth=1.4, **style)
        axes.fill_between(rounds, mean - error, mean + error, color=style["color"], alpha=0.18, linewidth=0)
    shown = axes.get_lines()[-_MOST_LEGEND_ENTRIES:]
    heading = f"lowest {len(shown)} of {len(lines)}" if len(shown) < len(lines) else None
    legend = axes.legend(
        handles=shown,
        title=heading,
        loc="best" if runaway else "upper left",
        frameon=False,
        fontsize=8,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    axes.set_title(title, parse_math=False, fontsize=10)
    axes.set(xlabel="Round", ylabel="Cumulative regret (mean ± s.e.)")
    axes.margins(x=0)
    axes.set_ylim(0, 1.15 * ends[1] if runaway else None)
    axes.grid(alpha=0.25, linewidth=0.5)
    axes.spines[["top", "right"]].set_visible(False)


def _grid_lines(curves: pd.DataFrame, swept: Sequence[str]) -> list[tuple[str, pd.DataFrame, dict[str, Any]]]:
    points = curves.groupby((curves["round"] == curves["round"].min()).cumsum())
    lines = []
    for shade, (_, curve) in zip(np.linspace(0, 0.85, len(points)), points, strict=True):
        values = curve[list(swept)].iloc[:1].dropna(axis=1)
        label = ", ".join(f"{key}={values[key].iloc[0]}" for key in values) or "defaults"
        lines.append((label, curve, {"color": matplotlib.colormaps["viridis"](shade)}))
    return lines


def regret_figure(curves: pd.DataFrame, swept: Sequence[str], title: str) -> Figure:
    """One panel for all policies or, for a grid, a panel per policy with a line per point."""
    policies = list(curves.groupby("policy", sort=False))
    columns = min(len(policies), 3) if swept else 1
    rows = math.ceil(len(policies) / columns) if swept else 1
    figure = Figure(figsize=(1.2 + 4.2 * columns, 3.8 * rows), layout="constrained")
    if swept:
        figure.suptitle(title, parse_math=False)
        for place, (policy, group) in enumerate(policies, start=1):
            axes = figure.add_subplot(rows, columns, place)
            _draw(axes, _grid_lines(group, swept), policy)
    else:
        _draw(figure.add_subplot(), [(policy, curve, _style(policy)) for policy, curve in policies], title)
    return figure
