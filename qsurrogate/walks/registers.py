"""The parts of quantum Metropolis that its simulation and its Qiskit circuit share."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qsurrogate._checks import check_count, check_finite, check_shape
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.spins import pauli_matrix

MAX_DIMENSION = 2**8
MAX_AMPLITUDES = 2**17


def hermitian(name: str, value: Any, size: int | None = None) -> np.ndarray:
    shape = np.shape(value)
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] < 2 or size not in (None, shape[0]):
        raise InputError(f"`{name}` must be a square matrix of size {size or '2 or more'}, but has shape {shape}.")
    if shape[0] > MAX_DIMENSION:
        raise TooLargeError(f"`{name}` has dimension {shape[0]}, and the limit is {MAX_DIMENSION} (8 qubits).")
    matrix = np.asarray(value.toarray() if sparse.issparse(value) else value, complex)
    check_finite(name, matrix)
    if (mismatch := np.abs(matrix - matrix.conj().T)).max() > 1e-6 * np.abs(matrix).max():
        i, j = np.unravel_index(mismatch.argmax(), shape)
        raise InputError(f"`{name}` must be Hermitian, but entry ({i}, {j}) is not the conjugate of ({j}, {i}).")
    return (matrix + matrix.conj().T) / 2


def checked_moves(moves: Any, size: int) -> np.ndarray:
    """The unitaries to choose from, closed under the adjoint. The default ones generate all matrices."""
    if moves is None and size.bit_count() == 1:
        qubits = range(size.bit_length() - 1)
        words = [[letter if at == qubit else "I" for at in qubits] for qubit in qubits for letter in "XYZ"]
        return np.array([pauli_matrix(word) for word in words], complex)
    if moves is None:
        moves = [np.roll(np.eye(size), 1, 0), np.diag(np.exp(2j * np.pi * np.arange(size) / size))]
    moves = np.asarray(moves, complex)
    check_shape("moves", moves, ("count", size, size))
    adjoints = moves.conj().swapaxes(1, 2)
    if not np.allclose(moves @ adjoints, np.eye(size), atol=1e-6):
        raise InputError("Each of `moves` must be unitary.")
    return np.concatenate([moves, adjoints])


class Meter(NamedTuple):
    """Phase estimation of the energy. Its register starts in a sine window, whose tails fall like 1/x⁴.

    The uniform start has tails like 1/x², so that two readings of one level would often differ widely.
    """

    window: np.ndarray  # (2^bits,): the register's first amplitudes
    phases: np.ndarray  # (levels,): of the evolution that the register's lowest bit controls
    readings: np.ndarray  # (2^bits,): the energy that each outcome stands for
    tolerance: float  # readings that differ by less count as the same level

    @classmethod
    def of(cls, levels: np.ndarray, bits: int) -> Meter:
        if check_count("bits", bits, minimum=2) > 17 or len(levels) << bits > MAX_AMPLITUDES:
            raise TooLargeError(f"{bits} bits on {len(levels)} levels are more than 2^17 amplitudes. Use fewer.")
        count, margin = 2**bits, max(1, 2**bits // 8)
        unit = (np.ptp(levels) or 1) / (count - 2 * margin)
        readings = levels.min() + unit * (np.arange(count) - margin)
        window = np.sin(np.pi * (np.arange(count) + 0.5) / count) * np.sqrt(2 / count)
        phases = 2 * np.pi * (levels - readings[0]) / (unit * count)
        return cls(window, phases, readings, unit * (np.clip(bits - 2, 1, 3) + 0.5))
