"""The sampler inside NetKet's drivers, logs, files and convergence tools."""

import copy
import json

import chex
import flax
import jax
import netket as nk
import netket.experimental as nkx
import numpy as np
import pytest
from flax import nnx
from helpers import DATA, REFERENCE

import qsurrogate as qs

pytestmark = pytest.mark.lenient  # NetKet's `MCState` mixes types.

HILBERT = nk.hilbert.Spin(0.5, 8, total_sz=0)
HAMILTONIAN = nk.operator.Heisenberg(HILBERT, nk.graph.Chain(8))


def new_state(seed=0, **options):
    sampler = qs.netket.MetropolisQuantum(HILBERT, **options)
    return nk.vqs.MCState(sampler, qs.RBM(alpha=2), n_samples=1024, seed=seed, sampler_seed=seed)


@pytest.mark.parametrize("kind", ["VMC", "VMC_SR"])
def test_training_converges_without_recompiling(kind, compilations):
    state, optimiser, log = new_state(), nk.optimizer.Sgd(0.02), nk.logging.RuntimeLog()
    if kind == "VMC":
        driver = nk.driver.VMC(
            HAMILTONIAN,
            optimiser,
            variational_state=state,
            preconditioner=nk.optimizer.SR(diag_shift=1e-3, holomorphic=True),
        )
    else:
        driver = nk.driver.VMC_SR(HAMILTONIAN, optimiser, variational_state=state, diag_shift=1e-3)

    def forget_the_first_two_steps(step, log_data, driver):
        if step == 1:
            compilations.clear()
        return True

    driver.run(100, out=log, callback=[qs.netket.log_diagnostics, forget_the_first_two_steps], show_progress=False)
    assert not compilations
    psi = state.to_array()
    exact = REFERENCE["xxz_ring_8_sites_ground_energy_by_delta"]["1"]
    assert (psi.conj() @ HAMILTONIAN.to_dense() @ psi).real == pytest.approx(exact, rel=1e-3)
    figures = {name: history.values[-1] for name, history in log.data["surrogate"].items()}
    assert 0 < figures["log_kappa_spread"] < 0.5
    assert 0.5 < figures["first_acceptance"] <= 1
    assert 0.5 < figures["second_acceptance"] <= 1
    assert figures["moved"] == 1


def test_a_loaded_state_gives_the_same_samples():
    state = new_state()
    state.parameters = jax.tree.map(lambda leaf: 20 * leaf, state.parameters)
    for _ in range(3):
        state.sample()
    loaded = flax.serialization.from_bytes(new_state(seed=1), flax.serialization.to_bytes(state))
    unreset = loaded.sampler.sample(loaded.model, loaded.variables, state=loaded.sampler_state)[1]
    assert unreset.rule_state.ready and not loaded.sampler_state.rule_state.ready
    np.testing.assert_array_equal(loaded.samples, state.samples)
    np.testing.assert_array_equal(loaded.sample(), state.sample())
    assert loaded.sampler_state.σ.shape == (128, 8)


def assert_samples_its_model(state):
    exact = nk.vqs.FullSumState(state.hilbert, state.model, variables=state.variables)
    operator = nk.operator.Heisenberg(state.hilbert, nk.graph.Chain(state.hilbert.size))
    state.reset()
    estimate = state.expect(operator)
    assert abs(estimate.mean - exact.expect(operator).mean) < 4 * estimate.error_of_mean


def test_states_of_netkets_samplers_load():
    theirs = {"graph": nk.graph.Chain(8)}
    for sampler in (
        nk.sampler.MetropolisExchange(HILBERT, **theirs),
        nk.sampler.ParallelTemperingExchange(HILBERT, n_replicas=4, **theirs),
        nk.sampler.ExactSampler(HILBERT),
    ):
        saved = nk.vqs.MCState(sampler, qs.RBM(alpha=2), n_samples=1024, seed=5, sampler_seed=5)
        saved.parameters = jax.tree.map(lambda leaf: 20 * leaf, saved.parameters)
        loaded = flax.serialization.from_bytes(new_state(), flax.serialization.to_bytes(saved))
        chex.assert_trees_all_equal(loaded.variables, saved.variables)
        assert_samples_its_model(loaded)


@pytest.mark.parametrize("name", ["surrogate", "circuit"])
def test_states_of_format_1_load(name):
    build = qs.netket.MetropolisQuantum if name == "circuit" else qs.netket.MetropolisSurrogate
    state = nk.vqs.MCState(build(nk.hilbert.Spin(0.5, 6, total_sz=0), graph=nk.graph.Chain(6)), qs.RBM(), seed=1)
    state = flax.serialization.from_bytes(state, (DATA / f"format-1/{name}.mpack").read_bytes())
    for leaf, (real, imaginary) in json.loads((DATA / "format-1/expected.json").read_text())[name]["params"].items():
        np.testing.assert_array_equal(state.parameters[leaf], np.array(real) + 1j * np.array(imaginary))
    assert state.n_samples == 512
    assert_samples_its_model(state)


def test_time_evolution_follows_full_summation():
    state = new_state()
    state.parameters = jax.tree.map(lambda leaf: 10 * leaf, state.parameters)
    exact = nk.vqs.FullSumState(HILBERT, state.model, variables=state.variables)
    start, state.n_samples = exact.to_array(), 8192
    for each in (state, exact):
        geometry = nk.optimizer.qgt.QGTJacobianDense(holomorphic=True, diag_shift=1e-2)
        nkx.TDVP(HAMILTONIAN, each, nkx.dynamics.Heun(0.01), qgt=geometry).run(0.1, show_progress=False)
    errors = [1 - abs(np.vdot(exact.to_array(), psi)) for psi in (state.to_array(), start)]
    assert errors[0] < errors[1] / 30


def test_convergence_tools_accept_the_sampler():
    state = new_state()
    state.parameters = jax.tree.map(lambda leaf: 20 * leaf, state.parameters)
    exact = nk.vqs.FullSumState(HILBERT, state.model, variables=state.variables).expect(HAMILTONIAN).mean.real
    state.thermalise(HAMILTONIAN, verbose=False)
    checked, _ = state.check_mc_convergence(HAMILTONIAN, max_chain_length=200)
    precise = state.expect_to_precision(HAMILTONIAN, atol=0.05, verbose=False)
    for estimate in (checked.get_stats(), precise.get_stats()):
        assert abs(estimate.mean.real - exact) < 4 * estimate.error_of_mean


BATCH_SIZES = []


class Jastrow(nnx.Module):
    def __init__(self, rngs):
        self.linear = nnx.Linear(6, 6, rngs=rngs)

    def __call__(self, x):
        BATCH_SIZES.append(len(x))
        return 0.2 * (self.linear(x) * x).sum(-1)


def test_options_take_effect_on_an_nnx_model():
    options = {"n_chains": 64, "chunk_size": 32, "sweep_size": 18, "reset_chains": True, "dtype": np.float32}
    sampler = qs.netket.MetropolisSurrogate(nk.hilbert.Spin(0.5, 6), **options)
    state = nk.vqs.MCState(sampler, Jastrow(nnx.Rngs(0)), n_samples=640, n_discard_per_chain=0, sampler_seed=0)
    BATCH_SIZES.clear()
    other = copy.copy(state)
    other.sampler_state = state.sampler_state.replace(σ=-state.sampler_state.σ)
    assert state.samples.shape == (64, 10, 6)
    assert max(BATCH_SIZES) == 32
    assert state.samples.dtype == np.float32
    assert 3 * 640 <= state.sampler_state.n_steps < 4 * 640
    np.testing.assert_array_equal(other.samples, state.samples)
    assert qs.netket.diagnostics(state)["second_acceptance"] > 0.9
