"""Wrote twirled.sqlite, under release 0.1.0: a journal with a measurement of readout errors."""

import pathlib

import jax
import numpy as np
from qiskit_aer import AerSimulator, noise

import qsurrogate as qs


def chains(journal, **options):
    misreading = noise.NoiseModel()
    misreading.add_all_qubit_readout_error(noise.ReadoutError([[0.8, 0.2], [0.3, 0.7]]))
    proposal = qs.qiskit.HardwareTrotter(AerSimulator(noise_model=misreading), time=1.2, journal=journal, **options)
    ising = qs.Ising(np.array([0.3, -0.2]), np.array([[0, 0.5], [0.5, 0]]))
    return qs.sample(jax.random.key(0), proposal, ising, n_chains=4, n_steps=20).spins, proposal.usage


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    spins, usage = chains(pathlib.Path(__file__).parent / "twirled.sqlite")
    print(qs.__file__, usage, spins.sum())
