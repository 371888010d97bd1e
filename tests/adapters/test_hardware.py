"""Chains on a device: few jobs, little bias, and nothing lost. Every backend here is local."""

import shutil
import sqlite3

import jax
import netket as nk
import numpy as np
import pytest
from helpers import DATA, instance, p_value
from qiskit_aer import AerSimulator, noise
from qiskit_ibm_runtime import Batch, Session
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

import qsurrogate as qs
from qsurrogate.errors import BudgetError, InputError
from qsurrogate.qiskit import Budget, HardwareTrotter
from qsurrogate.qiskit.pool import Lot, Pool

ISING = instance(3, scale=0.7)


def quick(backend=None, **options):
    return HardwareTrotter(backend or AerSimulator(), time=1.8, **{"twirl": False, "shots": 64} | options)


def run(proposal, key):
    return qs.sample(key, proposal, ISING, n_chains=4, n_steps=60).spins


def test_chains_follow_phi_with_few_jobs(key):
    proposal = quick(Batch(AerSimulator()), shots=1024)
    chains = qs.sample(key, proposal, ISING, n_chains=1000, n_steps=40)
    ends = qs.spins.FullSpace(3).index(chains.spins[:, -1])
    assert p_value(ends, ISING.probabilities()) > 1e-3
    assert p_value(ends, ISING.scaled(1.4).probabilities()) < 1e-6
    assert proposal.usage.jobs < 10


def test_a_session_gives_the_shots_of_job_mode(key):
    np.testing.assert_array_equal(run(quick(Session(AerSimulator())), key), run(quick(), key))


def test_a_hundred_chains_need_few_jobs():
    cost = HardwareTrotter(AerSimulator()).estimate(instance(8, scale=1), n_chains=100, n_steps=200)
    assert cost.jobs <= 40
    assert 20_000 < cost.shots < 80_000
    assert (cost.qubits, cost.two_qubit_gates) == (8, 13 * 28)


def test_each_shot_is_used_once():
    serials, starts = iter(range(10**6)), np.ones((3, 2), np.int16)

    def fire(lot):
        return lot, np.array([[divmod(next(serials), 100) for _ in range(4)] for _ in lot.starts], np.int16)

    pool = Pool(fire, 4)
    taken = [pool.serve(np.random.default_rng(step), starts, 150) for step in range(50)]
    assert len(np.unique(np.concatenate(taken), axis=0)) == 150


def noisy():
    model = noise.NoiseModel(["rz", "sx", "x", "cx"])
    decay = noise.amplitude_damping_error(0.03)
    model.add_all_qubit_quantum_error(decay.tensor(decay), "cx")
    model.add_all_qubit_readout_error(noise.ReadoutError([[0.99, 0.01], [0.15, 0.85]]))
    return AerSimulator(noise_model=model, method="density_matrix")


def test_twirling_removes_most_of_the_bias(key):
    """The chain's stationary distribution follows from its measured proposal matrix, with no error from mixing."""
    ising, space, distances = instance(2, 3, scale=0.4), qs.spins.FullSpace(2), {}
    for twirl, rows in ((False, 8), (True, 96)):
        starts = np.repeat(np.arange(4), rows * 2048)
        proposal = quick(noisy(), twirl=twirl, shots=2048)
        blocks = proposal._blocks(ising)
        lot = Lot(0, blocks.starts(np.asarray(space.spins(starts[::2048])), np.zeros(4 * rows, int)), 2048)
        ends = proposal.device.fire(blocks, lot)[..., 1:]
        counts = np.zeros((4, 4))
        np.add.at(counts, (starts, space.index(ends.reshape(-1, 2))), 1 / (rows * 2048))
        stationary = qs.markov.stationary_distribution(qs.markov.metropolis.tested(counts, ising.energies()))
        distances[twirl] = np.abs(stationary - ising.probabilities()).sum() / 2
    assert distances[False] > 0.1
    assert distances[True] < distances[False] / 10


def test_a_shot_outside_the_sector_stays_put(key):
    sector, always_one = qs.Sector(3, 1), noise.NoiseModel()
    always_one.add_all_qubit_readout_error(noise.ReadoutError([[0, 1], [0, 1]]))
    starts = np.tile(sector.states(), (50, 1))
    ideal, broken = (
        qs.propose(key, quick(AerSimulator(noise_model=model), sector=sector, gamma=0.1), ISING, starts)
        for model in (None, always_one)
    )
    assert sector.contains(ideal).all()
    assert (ideal != starts).any(1).mean() > 0.5
    np.testing.assert_array_equal(broken, starts)


@pytest.mark.lenient
def test_netket_trains_through_a_noisy_fake_device():
    hilbert = nk.hilbert.Spin(0.5, 2)
    hamiltonian, proposal = (
        nk.operator.IsingJax(hilbert, nk.graph.Chain(2), h=1.0, J=-1.0),
        HardwareTrotter(FakeManilaV2(), time=1.2, shots=512),
    )
    sampler = qs.netket.MetropolisQuantum(hilbert, proposal, sweeps=0, n_chains=32)
    state = nk.vqs.MCState(
        sampler,
        qs.RBM(param_dtype=float, kernel_init=jax.nn.initializers.normal(0.2)),
        n_samples=256,
        seed=0,
        sampler_seed=0,
    )
    nk.driver.VMC_SR(hamiltonian, nk.optimizer.Sgd(0.08), diag_shift=1e-2, variational_state=state).run(
        15, show_progress=False
    )
    psi = state.to_array()
    assert psi @ hamiltonian.to_dense() @ psi == pytest.approx(-np.sqrt(5), rel=2e-3)
    assert 3 <= proposal.usage.jobs < 15  # The pool outlasts each refit.
    assert proposal.report().proposals > 15 * 256


def test_a_budget_stops_a_run_that_can_go_on(key, tmp_path):
    expected = run(clean := quick(), key)
    with pytest.raises(BudgetError, match="jobs to 2, past the budget of 1"):
        run(quick(budget=Budget(jobs=1), journal=tmp_path / "jobs"), key)
    with pytest.raises(BudgetError):
        run(again := quick(budget=Budget(jobs=1), journal=tmp_path / "jobs"), key)
    again.set_budget(Budget())
    np.testing.assert_array_equal(run(again, key), expected)
    assert again.usage == clean.usage


def test_a_journal_of_format_1_replays_without_a_job(key, tmp_path):
    stored = shutil.copy(DATA / "journal-1.sqlite", tmp_path)
    spins = run(replayed := quick(budget=Budget(jobs=0), journal=stored), key)
    assert replayed.usage.jobs == sqlite3.connect(stored).execute("SELECT count(*) FROM jobs").fetchone()[0] > 0
    assert len(np.unique(spins.reshape(-1, 3), axis=0)) > 3


def test_a_budget_stops_training_with_a_checkpoint(key, tmp_path):
    proposal = quick(budget=Budget(jobs=0))
    setup = qs.vmc.Setup.of(qs.vmc.xxz(2, 1), qs.RBM(), proposal, n_samples=16)
    with pytest.raises(BudgetError):
        qs.vmc.train(key, setup, checkpoint=tmp_path)
    proposal.set_budget(Budget(jobs=3))
    with pytest.raises(BudgetError):
        qs.vmc.train(key, setup, checkpoint=tmp_path)
    assert list(tmp_path.glob("step_*"))
    proposal.set_budget(Budget())
    proposal.device.supplies.clear()  # as in a new process
    resumed = qs.vmc.train(key, setup, checkpoint=tmp_path, max_steps=30)
    assert resumed.energy.mean == pytest.approx(-6, abs=0.01)
    usage = proposal.usage
    assert usage == pytest.approx(qs.qiskit.estimate_run(setup, 30)[3:6])
    np.testing.assert_array_equal(qs.vmc.train(key, setup, max_steps=30).history["energy"], resumed.history["energy"])
    assert proposal.usage == usage
    qs.vmc.train(key, setup.replace(hamiltonian=qs.vmc.xxz(2, 1.1)), max_steps=1)
    assert proposal.report().proposals < proposal.report(resumed.state).proposals


def test_bad_input_names_its_cause(key, tmp_path):
    sqlite3.connect(tmp_path / "other").execute("CREATE TABLE mine (x)")
    (tmp_path / "text").write_text("not a database, but somebody's notes")
    for call, words in [
        (lambda: quick("ibm_fez"), "must be a Qiskit backend"),
        (lambda: quick(journal=tmp_path / "other"), "no journal"),
        (lambda: quick(journal=tmp_path / "text"), "cannot hold"),
        (lambda: quick(couplings="some"), "native"),
        (lambda: quick(run_shots=0), "run_shots"),
        (lambda: quick(block_size=1), "block_size"),
        (lambda: quick().report(key), "State"),
        (lambda: qs.qiskit.estimate_run(qs.vmc.Setup.of(qs.vmc.xxz(4, 1), qs.RBM(), quick(), sweeps=0)), "every move"),
        (lambda: qs.qiskit.estimate_run(qs.vmc.Setup.of(qs.vmc.xxz(4, 1), qs.RBM(), quick(run_shots=9))), "at least"),
        (lambda: Budget(jobs=-1), "at least 0"),
        (lambda: qs.propose(key, quick(FakeManilaV2()), instance(6), np.ones((1, 6))), "backend has 5"),
    ]:
        with pytest.raises(InputError, match=words):
            call()


def test_a_budget_that_is_a_bare_number_is_refused():
    with pytest.raises(qs.errors.InputError, match="`budget` must be"):
        qs.qiskit.HardwareTrotter(AerSimulator()).set_budget(120)
