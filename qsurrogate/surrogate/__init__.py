"""Choosing configurations, fitting an Ising model to them, and judging the fit."""

from qsurrogate.jastrow import Jastrow
from qsurrogate.surrogate.fitting import fit
from qsurrogate.surrogate.recipe import fit_recipe, rbm_seeds, refine, top_configurations, training_set
from qsurrogate.surrogate.report import FitReport, log_kappa, report
from qsurrogate.surrogate.structure import Structure

__all__ = [
    "FitReport",
    "Jastrow",
    "Structure",
    "fit",
    "fit_recipe",
    "log_kappa",
    "rbm_seeds",
    "refine",
    "report",
    "top_configurations",
    "training_set",
]
