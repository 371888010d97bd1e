"""The commands, as a person runs them."""

import errno
import json
import math
import os
import shutil
import signal
import subprocess
import sys

import jax
import pytest
from helpers import DATA, REFERENCE

from qsurrogate import vmc
from qsurrogate.cli import models, systems
from qsurrogate.cli.main import main
from qsurrogate.cli.options import parser

SMALL = ["run", "tfim", "--sites", "4", "--samples", "64", "--proposal", "classical", "--json"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def result(capsys, *words, status=0):
    assert main([*words, "--json"]) == status
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("delta", ["-2", "-0.5", "1"])
def test_xxz_reaches_its_ground_state(delta, capsys):
    found, exact = (
        result(capsys, "run", "xxz", "--delta", delta),
        REFERENCE["xxz_ring_8_sites_ground_energy_by_delta"][delta],
    )
    assert found["exact_energy"] == pytest.approx(exact)
    assert [found["variational_energy"], found["energy"]] == pytest.approx([exact] * 2, rel=1e-3)
    if delta == "-2":  # The ground state is one configuration.
        assert abs(found["energy"] - exact) <= 2 * found["error"] < 1e-5
        assert found["extrapolated_energy"] == found["energy"]


@pytest.mark.parametrize(
    ("words", "name", "is_complex"),
    [
        ("tfim --lattice 3x3", "rbm", False),
        ("tfim --field -1", "rbm", True),
        ("tfim --lattice 6x6 --field 3", "symmetric", False),
        ("heisenberg --lattice 10x10", "symmetric", False),
        ("heisenberg --lattice 6x6 --j2 0.5", "convnet", True),
        ("heisenberg --lattice 6x6,triangular", "convnet", True),
        ("xxz --lattice 4x6,open --delta 0", "convnet", False),
        ("heisenberg --sites 20 --model rbm", "rbm", True),
        ("heisenberg --sites 21 --alpha 2", "rbm", True),
    ],
)
def test_the_model_suits_the_system(words, name, is_complex):
    options = parser().parse_args(["run", *words.split()])
    system = systems.system(options)
    setup = models.setup(options, system, None)
    psi = setup.wavefunction(jax.eval_shape(setup.initial_variables, jax.random.key(0))).unphased()
    logs = jax.eval_shape(type(psi).__call__, psi, jax.ShapeDtypeStruct((1, system.lattice.n), "int8"))
    assert (models.name(options, system), logs.dtype.kind == "c", setup.most_batches) == (name, is_complex, 16)


def test_a_run_from_before_there_was_a_choice_keeps_its_model():
    options = parser().parse_args(["run", "tfim", "--sites", "20", "--checkpoint", str(DATA / "checkpoint-4")])
    assert models.name(options, systems.system(options)) == "rbm"


@pytest.mark.parametrize(
    ("words", "name"),
    [("h2o", "rbm"), ("h2o --charge 2", "backflow"), ("hubbard", "backflow"), ("hubbard --alpha 1", "rbm")],
)
def test_the_model_suits_the_electrons(words, name):
    options = parser().parse_args(["run", *words.split()])
    assert models.name(options, systems.system(options)) == name
    options.checkpoint = str(DATA / "lih-5")
    assert models.name(options, systems.system(options)) == "rbm"


@pytest.mark.parametrize(("name", "energy"), [("lih-1", -7.590281033177761), ("lih-5", -7.589750097640646)])
def test_a_molecule_that_was_saved_as_pauli_strings_resumes(name, energy, capsys):
    """These runs stopped after six steps, in release 0.1.0 and in format 5. `energy` is what they reported."""
    words, before = ["run", "lih", "--checkpoint", "saved"], vmc.load(DATA / name)
    shutil.copytree(DATA / name, "saved")
    assert main([*words, "--bond", "1.61"]) == 2
    found = result(capsys, *words, "--max-steps", "6", status=1)["variational_energy"]
    assert before.history["energy"][-1] + 0.03 > found > energy - 1e-9
    assert result(capsys, *words, "--max-steps", "50", status=1)["variational_energy"] < -7.87
    assert vmc.load("saved").history["energy"][:6].tolist() == before.history["energy"].tolist()


def test_a_higher_total_spin_is_found_and_saved(capsys):
    """Nagaoka's ferromagnet. A descent from the Fermi sea stays a doublet, at −3.66."""
    words = "run hubbard --lattice 2x2 --u 100 --electrons 2 1 --proposal classical --properties --checkpoint saved"
    found = result(capsys, *words.split())
    assert [found["variational_energy"], found["spin_squared"]] == pytest.approx([-4, 3.75], abs=0.01)
    assert vmc.load("saved").variables["reference"]["up"].shape == (4, 2)


def test_a_scan_reaches_chemical_accuracy(capsys, tmp_path):
    words = "scan lih --start 1.45 --stop 2.6 --points 2 --restarts 1 --plot curve.png"
    points = result(capsys, *words.split())["points"]
    for point, case in zip(points, REFERENCE["molecules_sto3g_hartree"], strict=False):
        assert 0 <= point["variational_energy"] - case["exact"] + 1e-8 < 1e-4
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_file_gets_a_summary_and_a_plot(capsys, tmp_path):
    (tmp_path / "$h_2$.xyz").write_text("2\n\nH 0 0 0\nH 0 0 0.7414\n")
    assert main(["run", "$h_2$.xyz", "--plot", "run.svg", "--proposal", "classical", "--properties"]) == 0
    out = capsys.readouterr().out
    assert "exact energy       -1.13727" in out and "occupations        1.97" in out
    assert "$h_2$.xyz" in (tmp_path / "run.svg").read_text()


def test_gaps(capsys):
    rows = result(capsys, "gaps", "--sizes", "3", "4", "--instances", "8", "--proposals", "bi", "--plot", "gaps.pdf")[
        "proposals"
    ]
    assert rows["B uniform"]["exponent"] == pytest.approx(1, abs=0.7)
    assert rows["B uniform"]["phase_gap"][0] > rows["B uniform"]["gap"][0] > 1 / 8
    assert rows["I pair flip"]["gap"] == [0, 0]
    assert "closed classes" in rows["I pair flip"]["reason"]


def test_gaps_far_below_unit_temperature(capsys):
    rows = result(capsys, "gaps", "--sizes", "6", "--instances", "4", "--proposals", "bk", "--beta", "100")["proposals"]
    assert rows["B uniform"]["gap"] == pytest.approx([1 / 64], rel=0.01)
    assert rows["K Wolff"]["gap"][0] < 1 / 64


def test_a_backend_is_estimated_and_budgeted(capsys, tmp_path):
    cost = result(capsys, "run", "lih", "--backend", "fake_fez", "--estimate")
    assert cost["two_qubit_gates"] > 0 and cost["error_free"] > 0.3
    assert cost["total_jobs"] <= 20 and cost["total_seconds"] <= 120
    words = ["run", "xxz", "--sites", "2", "--samples", "64", "--backend", "fake_manila", "--shots", "2000"]
    cost = result(capsys, *words, "--estimate")
    assert main([*words, "--budget", "9", "--mode", "batch"]) == 3
    assert "past the budget" in capsys.readouterr().err
    (folder,) = tmp_path.glob("qsurrogate-*")
    device = result(capsys, *words, "--checkpoint", str(folder))["device"]
    for name in ("jobs", "shots", "seconds"):
        assert device[name] <= cost[f"total_{name}"] < 1.3 * device[name]
    assert device["proposals"] > 500 and 0 < device["accepted"] < 1 and device["bias"] < 0.2


@pytest.mark.parametrize(
    "stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=["Ctrl-C", "terminated", "killed"]
)
def test_a_stopped_run_resumes_to_the_same_result(stop, capsys, tmp_path):
    """The child saves at every step, and stops itself during the seventh."""
    script = f"""
import os, signal, sys, jax
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
jax.config.update("jax_disable_most_optimizations", True)
from qsurrogate import vmc
from qsurrogate.cli.main import main
train = vmc.train
def stopping(*arguments, **options):
    options["callback"] = lambda done, info: done == 7 and os.kill(os.getpid(), {int(stop)})
    return train(*arguments, **options | {{"checkpoint_seconds": 0 if {stop == signal.SIGKILL} else None}})
vmc.train = stopping
sys.exit(main({SMALL + ["--checkpoint", "saved"] * (stop == signal.SIGKILL)}))
"""
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    (folder,) = os.listdir(tmp_path)
    assert child.returncode == (-9 if stop == signal.SIGKILL else 128 + stop)
    assert stop == signal.SIGKILL or f"--checkpoint {folder}" in child.stderr
    assert result(capsys, *SMALL, "--checkpoint", folder) == result(capsys, *SMALL)
    assert not result(capsys, *SMALL, "--max-steps", "3", status=1)["converged"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run missing.fcidump", "neither a file"),
        ("run empty", "is empty"),
        ("run cut", "cut off"),
        ("run huge", "limit"),
        ("run .", "cannot be read"),
        ("run xxz --delta nan", "expected a number"),
        ("run xxz --sites -3", "expected an integer"),
        ("run xxz --sites 100000", "1024 sites at most"),
        ("run xxz --sites 1000 --alpha 64", "limit"),
        ("run heisenberg --lattice 6by6", "written like"),
        ("run heisenberg --lattice 4x4 --sites 16", "one of them"),
        ("run heisenberg --model convnet --alpha 2", "does not apply"),
        ("run lih --model symmetric", "needs a lattice"),
        ("run xxz --model backflow", "needs electrons"),
        ("run xxz --properties", "needs electrons"),
        ("run hubbard --electrons 9 1", "from 0 to 8"),
        ("run cut.hdf5", "cannot be read as HDF5"),
        ("run xxz --bond 2", "does not apply"),
        ("run xxz --samples 100000000", "at most"),
        ("run xxz --plot cut", ".png"),
        ("run xxz --plot kept.png", "exists"),
        ("run xxz --checkpoint cut", "is a file"),
        ("run xxz --checkpoint /proc/run", "cannot be written"),
        ("run lih --spin 1", "cannot have spin 1"),
        ("run terms", "not Hermitian"),
        ("run xxz --backend nothing", "fake_fez"),
        ("run xxz --budget 3", "only with --backend"),
        ("run h2o --angle 0", "above 0"),
        ("scan lih --samples 100000000", "at most"),
        ("scan lih --start -1", "above 0"),
        ("gaps --sizes 30", "at most 12"),
        ("gaps --proposals xyz", "letters"),
        ("figures cut", "cannot be written"),
    ],
)
def test_bad_input_gets_one_line(words, cause, capsys, tmp_path):
    for name, text in {"empty": "", "kept.png": "", "cut": "&FCI NORB=2,", "huge": "", "terms": "1j [X0]"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "cut.hdf5").write_bytes(b"\x89HDF\r\n")
    os.truncate(tmp_path / "huge", 2**27)
    try:
        status = main(words.split())
    except SystemExit as stop:
        status = stop.code
    out, err = capsys.readouterr()
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_a_file_of_terms_is_a_system(tmp_path):
    (tmp_path / "terms").write_text("-1.0 [X0] +\n-1.0 [Z0 Z1]")
    options = parser().parse_args(["run", "terms", "--sites", "4"])
    setup = models.setup(options, systems.system(options), None)
    assert (setup.hamiltonian.n, vmc.exact_energy(setup.hamiltonian)) == (4, pytest.approx(-(2**0.5)))


def test_a_full_disk_gets_one_line_beside_the_result(capsys, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    assert main([*SMALL, "--checkpoint", "saved"]) == 4
    out, err = capsys.readouterr()
    assert json.loads(out)["energy"] == pytest.approx(-2 / math.sin(math.pi / 8), abs=0.01)
    assert err.count("\n") == 1 and "No space left" in err


def test_running_out_of_memory_gets_one_line(capsys, monkeypatch):
    monkeypatch.setattr(vmc, "train", lambda *_, **__: jax.numpy.ones(2**46).block_until_ready())
    assert main(SMALL) == 2
    assert capsys.readouterr().err.startswith("qsurrogate: out of memory")


def test_importing_is_light_and_changes_no_setting():
    script = """
import sys
import qsurrogate.cli.main
assert not {"jax", "numpy"} & sys.modules.keys()
import jax, flax.nnx, optax, qsurrogate as qs
before = dict(jax.config.values)
qs.RBM, qs.sample, qs.vmc, qs.walks, qs.surrogate
assert all(jax.config.values[name] == value for name, value in before.items())
assert not {"netket", "qiskit", "pyscf", "openfermion", "matplotlib"} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0
