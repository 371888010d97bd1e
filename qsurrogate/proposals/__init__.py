"""Proposals: small pytrees behind the one interface `Proposal`."""

from qsurrogate.proposals.base import Proposal
from qsurrogate.proposals.block import Block
from qsurrogate.proposals.classical import Exchange, Jump, Local, Swap, Uniform
from qsurrogate.proposals.sweep import Sweep
from qsurrogate.proposals.trotter import Trotter

__all__ = ["Block", "Exchange", "Jump", "Local", "Proposal", "Swap", "Sweep", "Trotter", "Uniform"]
