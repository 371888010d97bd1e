"""Metropolis chains on an Ising model, their exact matrices, and their analysis."""

from qsurrogate._random import accept
from qsurrogate.markov.analysis import mixing_time_bounds, move_rate, profile, scaling
from qsurrogate.markov.chains import Chains, propose, sample
from qsurrogate.markov.classification import classify, stationary_distribution
from qsurrogate.markov.combinators import Mixture, MultipleTry, Palindrome, Repeat, Restricted
from qsurrogate.markov.diagnostics import autocorrelation_time, distance_to_target, effective_sample_size
from qsurrogate.markov.matrices import proposal_matrix, sparse_transition_matrix, transition_matrix
from qsurrogate.markov.metropolis import ChainState, init, step
from qsurrogate.markov.spectra import gap, spectral_gap
from qsurrogate.markov.tuning import tune

__all__ = [
    "ChainState",
    "Chains",
    "Mixture",
    "MultipleTry",
    "Palindrome",
    "Repeat",
    "Restricted",
    "accept",
    "autocorrelation_time",
    "classify",
    "distance_to_target",
    "effective_sample_size",
    "gap",
    "init",
    "mixing_time_bounds",
    "move_rate",
    "profile",
    "proposal_matrix",
    "propose",
    "sample",
    "scaling",
    "sparse_transition_matrix",
    "spectral_gap",
    "stationary_distribution",
    "step",
    "transition_matrix",
    "tune",
]
