"""One pool for a whole run: the right distribution, a known cost, and nothing bought twice."""

import contextlib
import functools
import itertools
import math
import shutil
import sqlite3

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import DATA, instance, p_value
from qiskit_aer import AerSimulator, noise
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeManilaV2
from runtime_service import Cloud, Killed, kill_at_random

import qsurrogate as qs
from qsurrogate._host import own_errors
from qsurrogate.proposals.base import Progress
from qsurrogate.qiskit import Budget, HardwareTrotter, allowance, costs, design, local, serving
from qsurrogate.qiskit.blocks import Blocks
from qsurrogate.qiskit.pool import Pool
from qsurrogate.qiskit.supply import Supply

fez = functools.cache(FakeFez)


def in_run(backend, alone=False, **options):
    return HardwareTrotter(backend, **{"twirl": False} | options).for_sampler(None, alone)


@jax.jit
def _step(proposal, ising, spins, step):
    progress, key = Progress(jnp.ones(2, jnp.uint32), step, jnp.bool(False)), jax.random.key(step)
    memory = proposal.in_run(proposal.prepare(ising, len(spins), 1), progress, jnp.zeros(ising.n, jnp.float32))
    return qs.markov.step(key, proposal, ising, qs.markov.ChainState(spins, memory))[0].spins


def stepped(proposal, ising, spins, steps):
    """What a sampler does with the proposal, without the network."""
    for step in steps:
        with own_errors():
            spins = _step(proposal, ising, spins, jnp.int32(step))
    return np.asarray(spins)


def drawn(ising, count, space):
    chances = np.asarray(ising.probabilities(space))
    return np.asarray(space.states())[np.random.default_rng(0).choice(space.size, count, p=chances)]


def mix_by_state(monkeypatch):
    """Keeps old shots, and refills from the latest circuit."""
    latest, on_host, fire = [], serving.move, Supply._fire

    def noting(*arguments):
        *_, circuit, _ = arguments
        latest.append(jax.tree.map(np.array, circuit))
        return on_host(*arguments)

    def newest(self, lot):
        self.blocks = Blocks.of(latest[-1], self.blocks.sites)
        return fire(self, lot)

    monkeypatch.setattr(serving, "move", noting)
    monkeypatch.setattr(Supply, "_fire", newest)
    monkeypatch.setattr(allowance, "era", lambda step, sparing: (0, 10**3))
    monkeypatch.setattr(allowance, "_SWITCHES", (0,))


@pytest.mark.parametrize(("alone", "planted"), [(False, False), (True, False), (False, True)])
def test_chains_keep_their_distribution_across_refits_and_switches(alone, planted, monkeypatch):
    if planted:
        mix_by_state(monkeypatch)
    old, new, space = instance(3, 1, scale=0.05), instance(3, 2, scale=0.7), qs.spins.FullSpace(3)
    proposal = in_run(AerSimulator(), alone, time=3, normalize=False, shots=1024, run_shots=400_000)
    stepped(proposal, old, drawn(old, 3000, space), range(2))
    spins, chances = drawn(new, 3000, space), []
    for steps in range(2, 12), range(12, 14), range(14, 40):
        spins = stepped(proposal, new, spins, steps)
        chances.append(p_value(space.index(spins), new.probabilities()))
    assert min(chances) < 1e-6 if planted else min(chances) > 1e-3
    assert proposal.usage.jobs < 20 and proposal.report().proposals > 30_000


def test_chains_that_share_a_key_do_not_return_each_others_shots(key):
    """Both models have the same circuit, and under `vmap` they take turns."""
    ising, proposal = instance(3, 1, scale=1), HardwareTrotter(AerSimulator(), time=2.4, twirl=False, shots=1024)
    hot, _ = jax.vmap(lambda x: qs.sample(key, proposal, ising.scaled(x), n_chains=3, n_steps=800).spins)(
        jnp.array([0.25, 8])
    )
    assert p_value(qs.spins.FullSpace(3).index(hot[:, ::8]), ising.scaled(0.25).probabilities()) > 1e-3


def test_the_estimate_holds_whichever_blocks_a_run_takes():
    proposal, found = in_run(AerSimulator(), sector=qs.Sector((8, 8), (1, 4))), set()
    for means in np.repeat(np.eye(2), 8, 1):
        blocks = design.designed(
            proposal.device, jax.device_get(proposal._circuit(instance(16))), proposal.choice, means
        )
        found.add(costs.of_run(proposal.device, blocks, 200_000, 128, 20))
    assert len(found) == 1


def test_blocks_follow_phi_and_their_matrix(key):
    sector, ising = qs.Sector((5, 3), (2, 1)), instance(8, scale=0.3)
    proposal = HardwareTrotter(AerSimulator(), sector=sector, block_size=3, twirl=False, shots=512)
    matrix = np.asarray(proposal.matrix(ising))
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-12)
    np.testing.assert_allclose(matrix.sum(1), 1)
    start = np.tile(sector.states()[7], (3000, 1))
    chains = qs.sample(key, proposal, ising, start=start, n_steps=8)
    expected = np.linalg.matrix_power(np.asarray(qs.markov.metropolis.tested(matrix, ising.energies(sector))), 8)[7]
    assert p_value(sector.index(chains.spins[:, -1]), expected) > 1e-3
    assert p_value(sector.index(chains.spins[:, 3]), expected) < 1e-6
    report = proposal.report()
    assert report.accepted * report.proposals == pytest.approx(chains.moved.sum())
    assert np.linalg.matrix_power(matrix, 64).min() > 0


@pytest.mark.parametrize("seed", range(20))
def test_an_allowance_never_runs_dry_wherever_the_chains_stand(seed):
    rng = np.random.default_rng(seed)
    blocks, starts, demand = rng.integers(1, 4), rng.integers(2, 17), int(2 ** rng.uniform(3, 12))
    plan = allowance.periods(shots := int(rng.integers(5000, 20_000)), demand, blocks, starts)
    assert sum(period.rows * period.shots for period in plan) <= shots
    every = np.array(list(np.ndindex(blocks, starts)), np.int16)
    for period in plan:
        if allowance.era(period.first, True)[0] == period.first:
            pool = Pool(lambda lot: (lot, lot.starts[:, None].repeat(lot.shots, 1)), 16, every)
        pool.buy(pool.levelling(rng, period.rows, period.shots))
        moves = np.arange(period.due(10**9))
        states = rng.choice(starts, len(moves), p=rng.dirichlet(np.full(starts, rng.choice([0.01, 1]))))
        assert pool.take(np.stack([moves % blocks, states], 1).astype(np.int16), moves >= 0)[1].all()


def test_a_killed_run_resumes_to_the_same_chains_at_the_estimated_cost(tmp_path):
    ising, start, rng = instance(5, scale=0.5), np.ones((64, 5), np.int8), np.random.default_rng(1)
    clean = in_run(Cloud().backend(), run_shots=8000, journal=tmp_path / "clean")
    path = np.array(
        list(itertools.accumulate(range(110), lambda x, step: stepped(clean, ising, x, [step]), initial=start))
    )
    report, cloud, spins, done, kills = clean.report(), Cloud(), start, 0, 0
    assert report.accepted * report.proposals == pytest.approx(np.diff(path, axis=0).any(2).sum())
    cost = costs.of_run(clean.device, clean._blocks(ising), 8000, 64, 110)
    proposal = in_run(cloud.backend(), run_shots=8000, journal=tmp_path / "killed", budget=Budget(seconds=cost.seconds))
    while done < 110:
        proposal.device.supplies.clear()
        proposal.device.runner._jobs.clear()
        kill_at_random(cloud, rng)
        try:  # There is a checkpoint every 22 steps.
            spins, done = stepped(proposal, ising, spins, range(done, done + 22)), done + 22
        except Killed:
            kills += 1
    cloud.before = cloud.after = lambda _: None
    np.testing.assert_array_equal(spins, path[-1])
    assert kills > 1 and proposal.report() == report
    assert (len(cloud.jobs), proposal.usage.shots) == (cost.jobs, cost.shots)
    assert cloud.billed() <= cost.seconds < 1.3 * cloud.billed()


@pytest.mark.parametrize("alone", [False, True])
def test_a_run_that_has_drifted_on_a_recalibrated_device_buys_nothing_again(alone, tmp_path, monkeypatch):
    cloud, ising, spins = Cloud(), instance(4, scale=0.5), np.ones((64, 4), np.int8)
    first = stepped(in_run(cloud.backend(), alone, journal=tmp_path / "jobs"), ising, spins, range(40))
    monkeypatch.setattr(design, "ERROR_FREE", 0.8)
    again = in_run(cloud.backend(), alone, journal=tmp_path / "jobs", budget=Budget(jobs=0))
    assert (stepped(again, ising.scaled(1.02), spins, range(38)) != first).any()


def test_a_fixed_model_has_its_shots_back_despite_rounding_but_another_has_not(key):
    proposal, ising = HardwareTrotter(AerSimulator(), time=1.2, twirl=False), instance(3, scale=0.5)
    jobs = []
    for model in ising, ising.replace(fields=ising.fields * (1 + 1e-6)), ising.replace(fields=ising.fields * 1.01):
        qs.sample(key, proposal, model, n_chains=4, n_steps=10)
        qs.propose(key, proposal, model, np.ones((2, 3)))
        jobs.append(proposal.usage.jobs)
    assert jobs[0] == jobs[1] < jobs[2]


def test_the_deep_default_circuit_of_a_released_journal_is_reused(key, tmp_path):
    ising = qs.Ising(np.array([0.3, -0.2, 0.1]), 0.5 - 0.5 * np.eye(3))
    stored = shutil.copy(DATA / "format-1/default.sqlite", tmp_path)
    proposal = HardwareTrotter(FakeManilaV2(), journal=stored, budget=Budget(jobs=0))
    chains = qs.sample(key, proposal, ising, n_chains=4, n_steps=20)
    assert (
        chains.moved.any() and proposal.report().error_free < 0.5 < proposal.estimate(ising, n_chains=1, n_steps=1)[-1]
    )
    with contextlib.closing(sqlite3.connect(stored)) as file:
        assert file.execute("SELECT count(*) FROM lots").fetchone()[0] == proposal.usage.jobs - 1


@pytest.mark.parametrize(("n", "sector"), [(3, None), (12, None), (12, qs.Sector((6, 6), (4, 4))), (200, None)])
def test_default_circuits_entangle_and_suit_the_calibration(n, sector):
    for backend in fez(), FakeManilaV2():
        circuit = HardwareTrotter(backend, sector=sector).circuit(instance(n))
        gates = [backend.target[x.name][tuple(circuit.find_bit(q).index for q in x.qubits)] for x in circuit.data]
        assert math.prod(1 - (gate.error or 0) for gate in gates) >= 0.5
        assert circuit.num_nonlocal_gates() > 0


def test_a_fake_device_keeps_its_noise_on_the_qubits_in_use():
    def errors(model):
        return {
            (error["type"], *error["operations"], *error["gate_qubits"][0]): error["probabilities"]
            for error in model.to_dict()["errors"]
        }

    whole = errors(noise.NoiseModel.from_backend(FakeManilaV2()))
    part = errors(local.stand_in(FakeManilaV2(), frozenset({1, 2})).options.noise_model)
    assert part == {name: chances for name, chances in whole.items() if {*name[2:]} <= {1, 2}}


def test_the_report_finds_a_bias_of_the_right_size_and_only_where_there_is_one(key):
    ising, lopsided = instance(3, 3, scale=0.4), noise.NoiseModel()
    lopsided.add_all_qubit_readout_error(noise.ReadoutError([[0.99, 0.01], [0.15, 0.85]]))
    found = []
    for model in None, lopsided:
        proposal = HardwareTrotter(AerSimulator(noise_model=model), time=1.8, twirl=False, shots=1024)
        spins = qs.sample(key, proposal, ising, n_chains=1000, n_steps=80).spins[:, 30:]
        found.append(proposal.report())
    shares = np.bincount(np.ravel(qs.spins.FullSpace(3).index(spins)), minlength=8) / spins[..., 0].size
    assert found[0].bias < 2 * found[0].bias_floor < 0.05
    assert found[1].bias == pytest.approx(abs(shares - np.asarray(ising.probabilities())).sum() / 2, rel=0.2)
    assert found[1].bias > 4 * found[1].bias_floor
