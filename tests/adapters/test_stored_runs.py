"""Runs that release 0.1.0 stored open whole, and go on. tests/data/format-1/write.py wrote them."""

import contextlib
import json
import runpy
import shutil
import sqlite3

import numpy as np
import optax
import pytest
from helpers import DATA
from qiskit_aer import AerSimulator

import qsurrogate as qs
from qsurrogate import vmc

EXPECTED = json.loads((DATA / "format-1/expected.json").read_text())
even_ring = runpy.run_path(str(DATA / "format-1/parity.py"))["even_ring"]


def hardware(folder):
    device = qs.qiskit.HardwareTrotter(AerSimulator(), time=1.2, twirl=False, journal=folder / "training.sqlite")
    return vmc.Setup.of(vmc.xxz(2, 1), qs.RBM(), device, n_samples=16)


SETUPS = {
    "classical": lambda _: vmc.Setup.of(
        vmc.transverse_ising(4, 1), qs.RBM(param_dtype=float), n_samples=64, optimizer=optax.adam(0.05)
    ),
    "quantum": lambda _: vmc.Setup.of(vmc.xxz(6, 1), qs.RBM(), qs.proposals.Trotter(), n_samples=64),
    "hardware": hardware,
    "constrained": lambda _: vmc.Setup.of(even_ring(), qs.RBM(), n_samples=64),
}


def paid_shots(folder):
    with contextlib.closing(sqlite3.connect(folder / "training.sqlite")) as journal:
        return set(journal.execute("SELECT request, bits FROM jobs"))


@pytest.mark.parametrize("name", [*list(SETUPS)[:3], pytest.param("constrained", marks=pytest.mark.lenient)])
def test_parameters_history_and_shots_survive(name, key, tmp_path):
    folder = shutil.copytree(DATA / "format-1", tmp_path / "stored")
    setup, expected, shots = SETUPS[name](folder), EXPECTED[name], paid_shots(folder)
    opened = vmc.train(key, setup, checkpoint=folder / name, max_steps=12)
    for leaf, (real, imaginary) in expected["params"].items():
        np.testing.assert_array_equal(opened.variables["params"][leaf], np.array(real) + 1j * np.array(imaginary))
    resumed = vmc.train(key, setup, checkpoint=folder / name, max_steps=24)
    assert resumed.history["energy"][:12].tolist() == expected["energies"]
    before, after = (vmc.exact_check(setup, result.variables)[0] for result in (opened, resumed))
    assert after < before + 1e-6
    assert shots and shots <= paid_shots(folder)
