"""Adapters for Qiskit. Only these know its reversed order of bits: site i is qubit i."""

from qsurrogate.qiskit.budget import Budget
from qsurrogate.qiskit.export import circuit, qasm, template
from qsurrogate.qiskit.gates import z_rotation
from qsurrogate.qiskit.hardware import Estimate, Hardware, HardwareTrotter
from qsurrogate.qiskit.operators import operator
from qsurrogate.qiskit.walks import coin_walk, metropolis_step

__all__ = [
    "Budget",
    "Estimate",
    "Hardware",
    "HardwareTrotter",
    "circuit",
    "coin_walk",
    "metropolis_step",
    "operator",
    "qasm",
    "template",
    "z_rotation",
]
