"""Simulating a fake device, for which Runtime would build the noise of every qubit anew for each job."""

from typing import Any

from qsurrogate.qiskit import placement


def stand_in(backend: Any, qubits: frozenset[int]) -> Any:
    """A simulator with a fake device's noise on `qubits` alone. None for any other backend."""
    from qiskit_ibm_runtime.fake_provider.fake_backend import FakeBackendV2

    if not isinstance(backend, FakeBackendV2):
        return None
    from qiskit_aer import AerSimulator
    from qiskit_aer.noise import NoiseModel

    part = AerSimulator(target=placement.restricted(backend.target, lambda at, _: qubits.issuperset(at)))
    return AerSimulator(noise_model=NoiseModel.from_backend(part))
