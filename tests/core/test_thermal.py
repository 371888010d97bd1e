"""Quantum Metropolis sampling."""

import numpy as np
import pytest
from helpers import heisenberg, pauli, transverse
from scipy import linalg

import qsurrogate as qs
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.walks import quantum_metropolis


def gibbs(hamiltonian, beta, observable):
    rho = linalg.expm(-beta * hamiltonian)
    return (np.trace(rho @ observable) / np.trace(rho)).real


@pytest.mark.parametrize("n", [2, 3, 6])
@pytest.mark.parametrize("model", [heisenberg, transverse])
def test_thermal_averages_are_reproduced(model, n, key):
    hamiltonian, hopping = model(n), pauli(n, {0: "X", 1: "X"})
    chain = quantum_metropolis(key, hamiltonian, 0.5, 20_000)
    for observable in (hamiltonian, hopping):
        mean, error = chain.average(observable)
        assert abs(mean - gibbs(hamiltonian, 0.5, observable)) < 3.5 * error
    assert chain.energies.mean() == pytest.approx(chain.average(hamiltonian)[0], abs=1e-3)
    mean, error = chain.average(hamiltonian)
    assert abs(mean - gibbs(hamiltonian, 0.8, hamiltonian)) > 3.5 * error
    assert chain.rounds.max() > 0 or n == 2


def test_any_dimension_and_a_complex_hamiltonian(key):
    matrix = np.random.default_rng(0).normal(size=(3, 3, 2)) @ [1, 1j]
    hamiltonian, observable = matrix + matrix.conj().T, 1j * (matrix - matrix.conj().T)
    mean, error = quantum_metropolis(key, hamiltonian, 0.7, 20_000).average(observable)
    assert abs(mean - gibbs(hamiltonian, 0.7, observable)) < 3.5 * error < 0.1


@pytest.mark.filterwarnings("ignore:.*failed to undo")
def test_the_bias_falls_with_the_bits(key):
    hamiltonian = transverse(2)
    results = [quantum_metropolis(key, hamiltonian, 1, 6000, bits=bits, max_rounds=32) for bits in (2, 3, 6)]
    biases = [abs(chain.average(hamiltonian)[0] - gibbs(hamiltonian, 1, hamiltonian)) for chain in results]
    assert biases[0] > 1.5 * biases[1] > 3 * biases[2]
    assert biases[2] < 3.5 * results[2].average(hamiltonian)[1]


@pytest.mark.parametrize("rounds", [0, 1, 4])
def test_failures_follow_the_corrected_formula(rounds, key):
    """Each d is an eigenvalue of the chance to accept, as an operator on the bit in the ground state."""
    move, uphill = linalg.expm(0.9j * pauli(1, {0: "X"})), np.array([np.exp(-1), -np.sqrt(1 - np.exp(-2))])
    d, vectors = np.linalg.eigh(np.diag([np.cos(0.9) ** 2, 0]) + np.sin(0.9) ** 2 * np.outer(uphill, uphill))
    with pytest.warns(UserWarning, match="failed to undo"):
        chain = quantum_metropolis(key, np.diag([-1, 1]), 1, 20_000, moves=[move], max_rounds=rounds)
    failed = np.asarray(chain.failed)[chain.energies < 0]
    expected = vectors[0] ** 2 @ (d * (1 - d) * (d**2 + (1 - d) ** 2) ** rounds)
    assert abs(failed.mean() - expected) < 3.5 * np.sqrt(expected / len(failed))
    assert chain.failures == failed.sum()


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"hamiltonian": [[0, 1], [0, 0]]}, InputError, "Hermitian"),
        ({"hamiltonian": np.broadcast_to(0, (2**20, 2**20))}, TooLargeError, "8 qubits"),
        ({"beta": np.nan}, InputError, "beta"),
        ({"bits": 40}, TooLargeError, "amplitudes"),
        ({"moves": [np.ones((2, 2))]}, InputError, "unitary"),
        ({"n_samples": 10**9}, TooLargeError, "amplitudes"),
    ],
)
def test_bad_input_names_its_cause(arguments, error, words, key):
    with pytest.raises(error, match=words):
        qs.walks.quantum_metropolis(key, **{"hamiltonian": np.eye(2), "beta": 1, "n_samples": 10} | arguments)
