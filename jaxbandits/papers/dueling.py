"""Figures 2 to 4 of the dueling paper."""

from matplotlib.figure import Figure

from jaxbandits.core.errors import InputError
from jaxbandits.data.problem import Problem
from jaxbandits.papers.request import TITLES, FigureRequest
from jaxbandits.results.comparisons import Comparison
from jaxbandits.results.figures import best_points
from jaxbandits.results.panels import INTERVAL, draw_curves, draw_means, new_figure, policy_curves
from jaxbandits.results.results import comparison_of

_SCHEDULES = {"periodic": "b(t) = n⌊t/50⌋", "log": "b(t) = n⌊ln t⌋"}


def _compare(request: FigureRequest, study: str, data: Problem | None = None) -> Comparison:
    results = request.play(study, study, data)
    request.notes.extend(f"{study}: {note}" for note in results.notes)
    return comparison_of(results)


def regrets_figure(feedback: str, request: FigureRequest) -> Figure:
    """Regret by round on each problem: Figure 2 for "duel" feedback, and Figure 4 for "assortment"."""
    request.refuse("board", "items")
    problems = request.load(request.problems(["synthetic", "lastfm", "movielens"]))
    figure, panels = new_figure(len(problems))
    for panel, (name, data) in zip(panels, problems.items(), strict=True):
        draw_curves(panel, policy_curves(_compare(request, f"{feedback}-{name}", data).curves), TITLES[name])
    return figure


def ablations_figure(request: FigureRequest) -> Figure:
    """Figure 3: final regret against the questions under two schedules, and against the dimension."""
    request.refuse("board", "items")
    if (problems := request.problems(["synthetic"])) != ["synthetic"]:
        raise InputError(f"The ablations are on the synthetic problem alone, but --problem gives {problems}.")
    request.load(problems)
    frequency, dimension = _compare(request, "duel-frequency"), _compare(request, "duel-dimension")
    figure, panels = new_figure(3)
    for panel, (schedule, title) in zip(panels, _SCHEDULES.items(), strict=False):
        rows = frequency.summary[frequency.summary["schedule"].fillna(schedule) == schedule]
        draw_means(panel, best_points(frequency, rows, "questions"), title)
        panel.set(xlabel="n", ylabel=f"Final regret {INTERVAL}")
    draw_means(panels[2], best_points(dimension, dimension.summary, "dimension"), "b(t) = 10⌊t/50⌋")
    panels[2].set(xlabel="Dimension", ylabel=f"Final regret {INTERVAL}")
    return figure
