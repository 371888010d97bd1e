"""Proposals: small pytrees behind the one interface `Proposal`."""

from qsurrogate.proposals.base import Proposal
from qsurrogate.proposals.block import Block
from qsurrogate.proposals.classical import Exchange, Jump, Local, PairFlip, Swap, Uniform
from qsurrogate.proposals.embedded import HMC, MALA, RandomWalk
from qsurrogate.proposals.haar import Haar
from qsurrogate.proposals.quench import Quench, RandomQuench
from qsurrogate.proposals.sweep import Sweep
from qsurrogate.proposals.trotter import Schedule, Trotter
from qsurrogate.proposals.wolff import Wolff

__all__ = [
    "HMC",
    "MALA",
    "Block",
    "Exchange",
    "Haar",
    "Jump",
    "Local",
    "PairFlip",
    "Proposal",
    "Quench",
    "RandomQuench",
    "RandomWalk",
    "Schedule",
    "Swap",
    "Sweep",
    "Trotter",
    "Uniform",
    "Wolff",
]
