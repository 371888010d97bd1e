import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import REFERENCE, close, instance, needs_double, p_value
from jax.experimental.sparse import BCOO
from scipy import sparse

import qsurrogate as qs
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.proposals import Local
from qsurrogate.walks import CoinWalk, Szegedy


def random_chain(seed, reversible, size=5):
    rng = np.random.default_rng(seed)
    weights = rng.random((size, size)) * (rng.random((size, size)) < 0.6) + 0.2 * np.roll(np.eye(size), 1, 0)
    weights = weights + weights.T if reversible else weights + 0.1 * np.eye(size)
    return weights / weights.sum(1, keepdims=True)


def dense_walk(chain):
    """The paper's equations 3 and 4."""
    size = len(chain)
    a = np.einsum("xy,xk->xyk", np.sqrt(chain), np.eye(size)).reshape(-1, size)
    b = np.einsum("yx,yk->xyk", np.sqrt(chain), np.eye(size)).reshape(-1, size)
    return (2 * b @ b.T - np.eye(size**2)) @ (2 * a @ a.T - np.eye(size**2)), a.T @ b


@pytest.mark.parametrize("reversible", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_theorems_3_to_5(seed, reversible):
    chain = random_chain(seed, reversible)
    walk, (operator, overlaps) = Szegedy(sparse.csr_array(chain)), dense_walk(chain)
    edges = np.asarray(walk.rows * 5 + walk.columns)
    state = np.random.default_rng(seed).normal(size=len(edges)) * np.exp(1j * edges)
    close(walk.step(state, 3), np.linalg.matrix_power(operator, 3)[np.ix_(edges, edges)] @ state, atol=1e-12)
    close(walk.discriminant(), overlaps, atol=1e-12)

    angles = np.angle(np.linalg.eigvals(operator))
    turning = np.sort(angles[(angles > 1e-6) & (angles < np.pi - 1e-6)])
    close([phase for phase in walk.eigenphases() if 1e-2 < phase < np.pi - 1e-5], turning, atol=1e-9)
    phases, vectors = walk.eigenvectors()
    close(operator[np.ix_(edges, edges)] @ vectors, vectors * np.exp(1j * phases)[None], atol=1e-9)
    close(np.linalg.norm(vectors, axis=0), 1)
    close([walk.phase_gap(), jax.jit(Szegedy.phase_gap)(walk)], [turning[0]] * 2, atol=1e-9)
    if reversible:
        gap, fixed = qs.markov.spectral_gap(chain), walk.stationary_state()
        close(walk.phase_gap(), 2 * np.arccos(1 - gap), atol=1e-9)
        assert walk.phase_gap() >= 2 * np.sqrt(2 * gap)
        close(walk.step(fixed), fixed, atol=1e-12)
        close(walk.probabilities(fixed), qs.markov.stationary_distribution(chain), atol=1e-12)


def test_the_phase_gap_matches_the_reference():
    reference = REFERENCE["ising"]
    chain = qs.markov.transition_matrix(Local(), qs.Ising(reference["fields"], reference["couplings"]))
    close(Szegedy(chain).phase_gap(), reference["szegedy_phase_gap_of_local_chain"], atol=1e-10, rtol=0)
    assert Szegedy(np.eye(3)).phase_gap() == 0


@needs_double
@pytest.mark.parametrize("form", ["dense", "BCOO"])
def test_the_walk_is_differentiable(form):
    one, other = random_chain(0, True), random_chain(0, False)
    indices = np.argwhere(one + other)

    @jax.jit
    def figure(share):
        chain = share * one + (1 - share) * other
        with jax.ensure_compile_time_eval():
            edges = jnp.asarray(indices)
        walk = Szegedy(chain if form == "dense" else BCOO((chain[*indices.T], edges), shape=chain.shape))
        return walk.phase_gap() + walk.probabilities(walk.step(walk.lift(jnp.eye(5)[0]), 2))[1]

    assert jax.grad(figure)(0.4) == pytest.approx(float(figure(0.4 + 1e-6) - figure(0.4 - 1e-6)) / 2e-6, rel=1e-6)


def test_a_step_holds_only_the_edges():
    walk = Szegedy(qs.markov.sparse_transition_matrix(Local(), instance(14, scale=0.1)))
    assert len(walk.rows) <= 15 * 2**14
    state = walk.stationary_state()
    close(walk.step(state), state, atol=1e-12)


@pytest.mark.parametrize("sector", [None, qs.Sector(4, 2)], ids=str)
def test_the_coin_walk_has_the_spectrum_of_its_chain(sector):
    ising = instance(4)
    walk, shape = (walk := CoinWalk.of(ising, sector=sector)), (2, *walk.targets.shape)
    size = np.prod(shape)
    operator = np.asarray(jax.vmap(walk.step)(jnp.eye(size).reshape(size, *shape)), float).reshape(size, size)
    close(operator @ operator.T, np.eye(size), atol=1e-12)
    chain = qs.markov.transition_matrix(qs.walks.coin.single_moves(4, sector), ising)
    expected, values = np.sort(np.linalg.eigvals(chain).real)[:-1], np.linalg.eigvals(operator)
    close(np.sort(values[values.imag > 1e-3].real), expected, atol=1e-9)


def test_annealing_prepares_phi_and_states_its_error(key):
    ising = instance(5)
    rough, fine = qs.walks.prepare(ising, bits=2), qs.walks.prepare(ising)
    assert fine.error < 1e-3 < rough.error
    assert fine.success > 0.5
    assert fine.walk_steps >= 18 * (2**fine.bits - 1)
    assert p_value(fine.space.index(fine.sample(key, 20_000)), ising.probabilities()) > 1e-3
    assert qs.markov.gap(qs.walks.Annealed(bits=fine.bits, stages=16), ising) > 0.5


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Szegedy([[0.9, 0.3], [0.1, 0.7]]), InputError, "row-stochastic"),
        (lambda: Szegedy([[np.nan, 1], [0, 1]]), InputError, "NaN"),
        (lambda: Szegedy(np.broadcast_to(1e-5, (10**5, 10**5))), TooLargeError, "sparse"),
        (lambda: Szegedy(random_chain(0, False)).stationary_state(), InputError, "not reversible"),
        (lambda: Szegedy(np.eye(2)).step(np.ones(3)), InputError, "shape"),
        (lambda: qs.walks.prepare(instance(30)), TooLargeError, "qs.sample"),
    ],
)
def test_bad_input_names_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()
