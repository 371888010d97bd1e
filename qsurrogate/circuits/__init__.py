"""The description of a Trotter circuit, and its simulation."""

from qsurrogate.circuits.circuit import Circuit, exchange_gates
from qsurrogate.circuits.simulator import MAX_SECTOR_STATES, MAX_STATES, Simulator

__all__ = ["MAX_SECTOR_STATES", "MAX_STATES", "Circuit", "Simulator", "exchange_gates"]
