"""Adapters for Qiskit. Only these know its reversed order of bits."""

from qsurrogate.qiskit.operators import operator

__all__ = ["operator"]
