"""Variational Monte Carlo on samples of the surrogate, weighted by κ = ρ/φ."""

from qsurrogate.vmc.checkpoints import Saved, load
from qsurrogate.vmc.estimates import Estimate
from qsurrogate.vmc.exact import exact_energy, sparse_matrix
from qsurrogate.vmc.expectations import exact_check, expect, full_sum
from qsurrogate.vmc.extrapolation import Extrapolation, extrapolate
from qsurrogate.vmc.lattices import transverse_ising, xxz
from qsurrogate.vmc.operators import Operator, PauliSum
from qsurrogate.vmc.optimizers import NaturalGradient
from qsurrogate.vmc.setup import Setup
from qsurrogate.vmc.steps import Info, State, init, step
from qsurrogate.vmc.targets import Target
from qsurrogate.vmc.training import Result, train

__all__ = [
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
    "exact_check",
    "exact_energy",
    "expect",
    "extrapolate",
    "full_sum",
    "init",
    "load",
    "sparse_matrix",
    "step",
    "train",
    "transverse_ising",
    "xxz",
]
