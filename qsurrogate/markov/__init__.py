"""Metropolis chains on an Ising model, their exact matrices, and diagnostics."""

from qsurrogate.markov.chains import Chains, propose, sample
from qsurrogate.markov.combinators import Mixture, Palindrome, Repeat, Restricted
from qsurrogate.markov.diagnostics import effective_sample_size
from qsurrogate.markov.matrices import MAX_MATRIX_STATES, proposal_matrix, spectral_gap, transition_matrix
from qsurrogate.markov.metropolis import ChainState, accept, init, step

__all__ = [
    "MAX_MATRIX_STATES",
    "ChainState",
    "Chains",
    "Mixture",
    "Palindrome",
    "Repeat",
    "Restricted",
    "accept",
    "effective_sample_size",
    "init",
    "proposal_matrix",
    "propose",
    "sample",
    "spectral_gap",
    "step",
    "transition_matrix",
]
