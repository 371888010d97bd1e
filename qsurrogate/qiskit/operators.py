"""Qiskit's Pauli operators as operators of `qs.vmc`."""

from qiskit.quantum_info import SparsePauliOp

from qsurrogate.errors import InputError
from qsurrogate.spins import Sector
from qsurrogate.vmc import PauliSum


def operator(source: SparsePauliOp, *, sector: Sector | None = None) -> PauliSum:
    """Converts an operator of Qiskit.

    Args:
        source: a `SparsePauliOp`. Qubit i becomes site i, so the last letter of a label is site 0.
        sector: one that it conserves, and in which it then acts.

    Returns:
        A `qs.vmc.PauliSum`.

    Example:
        >>> from qiskit.quantum_info import SparsePauliOp
        >>> qs.qiskit.operator(SparsePauliOp(["XXI", "IZZ"], [1.0, 0.5])).n
        3
    """
    if not isinstance(source, SparsePauliOp) or source.parameters:
        raise InputError(f"Expected a `SparsePauliOp` with numbers as coefficients, but got {source!r}.")
    terms = [(zip(sites, letters, strict=True), value) for letters, sites, value in source.to_sparse_list()]
    return PauliSum.of(terms, source.num_qubits, sector=sector)
