"""Variational Monte Carlo on batches of `qs.Sampler`. `train` is the whole run, and `step` one step of it."""

from qsurrogate.vmc.expectations import exact_check, expect, full_sum, sample
from qsurrogate.vmc.judging.extrapolation import Extrapolation, extrapolate
from qsurrogate.vmc.judging.search import Attempt
from qsurrogate.vmc.measuring.averages import average, overlap
from qsurrogate.vmc.measuring.correlations import correlations, structure_factor
from qsurrogate.vmc.measuring.estimates import Estimate
from qsurrogate.vmc.measuring.geometry import geometric_tensor, natural_gradient
from qsurrogate.vmc.operators.base import Operator
from qsurrogate.vmc.operators.exact import exact_energy, sparse_matrix
from qsurrogate.vmc.operators.paulis import PauliSum
from qsurrogate.vmc.operators.presets import heisenberg, hubbard, transverse_ising, xxz
from qsurrogate.vmc.saving.checkpoints import Saved, load
from qsurrogate.vmc.stepping.optimizers import NaturalGradient
from qsurrogate.vmc.stepping.setup import Setup
from qsurrogate.vmc.stepping.steps import Info, State, init, step
from qsurrogate.vmc.stepping.targets import Target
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
