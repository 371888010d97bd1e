"""Variational Monte Carlo on samples of the surrogate, weighted by κ = ρ/φ."""

from qsurrogate.vmc.averages import average, overlap
from qsurrogate.vmc.checkpoints import Saved, load
from qsurrogate.vmc.correlations import correlations, structure_factor
from qsurrogate.vmc.estimates import Estimate
from qsurrogate.vmc.exact import exact_energy, sparse_matrix
from qsurrogate.vmc.expectations import exact_check, expect, full_sum, sample
from qsurrogate.vmc.extrapolation import Extrapolation, extrapolate
from qsurrogate.vmc.geometry import geometric_tensor, natural_gradient
from qsurrogate.vmc.operators import Operator
from qsurrogate.vmc.optimizers import NaturalGradient
from qsurrogate.vmc.paulis import PauliSum
from qsurrogate.vmc.presets import heisenberg, hubbard, transverse_ising, xxz
from qsurrogate.vmc.search import Attempt
from qsurrogate.vmc.setup import Setup
from qsurrogate.vmc.steps import Info, State, init, step
from qsurrogate.vmc.targets import Target
from qsurrogate.vmc.training import Result, train

__all__ = [
    "Attempt",
    "Estimate",
    "Extrapolation",
    "Info",
    "NaturalGradient",
    "Operator",
    "PauliSum",
    "Result",
    "Saved",
    "Setup",
    "State",
    "Target",
    "average",
    "correlations",
    "exact_check",
    "exact_energy",
    "expect",
    "extrapolate",
    "full_sum",
    "geometric_tensor",
    "heisenberg",
    "hubbard",
    "init",
    "load",
    "natural_gradient",
    "overlap",
    "sample",
    "sparse_matrix",
    "step",
    "structure_factor",
    "train",
    "transverse_ising",
    "xxz",
]
