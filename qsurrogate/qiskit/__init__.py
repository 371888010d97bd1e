"""Adapters for Qiskit. Only these know its reversed order of bits: site i is qubit i."""

from qsurrogate.qiskit.budget import Budget
from qsurrogate.qiskit.costs import Estimate
from qsurrogate.qiskit.export import circuit, qasm, template
from qsurrogate.qiskit.gates import z_rotation
from qsurrogate.qiskit.hardware import Hardware, HardwareTrotter, estimate_run
from qsurrogate.qiskit.operators import operator
from qsurrogate.qiskit.report import Report
from qsurrogate.qiskit.walks import coin_walk, metropolis_step

__all__ = [
    "Budget",
    "Estimate",
    "Hardware",
    "HardwareTrotter",
    "Report",
    "circuit",
    "coin_walk",
    "estimate_run",
    "metropolis_step",
    "operator",
    "qasm",
    "template",
    "z_rotation",
]
