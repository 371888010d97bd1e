"""Means on a batch, their derivatives and their error bars, against dense algebra."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, needs_double, pauli, random_rbm
from jax.flatten_util import ravel_pytree

import qsurrogate as qs
from qsurrogate import vmc
from qsurrogate.errors import InputError
from qsurrogate.sampling import Batch
from qsurrogate.vmc import PauliSum
from qsurrogate.vmc.measuring import averages, distinct, local
from qsurrogate.vmc.measuring.estimates import estimate

N = 4
SPACE, SECTOR = qs.spins.FullSpace(N), qs.Sector(N, 2)
WORDS = [{0: "X", 1: "Y"}, {2: "Z"}, {0: "Y", 1: "Z", 3: "Y"}, {2: "X"}, {0: "Z", 3: "Z"}, {0: "X", 3: "X"}]
VALUES = np.array([0.7, -0.4, 0.3, 0.0, 0.5, 1.1])
STRINGS = np.array([pauli(N, word) for word in WORDS], complex)


def operator(values):
    return PauliSum.of([(word.items(), value) for word, value in zip(WORDS, values, strict=True)], N)


def positive(params, spins):
    return jnp.tanh(spins.astype(float) @ params.reshape(N, 2)).sum(1)


def phased(params, spins):
    """Real parameters and a complex ψ."""
    return jax.lax.complex(*jnp.tanh(spins.astype(float) @ params.reshape(N, 2)).T)


def conjugating(params, spins):
    """Complex parameters, in which it is not holomorphic."""
    angles = spins.astype(complex) @ params.reshape(N, 2)
    return jnp.sin(angles[:, 0]) + angles[:, 0] * angles[:, 1].conj()


def models():
    real, imaginary = 0.3 * np.random.default_rng(0).normal(size=(2, 2 * N))
    rbm, variables = random_rbm(N, 0.3, alpha=0.5)
    plain = [(positive, real), (phased, real), (conjugating, real + 1j * imaginary)]
    return [*((function, jnp.asarray(params)) for function, params in plain), (rbm.apply, variables)]


each_model = pytest.mark.parametrize("number", range(4), ids=["positive", "phased", "conjugating", "RBM"])


def everything(log_psi, params, space=SPACE):
    """The batch with which every estimate is exact."""
    spins = space.states()
    return Batch(spins[:, None], 2 * log_psi(params, spins).real[:, None], space=space)


def vector(log_psi, params, space=SPACE):
    spins = SPACE.states()
    psi = jnp.where(space.contains(spins), jnp.exp(log_psi(params, spins).astype(complex)), 0)
    return psi / jnp.linalg.norm(psi).astype(complex)


def exact(log_psi, params, values):
    psi, matrix = vector(log_psi, params), jnp.tensordot(values.astype(complex), STRINGS, 1)
    mean = jnp.vdot(psi, matrix @ psi)
    return mean, jnp.linalg.norm(matrix @ psi) ** 2 - abs(mean) ** 2


def agree(got, want):
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        close(ours, theirs, atol=1e-10)


@each_model
def test_gradients_in_parameters_and_coefficients(number):
    log_psi, params = models()[number]
    batch, skewed = everything(log_psi, params), jnp.asarray(VALUES + 0.3j * VALUES[::-1])

    def losses(function):
        return [
            lambda params, values, _: function(params, values)[0].real,
            lambda params, values, _: function(params, values)[1],
            lambda params, _, skewed: (function(params, skewed)[0] * (1 + 2j)).real,
        ]

    def sampled(params, values):
        return vmc.average(operator(values), log_psi, params, batch)[::2]

    ours, theirs = (
        jax.jit(lambda *x, f=f: [jax.value_and_grad(loss, (0, 1, 2))(*x) for loss in losses(f)])(params, VALUES, skewed)
        for f in (sampled, functools.partial(exact, log_psi))
    )
    agree(ours, theirs)


@needs_double
@pytest.mark.parametrize("chunk", [2**14, 24], ids=["at once", "in chunks"])
def test_second_derivatives(chunk, monkeypatch):
    monkeypatch.setattr(distinct, "_ON_CPU", chunk)
    monkeypatch.setattr(local, "MOST_PARTNERS", chunk)
    averages._average.clear_cache()
    params = models()[1][1]
    batch = everything(phased, params)

    def sampled(params, values):
        return vmc.average(operator(values), phased, params, batch).mean

    def summed(params, values):
        return exact(phased, params, values)[0].real

    def derivatives(f):
        # Each order of the two kinds of argument, and each mode.
        return jax.jit(
            lambda *x: (
                jax.jacfwd(jax.grad(f), (0, 1))(*x),
                jax.jacrev(jax.grad(f, 1), 0)(*x),
                jax.jacrev(jax.jacfwd(f))(*x),
            )
        )(params, jnp.asarray(VALUES))

    agree(derivatives(sampled), derivatives(summed))


def test_a_value_that_the_model_closes_over_is_differentiated_too():
    params = models()[1][1]
    batch = everything(phased, params)

    def model(gain):
        return lambda params, spins: phased(gain * params, spins)

    got = jax.grad(lambda gain: vmc.average(operator(VALUES), model(gain), params, batch).mean)(1.0)
    close(got, jax.grad(lambda gain: exact(model(gain), params, VALUES)[0].real)(1.0))


def test_the_sampled_gradient_of_a_run_has_no_bias(key):
    model, variables = random_rbm(N, 0.3, param_dtype=float)
    setup = vmc.Setup.of(operator(VALUES), model, n_samples=512)
    state = vmc.init(key, setup, variables)

    @jax.jit
    @jax.grad
    def sampled(arguments, key):
        return vmc.expect(key, setup, state._replace(variables=arguments[0]), operator(arguments[1]), batches=1).mean

    found = np.array([ravel_pytree(sampled((variables, VALUES), k))[0] for k in jax.random.split(key, 300)])
    want = ravel_pytree(jax.grad(lambda x: exact(model.apply, *x)[0].real)((variables, jnp.asarray(VALUES))))[0]
    noise = found.std(0) / len(found) ** 0.5
    assert (abs(found.mean(0) - want) < 4 * noise + 1e-6).all()
    assert np.linalg.norm(noise) < 0.01 * np.linalg.norm(want)


@each_model
def test_the_geometric_tensor_and_the_natural_gradient(number):
    log_psi, params = models()[number]
    start, unravel = ravel_pytree(params)
    complex_ = jnp.iscomplexobj(start)

    def joined(x):
        return jax.lax.complex(*jnp.split(x, 2)) if complex_ else x

    here = jnp.concatenate([start.real, start.imag]) if complex_ else start
    psi = np.asarray(vector(log_psi, params))
    rows = np.asarray(jax.jacfwd(lambda x: vector(log_psi, unravel(joined(x))))(here))
    tensor = rows.conj().T @ rows - np.outer(rows.conj().T @ psi, psi.conj() @ rows)
    close(vmc.geometric_tensor(log_psi, params, everything(log_psi, params)), tensor, atol=1e-10)

    gradient = jax.grad(lambda params: exact(log_psi, params, VALUES)[0].real)(params)
    slope = jax.grad(lambda x: exact(log_psi, unravel(joined(x)), VALUES)[0].real)(here)
    # With three samples the system is solved in their space.
    for batch in (whole := everything(log_psi, params), Batch(whole.spins[3:6], whole.log_weights[3:6])):
        metric = np.asarray(vmc.geometric_tensor(log_psi, params, batch)).real
        got = ravel_pytree(vmc.natural_gradient(gradient, log_psi, params, batch, 0.05))[0]
        close(got, joined(jnp.asarray(np.linalg.solve(metric + 0.05 * np.eye(len(here)), slope))), atol=1e-9)


def test_overlaps_between_states_of_different_spaces_and_norms():
    (_, first), (_, second) = models()[1:3]

    def huge(params, spins):
        return phased(params, spins) + 1000

    def sampled(first, second):
        return vmc.overlap(huge, first, everything(huge, first), conjugating, second, inner).mean

    def summed(first, second):
        return abs(jnp.vdot(vector(phased, first), vector(conjugating, second, SECTOR))) ** 2

    inner = everything(conjugating, second, SECTOR)
    agree(*(jax.jit(jax.value_and_grad(function, (0, 1)))(first, second) for function in (sampled, summed)))


@pytest.mark.parametrize(("space", "axes"), [(SPACE, "XZ"), (SECTOR, "Y"), (SPACE, "Z")])
def test_two_point_functions(space, axes):
    params = models()[1][1]
    batch, positions, waves = (
        everything(phased, params, space),
        np.mgrid[:2, :2].reshape(2, 4).T,
        [[0, 1.0], [2, np.pi]],
    )
    pairs = np.array(
        [[sum(pauli(N, {i: a}) @ pauli(N, {j: a}) for a in axes) for j in range(N)] for i in range(N)], complex
    )
    phases = np.exp(1j * positions @ np.transpose(waves))

    def summed(params):
        psi = vector(phased, params, space)
        table = jnp.einsum("a,ijab,b->ij", psi.conj(), pairs, psi)
        return table.real, jnp.einsum("iq,ij,jq->q", phases, table, phases.conj()).real / N

    def sampled(params):
        state = phased, params, batch
        return vmc.correlations(*state, axes).mean, vmc.structure_factor(*state, waves, positions, axes).mean

    agree(*(jax.jit(lambda x, f=f: (f(x), jax.jacrev(f)(x)))(params) for f in (sampled, summed)))


def test_many_observables_feel_only_the_space_of_the_batch():
    params = models()[1][1]
    psi, raising = np.asarray(vector(phased, params, SECTOR)), PauliSum.of({"X0 X1": 1, "Y0 X1": 1j}, N)
    found = vmc.average({"a": operator(VALUES), "b": [raising]}, phased, params, everything(phased, params, SECTOR))
    close(found["a"].mean, np.vdot(psi, np.tensordot(VALUES, STRINGS, 1) @ psi).real)
    close(found["b"][0].mean, np.vdot(psi, vmc.sparse_matrix(raising) @ psi))
    assert not jnp.iscomplexobj(found["a"].mean) and abs(found["b"][0].mean.imag) > 0.01


def test_bars_cover_the_truth_when_all_samples_are_the_same():
    def leaning(tilt, spins):
        return tilt * spins.sum(1).astype(float)

    batch, psi = Batch(jnp.ones((16, 4, N), jnp.int8), jnp.zeros((16, 4))), np.asarray(vector(leaning, 1.4))
    for terms in ({"Z0": 1}, {"X0": 1}, {"X0": 1, "Y0": -1j}, {"X0": 1, "Y0": 1j}):
        found = vmc.average(observable := PauliSum.of(terms, N), leaning, 1.4, batch)
        assert abs(found.mean.item() - np.vdot(psi, vmc.sparse_matrix(observable) @ psi)) < 2 * found.error < 0.6
    assert vmc.average(PauliSum.of({"": 1}, N), leaning, 1.4, batch).error < 1e-6


def stuck(rng):
    """Chains that never leave their first mode, which holds 85% of the weight."""
    return rng.choice([-1, 1], (64, 1)) + 0.5 * rng.normal(size=(64, 16)), np.zeros((64, 16)), 0.7


def heavy(rng):
    """A normal distribution, weighted to one whose mean is 2.5."""
    values = rng.normal(size=(128, 8))
    return values, 2.5 * values, 2.5


def slow(rng):
    values = rng.normal(size=(32, 32))
    for step in range(1, 32):
        values[:, step] = 0.8 * values[:, step - 1] + 0.6 * values[:, step]
    return values, 0 * values, 0


def few(rng):
    return rng.normal(size=(3, 3)), np.zeros((3, 3)), 0


def lone(rng):
    return rng.normal(size=(1, 100)), np.zeros((1, 100)), 0


@pytest.mark.parametrize("case", [stuck, heavy, slow, few, lone])
def test_two_sigma_covers_the_truth(case):
    values, log_weights, truth = map(np.array, zip(*(case(np.random.default_rng(k)) for k in range(400)), strict=True))
    found = jax.jit(jax.vmap(estimate))(values, log_weights)
    misses, errors = abs(np.asarray(found.mean) - truth), np.asarray(found.error)
    assert np.mean(misses < 2 * errors) > 0.92
    assert 0.5 < np.median(errors) / np.sqrt(np.mean(misses**2)) < 2


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda p, b: vmc.average(np.eye(16), phased, p, b), "Convert"),
        (lambda p, b: vmc.average(vmc.transverse_ising(5, 1), phased, p, b), "on 4 spins"),
        (lambda p, b: vmc.average(vmc.xxz(N, 1, sector=SECTOR), phased, p, b), "acts in"),
        (lambda p, b: vmc.average(operator(VALUES), qs.RBM(), p, b), "model.apply"),
        (lambda p, b: vmc.average(operator(VALUES), phased, p, b.spins), "Batch"),
        (lambda p, b: vmc.correlations(phased, p, b, "ZZ"), "once each"),
        (lambda p, b: vmc.structure_factor(phased, p, b, [1, 2, 3], np.ones((N, 2))), "shape"),
        (lambda p, b: vmc.natural_gradient(p[:2], phased, p, b), "shapes"),
    ],
)
def test_bad_input_names_its_cause(call, words):
    with pytest.raises(InputError, match=words):
        call(params := jnp.zeros(2 * N), everything(phased, params))
