"""Quantum walks and quantum Metropolis sampling."""

from qsurrogate.walks.annealing import Annealed, Preparation, prepare
from qsurrogate.walks.coin import CoinWalk
from qsurrogate.walks.szegedy import Szegedy, phase_gap_of
from qsurrogate.walks.thermal import Thermal, quantum_metropolis

__all__ = ["Annealed", "CoinWalk", "Preparation", "Szegedy", "Thermal", "phase_gap_of", "prepare", "quantum_metropolis"]
