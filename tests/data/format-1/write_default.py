"""Wrote default.sqlite, under release 0.1.0: shots of its default circuit, which is too deep for this device."""

import pathlib

import jax
import numpy as np
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

import qsurrogate as qs

jax.config.update("jax_enable_x64", True)
proposal = qs.qiskit.HardwareTrotter(FakeManilaV2(), journal=pathlib.Path(__file__).parent / "default.sqlite")
ising = qs.Ising(np.array([0.3, -0.2, 0.1]), 0.5 - 0.5 * np.eye(3))
qs.sample(jax.random.key(0), proposal, ising, n_chains=4, n_steps=20)
print(qs.__file__, proposal.usage)
