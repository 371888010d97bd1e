"""Figures. Each function returns a Matplotlib figure, and touches no global state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import qsurrogate as qs

__all__ = ["convergence", "gaps", "profile", "scan"]

CHEMICAL_ACCURACY = 1.6e-3


def blank(title: str, rows: int = 1, columns: int = 1) -> Figure:
    """Empty axes, in which each column shares its x axis."""
    figure = Figure(figsize=(2.4 + 4 * columns, 1.8 + 2.2 * rows), layout="constrained")
    figure.suptitle(title, parse_math=False)
    figure.subplots(rows, columns, sharex="col")
    return figure


def convergence(result: qs.vmc.Result, exact: float | None = None, title: str = "") -> Figure:
    """The sampled energy at each step, and below it the variance and the distance to `exact`.

    Args:
        result: from `qs.vmc.train`. Each of its attempts is a line of its own.
        exact: the ground energy, if it is known.
        title: of the figure.

    Returns:
        A figure of two panels.

    Example:
        >>> result = qs.vmc.train(jax.random.key(0), qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM()))
        >>> len(qs.plots.convergence(result, exact=-8).axes)
        2
    """
    sound = ~result.history["undone"]
    columns = np.arange(len(sound)) + 1.0, *(result.history[name] for name in ("energy", "error", "variance"))
    breaks = np.flatnonzero(np.diff(result.history["attempt"][sound])) + 1
    steps, energies, errors, variances = (np.insert(column[sound], breaks, np.nan) for column in columns)
    figure = blank(title, rows=2)
    top, bottom = figure.axes
    top.plot(steps, energies, label="sampled energy")
    top.fill_between(steps, energies - errors, energies + errors, alpha=0.3)
    bottom.plot(steps, variances, color="C1", label="variance")
    if exact is not None:
        top.axhline(exact, color="black", linestyle="--", linewidth=1, label="exact")
        bottom.plot(steps, np.abs(energies - exact), color="C0", label="|sampled energy − exact|")
    top.set_ylabel("energy")
    top.ticklabel_format(axis="y", useOffset=False)
    bottom.set(xlabel="step", yscale="log" if (variances > 0).any() else "linear")
    top.legend()
    bottom.legend()
    return figure


def scan(points: Sequence[qs.chemistry.ScanPoint], coordinate: str = "", title: str = "") -> Figure:
    """The energy curve against Hartree-Fock and the exact one, and below it the distance to the exact one.

    Args:
        points: from `qs.chemistry.scan`.
        coordinate: the label of the x axis.
        title: of the figure.

    Returns:
        A figure of two panels.

    Example:
        >>> result = qs.vmc.train(jax.random.key(0), qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM()), max_steps=3)
        >>> qs.plots.scan([qs.chemistry.ScanPoint(1.0, result, None, None, -8.0)], "Δ").axes[1].get_xlabel()
        'Δ'
    """
    values = [point.value for point in points]
    energies, errors = np.array([point.result.energy[:2] for point in points]).T
    exact = np.array([point.exact for point in points], float)
    figure = blank(title, rows=2)
    top, bottom = figure.axes
    top.plot(values, np.array([point.hartree_fock for point in points], float), ":", color="C1", label="Hartree-Fock")
    top.plot(values, exact, color="black", linewidth=1, label="exact")
    top.errorbar(values, energies, errors, fmt="o", label="trained state")
    top.set_ylabel("energy, hartree")
    top.ticklabel_format(axis="y", useOffset=False)
    top.legend()
    bottom.errorbar(values, 1e3 * (energies - exact), 1e3 * errors, fmt="o")
    bottom.axhline(1e3 * CHEMICAL_ACCURACY, color="grey", linestyle="--", label="chemical accuracy")
    bottom.axhline(0, color="black", linewidth=1)
    bottom.set_xlabel(coordinate, parse_math=False)
    bottom.set_ylabel("sampled − exact, mHa")
    bottom.legend()
    return figure


def gaps(study: qs.studies.GapStudy, title: str = "", panels: Sequence[Sequence[str]] | None = None) -> Figure:
    """The mean gap of each proposal, with its standard error, against the number of spins.

    Args:
        study: from `qs.studies.gap_study`.
        title: of the figure.
        panels: the names of the proposals to show in each panel; by default all in one.

    Returns:
        A figure of that many panels.

    Example:
        >>> len(qs.plots.gaps(qs.studies.GapStudy([2, 3], {"mine": np.array([[0.4], [0.2]])}, {})).axes)
        1
    """
    panels = panels or [list(study.gaps)]
    figure = blank(title, columns=len(panels))
    figure.set_size_inches(7.5 * len(panels), 4.5)
    for axes, names in zip(figure.axes, panels, strict=True):
        for name in names:
            values, fit, number = study.gaps[name], study.scaling(name), list(study.gaps).index(name)
            style: dict[str, Any] = {"color": f"C{number}", "fmt": ("o-", "s--")[number // 10 % 2], "markersize": 4}
            if not values.any():
                axes.plot([], [], " ", label=f"{name}: no gap")
                continue
            label = f"{name}: k = {fit.exponent:.2f}" if fit else name
            axes.errorbar(study.sizes, values.mean(1), values.std(1) / values.shape[1] ** 0.5, label=label, **style)
        axes.set(xlabel="spins", ylabel="mean gap ∝ 2^(−kn)", yscale="log", xticks=study.sizes)
        for text in axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small").get_texts():
            text.set_parse_math(False)
    return figure


def profile(found: qs.markov.analysis.Profile, title: str = "") -> Figure:
    """Transition probabilities between states in order of energy, and by Hamming distance.

    Args:
        found: from `qs.markov.profile`.
        title: of the figure.

    Returns:
        A figure of three panels and a colour bar.

    Example:
        >>> len(qs.plots.profile(qs.markov.profile(qs.proposals.Uniform(), qs.Ising.zeros(2))).axes)
        4
    """
    figure = blank(title, columns=3)
    matrix, logarithmic, linear = figure.axes
    image = matrix.imshow(np.log10(found.transitions.clip(1e-8)), origin="lower", vmin=-8, vmax=0)
    figure.colorbar(image, label="log₁₀ T")
    matrix.set(xlabel="end, by rank of energy", ylabel="start, by rank of energy")
    for axes, first in ((logarithmic, 0), (linear, 1)):
        steps, (least, low, middle, high, most) = np.arange(first, len(found.hamming)), found.hamming[first:].T
        axes.fill_between(steps, least, most, alpha=0.15, color="C0", label="range")
        axes.fill_between(steps, low, high, alpha=0.4, color="C0", label="quartiles")
        axes.plot(steps, middle, "o-", label="median")
        axes.set(xlabel="Hamming distance", ylabel="T")
    logarithmic.set(yscale="log", ylim=(1e-8, 1.5))
    linear.legend()
    return figure
