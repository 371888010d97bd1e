"""Sums, products and traced coefficients of operators, against dense algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, heisenberg, pauli, random_rbm, transverse

import qsurrogate as qs
from qsurrogate import vmc
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.vmc import PauliSum


def dense(operator):
    return vmc.sparse_matrix(operator).toarray()


def random_sum(rng, n=3):
    words = [
        {site: letter for site, letter in enumerate(rng.choice(list("IXYZ"), n)) if letter != "I"} for _ in range(5)
    ]
    terms = list(zip(words, rng.normal(size=(5, 2)) @ [1, 1j], strict=True))
    return PauliSum.of([(word.items(), value) for word, value in terms], n), sum(v * pauli(n, w) for w, v in terms)


class Custom(vmc.Operator):
    """A user's own operator, of which only the connections are known."""

    inner: PauliSum

    def connections(self, spins):
        return self.inner.connections(spins)


@pytest.mark.parametrize(
    "kind", [lambda operator: operator, lambda operator: Custom(3, operator)], ids=["Pauli", "own"]
)
def test_the_algebra_is_that_of_matrices(kind):
    for seed in range(2):
        (a, x), (b, y) = (random_sum(np.random.default_rng([seed, side])) for side in range(2))
        close(dense(a.adjoint()), x.conj().T, atol=1e-12)
        a, one = kind(a), np.eye(8)
        got = sum([2 - np.float64(0.5) * a @ b, b * a / 4j, -(a**2), a - 3])
        close(dense(got), 2 * one - 0.5 * x @ y + y @ x / 4j - x @ x + x - 3 * one, atol=1e-12)


def test_products_merge_their_terms_and_know_whether_they_are_hermitian():
    ring, total = vmc.xxz(4, 0.3, sector=qs.Sector(4, 2)), PauliSum.of({f"Z{i}": 1 for i in range(4)}, 4)
    assert len((total @ total).coefficients) == 1 + 6
    close(dense(ring @ total - total @ ring), 0, atol=1e-12)
    x, y = (PauliSum.of({word: 1}, 1) for word in ("X0", "Y0"))
    assert [operator.is_hermitian() for operator in (ring @ ring, x @ y, 1j * x @ y, x + 1j)] == [
        True,
        False,
        True,
        False,
    ]


def test_a_sector_that_the_user_fixed_stays_and_a_preset_s_own_choice_does_not():
    field = PauliSum.of({f"Z{i}": 3 for i in range(6)}, 6)
    matrix = heisenberg(6) + sum(3 * pauli(6, {i: "Z"}) for i in range(6))
    close(vmc.exact_energy(vmc.xxz(6, 1) + field), np.linalg.eigvalsh(matrix)[0])
    close([vmc.exact_energy(1 - vmc.xxz(6, 2)), dense(-vmc.xxz(6, 2)).shape[0]], [-11, 20])
    close(dense(jax.jit(lambda ring: ring + field)(vmc.xxz(6, 1))), matrix, atol=1e-12)
    fixed = vmc.xxz(6, 1, sector=qs.Sector(6, 3))
    assert (fixed + field).sector == (2 * vmc.xxz(6, 1) - 1).sector == qs.Sector(6, 3)
    for operator in (fixed, Custom(6, fixed, sector=fixed.sector)):
        with pytest.raises(InputError, match="conserve"):
            operator + PauliSum.of({"X0": 0.1}, 6)


@pytest.mark.parametrize("value", [0.0, -0.6])
def test_full_sums_can_be_differentiated_in_a_coupling(value):
    """Also where the coupling is zero, so that a whole matrix element is."""
    model, variables = random_rbm(4, 0.3)
    psi = np.exp(np.asarray(model.apply(variables, qs.spins.FullSpace(4).states())))
    inside = np.bitwise_count(np.arange(16)) == 2

    def mean(matrix, psi):
        return (np.vdot(psi, matrix @ psi) / np.vdot(psi, psi)).real

    def ising(field):
        return vmc.full_sum(vmc.Setup.of(vmc.transverse_ising(4, field), model), variables)

    def xxz(delta):
        return vmc.full_sum(vmc.Setup.of(vmc.xxz(4, delta), model), variables)

    def squared(field):
        hamiltonian = vmc.transverse_ising(4, 1.0)
        return vmc.full_sum(
            vmc.Setup.of(hamiltonian, model), variables, (hamiltonian + PauliSum.of({"Y1": field}, 4)) ** 2
        )

    shifted, y = transverse(4) + value * pauli(4, {1: "Y"}), pauli(4, {1: "Y"})
    for function, slope in [
        (ising, mean(transverse(4, 1) - transverse(4, 0), psi)),
        (xxz, mean(heisenberg(4, 1) - heisenberg(4, 0), psi * inside)),
        (squared, mean(shifted @ y + y @ shifted, psi)),
    ]:
        close([jax.grad(function)(value), jax.jit(jax.grad(function))(value)], [slope] * 2)


def test_what_cannot_be_raised_under_jit_is_nan():
    assert jnp.isnan(jax.jit(lambda delta: vmc.xxz(4, delta).coefficients)(-2.0)).any()
    assert jnp.isnan(jax.jit(lambda h: PauliSum.of({"X0": h}, 2, sector=qs.Sector(2, 1)).coefficients)(1.0)).any()
    joined = jax.jit(lambda a, b: a @ b)(vmc.xxz(4, 1, sector=qs.Sector(4, 2)), PauliSum.of({"X0": 1}, 4))
    assert np.isnan(dense(joined)).any()
    with pytest.raises(InputError, match="conserve"):
        jax.grad(lambda h: PauliSum.of({"X0": h}, 2, sector=qs.Sector(2, 1)).coefficients.real.sum())(1.0)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: vmc.xxz(4, 1) + vmc.xxz(6, 1), InputError, "4 and on 6"),
        (lambda: vmc.xxz(4, 1) * np.ones(6), InputError, "one number"),
        (lambda: vmc.xxz(4, 1) @ np.ones(6), InputError, "sparse_matrix"),
        (lambda: vmc.xxz(4, 1) * np.nan, InputError, "NaN"),
        (lambda: vmc.xxz(4, 1, sector=qs.Sector(4, 1)) + vmc.xxz(4, 1, sector=qs.Sector(4, 2)), InputError, "combined"),
        (lambda: vmc.transverse_ising(4, 1j), InputError, "real number"),
        (lambda: vmc.transverse_ising(500, 1) ** 2, TooLargeError, "too large"),
    ],
)
def test_bad_input_names_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_second_exact_energy_compiles_nothing(compilations):
    first, second = qs.vmc.xxz(4, 1), qs.vmc.xxz(4, 2)
    energy = qs.vmc.exact_energy(first)
    compilations.clear()
    assert qs.vmc.exact_energy(second) < energy
    assert not compilations
