"""What `train` calls converged, and what it returns. Nothing is tabulated, so this is the path of large systems."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import Table, close, needs_double

import qsurrogate as qs
from qsurrogate import vmc
from qsurrogate.vmc.judging import attempts, stopping
from qsurrogate.vmc.judging.starts import another_start, rival_guesses
from qsurrogate.vmc.stepping import sectors
from qsurrogate.vmc.stepping.batches import next_batches
from qsurrogate.vmc.stepping.steps import first_variables

N = 4
STATES = qs.spins.FullSpace(N).states()


def ring(field, xy=1.0):
    """The Heisenberg ring in a field. It conserves the magnetisation, and all rings share their compiled code."""
    terms = {f"{p}{i} {p}{(i + 1) % N}": 1 if p == "Z" else xy for i in range(N) for p in "XYZ"}
    return vmc.PauliSum.of(terms | {f"Z{i}": field for i in range(N)}, N)


def any_state(logs, spins):
    return logs[qs.spins.FullSpace(N).index(spins)]


def untabulated(hamiltonian, model=any_state, **options):
    return vmc.Setup.of(hamiltonian, model, **{"n_samples": 128} | options).replace(table=None)


def logs_of(state, floor=1e-9):
    return jnp.asarray(np.log(np.where(abs(state) > floor, state, floor).astype(complex)))


def above(setup, result):
    return vmc.full_sum(setup, result.variables) - vmc.exact_energy(setup.hamiltonian)


@needs_double
@pytest.mark.parametrize(("field", "level"), [(0.5, 1), (1.5, 2), (3.0, 1)])
def test_an_eigenstate_that_is_not_the_lowest_is_left(field, level, key):
    setup = untabulated(ring(field))
    levels, vectors = np.linalg.eigh(vmc.sparse_matrix(setup.hamiltonian).toarray())
    start = logs_of(vectors[:, level])
    result = vmc.train(key, setup, start)
    assert result.converged and result.reason is None
    assert above(setup, result) < 1e-4 < result.attempts[0].energy - levels[0]
    assert abs(result.energy.mean - vmc.full_sum(setup, result.variables)) < 4 * result.energy.error + 1e-9
    assert result.history["energy"][-1] == pytest.approx(levels[0], abs=1e-2)
    assert result.history["attempt"][-1] == len(result.attempts) - 1 > 1


@needs_double
def test_restarts_that_are_not_finite_do_not_lose_the_result(key, monkeypatch):
    monkeypatch.setattr(attempts, "another_start", lambda key, setup, own, like, *_: like * np.nan)
    setup = untabulated(ring(0.5))
    start = logs_of(np.linalg.eigh(vmc.sparse_matrix(setup.hamiltonian).toarray())[1][:, 0])
    result = vmc.train(key, setup, start)
    assert above(setup, result) < 1e-4
    assert "no other attempt" in result.reason


@needs_double
def test_a_guess_with_the_wrong_signs_is_challenged(key):
    """Each rung of this ladder keeps its total spin. The guess makes triplets, and the ground state has singlets."""
    setup = vmc.Setup.of(vmc.heisenberg(qs.Lattice(2, 6, triangular=True)), qs.RBM(), n_samples=128)
    result = vmc.train(key, setup, max_steps=330)
    assert result.attempts[1].kind == "rival"
    assert result.attempts[0].energy > -25 > -35 > vmc.full_sum(setup, result.variables)  # The exact energy is −36.


def test_rival_guesses_reach_a_fixed_sign_rule_and_only_where_signs_are_open(key):
    ladder = qs.Lattice(2, 4)
    for j2, count in [(0, 0), (1, 2)]:
        setup = vmc.Setup.of(2 * vmc.heisenberg(ladder, j2), qs.RBM(symmetries=ladder.translations()))
        variables = first_variables(key, setup)
        guesses = rival_guesses(setup, variables)
        assert len(guesses) == count
    close(another_start(key, setup, None, variables, 0, guesses[1])["sign_rule"]["phases"], guesses[1].imag)


@pytest.mark.parametrize("exponent", [0.7, 1, 2])
def test_a_noisy_descent_ends_near_the_accuracy(exponent):
    steps = np.arange(1, 4000)
    excess = 4 * (steps / 100) ** -exponent

    def left(seed):
        energies = excess + 0.3 * np.random.default_rng(seed).normal(size=len(steps))
        history = {"energy": energies, "error": 0 * steps + 0.3, "variance": excess, "undone": steps < 0}
        verdicts = (stopping.verdict({k: x[:n] for k, x in history.items()}, 0.01, 1, 0, 1) for n in steps[::10])
        return next(x for x, found in zip(excess[::10], verdicts, strict=True) if found is not stopping.Verdict.GO_ON)

    assert all(0.1 < left(seed) < 1.4 for seed in range(10))


def test_sectors_are_found_only_where_the_user_left_them_open():
    assert sectors.no_pull(ring(1).replace(sector=qs.Sector(N, 1))) is None
    assert sectors.no_pull(vmc.transverse_ising(N, 1)) is None
    pull = sectors.no_pull(ring(1)).toward([1, 1, -1, 1], 1)
    downs = np.sum(np.asarray(STATES) < 0, 1)
    close(pull(STATES), (downs - 1) ** 2 + (downs - 1) % 2, atol=1e-5, rtol=1e-5)
    pairs = sectors.no_pull(vmc.PauliSum.of({f"X{i} X{i + 1}": 1 for i in range(N - 1)}, N))
    close(pairs.toward(np.ones(N), 1)(STATES), downs % 2)


@needs_double
def test_the_best_verified_state_is_returned_when_the_last_is_worse(key, monkeypatch):
    """From some step on, every step is uphill."""
    setup, calls = untabulated(ring(0.5)), []

    def step(key, setup, state, scale, batches):
        calls.append(None)
        state, info = vmc.step(key, setup, state, scale)
        if len(calls) > 45:
            state = state._replace(variables=0.97 * state.fallback[0], ceiling=state.ceiling + np.inf)
        return state, info

    monkeypatch.setattr(attempts, "step", step)
    start = jnp.asarray(np.random.default_rng(0).normal(size=(16, 2)) @ [0.1, 1j])
    result = vmc.train(key, setup, start, max_steps=90, tolerance=0)
    energies = result.history["energy"]
    assert not result.converged
    assert vmc.full_sum(setup, result.variables) < energies[35:40].max() + 0.05 < energies[-5:].min()


@needs_double
def test_a_step_that_has_shrunk_to_nothing_is_no_convergence(key):
    setup = untabulated(ring(0.5), optimizer=optax.sgd(1e-9))
    result = vmc.train(key, setup, jnp.asarray(np.random.default_rng(0).normal(size=(16, 2)) @ [0.1, 1j]), restarts=0)
    assert not result.converged
    assert "in doubt" in result.reason
    assert [attempt.kind for attempt in result.attempts][:3] == ["start", "retry", "retry"]


@needs_double
def test_samples_grow_at_a_noisy_plateau_unless_they_are_fixed(key, tmp_path):
    held_back, start = optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.3)), jnp.zeros(16, complex)
    fixed, growing = (untabulated(ring(0, xy=-1), optimizer=held_back, max_samples=most) for most in (None, 256))
    options = {"tolerance": 1e-9, "restarts": 0, "max_steps": 600}
    assert set(vmc.train(key, fixed, start, **options).history["batches"]) == {1}
    history = vmc.train(key, growing, start, **options).history
    first = np.argmax(history["batches"] == 2)
    assert first > 0
    assert (
        history["effective_samples"][first : first + 20].mean()
        > 1.4 * history["effective_samples"][:first][-20:].mean()
    )
    vmc.train(key, growing, start, **options | {"max_steps": int(first) + 3}, checkpoint=tmp_path)
    np.testing.assert_equal(vmc.train(key, growing, start, **options, checkpoint=tmp_path).history, history)
    assert [vmc.Setup.of(ring(0), qs.RBM(), n_samples=count).most_batches for count in (None, 1024)] == [16, 1]


@needs_double
@pytest.mark.parametrize("power", [0.6, 2.0])
def test_samples_that_move_to_a_partner_have_exact_weights(power, key):
    """On a state with nodes, steep slopes, and configurations that have no partner."""
    setup = untabulated(ring(0.3, xy=0.6), target=vmc.Target(power))
    logs = jnp.asarray(np.random.default_rng(1).normal(size=(16, 2)) @ [1.2, 1j]).at[3].set(-30)
    state, totals = vmc.init(key, setup, logs), []
    for batch, _ in next_batches(key, setup, state, 400, adapt=False):
        index = setup.hamiltonian.space.index(batch.distinct.spins)
        places = np.asarray(index)[batch.distinct.places].ravel()
        totals.append(np.bincount(places, np.exp(batch.log_weights).ravel(), 16))
    ratios = np.array(totals) / np.exp(2 * np.asarray(logs).real)
    # The node is seen too, which no chain could do.
    means, errors = ratios.mean(0), ratios.std(0) / 20
    seen = errors > 0
    assert seen[3] and seen.sum() >= 14
    assert np.median(errors / means.clip(1e-300)) < 0.05
    assert (abs(means - np.median(means))[seen] < 4 * errors[seen] + 0.005 * np.median(means)).all()


@needs_double
@pytest.mark.optimised
def test_amplitude_cannot_explode_where_no_chain_goes():
    """The RBM makes whole sectors small by nodes, beside which a short step once made them dominate."""
    terms = {f"{p}{i} {p}{(i + 1) % 8}": 1 for i in range(8) for p in "XYZ"} | {f"Z{i}": 3 for i in range(8)}
    setup = untabulated(vmc.PauliSum.of(terms, 8), qs.RBM(2), n_samples=1024)
    result = vmc.train(jax.random.key(1), setup, restarts=0)
    assert result.converged and result.history["undone"].sum() <= 2
    assert above(setup, result) < 1e-4


def test_expect_on_fixed_parameters_that_suit_the_surrogate_badly(key):
    """Two narrow peaks of unequal weight beside a broad background, which no Ising model follows."""
    n, rng = 10, np.random.default_rng(0)
    logs = 0.7 * rng.normal(size=2**n)
    logs[[77, 946]] = 4.0, 3.3
    setup = untabulated(vmc.transverse_ising(n, 0.8), Table(), n_samples=512, target=vmc.Target(2))
    state, observables = vmc.init(key, setup, Table.of(logs)), [setup.hamiltonian, vmc.PauliSum.of({"Z0": 1}, n)]
    exact = np.array([vmc.full_sum(setup, state.variables, observable) for observable in observables])
    found = np.array([vmc.expect(part, setup, state, observables, batches=4) for part in jax.random.split(key, 40)])
    misses, errors = abs(found[:, :, 0] - exact), found[:, :, 1]
    assert (np.mean(misses < 2 * errors, 0) >= 0.85).all()
    assert (np.median(errors, 0) < 2 * np.sqrt(np.mean(misses**2, 0))).all()
