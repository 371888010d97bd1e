"""Figures. Each function returns a Matplotlib figure, and touches no global state."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from qsurrogate.chemistry import ScanPoint
    from qsurrogate.vmc import Result

CHEMICAL_ACCURACY = 1.6e-3


def _figure(title: str, rows: int) -> Figure:
    figure = Figure(figsize=(6.4, 1.6 + 2.2 * rows), layout="constrained")
    figure.suptitle(title, parse_math=False)
    figure.subplots(rows, sharex=True)
    return figure


def convergence(result: "Result", exact: float | None = None, title: str = "") -> Figure:
    """The sampled energy at each step, and below it the variance and the distance to `exact`."""
    sound = ~result.history["undone"]
    steps = np.flatnonzero(sound) + 1
    energies, errors, variances = (result.history[name][sound] for name in ("energy", "error", "variance"))
    figure = _figure(title, 2)
    top, bottom = figure.axes
    top.plot(steps, energies, label="sampled energy")
    top.fill_between(steps, energies - errors, energies + errors, alpha=0.3)
    bottom.plot(steps, variances, color="C1", label="variance")
    if exact is not None:
        top.axhline(exact, color="black", linestyle="--", linewidth=1, label="exact")
        bottom.plot(steps, np.abs(energies - exact), color="C0", label="|sampled energy − exact|")
    top.set_ylabel("energy")
    top.ticklabel_format(axis="y", useOffset=False)
    bottom.set(xlabel="step", yscale="log" if variances.any() else "linear")
    top.legend()
    bottom.legend()
    return figure


def scan(points: Sequence["ScanPoint"], coordinate: str = "", title: str = "") -> Figure:
    """The energy curve against Hartree-Fock and the exact one, and below it the distance to the exact one."""
    values = [point.value for point in points]
    energies, errors = np.array([point.result.energy[:2] for point in points]).T
    exact = np.array([point.exact for point in points], float)
    figure = _figure(title, 2)
    top, bottom = figure.axes
    top.plot(values, [point.hartree_fock for point in points], ":", color="C1", label="Hartree-Fock")
    top.plot(values, exact, color="black", linewidth=1, label="exact")
    top.errorbar(values, energies, errors, fmt="o", label="trained RBM")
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
