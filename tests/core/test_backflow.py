"""The backflow model, against determinants and dense algebra."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, needs_double

import qsurrogate as qs
from qsurrogate import vmc
from qsurrogate.errors import InputError
from qsurrogate.models import Backflow
from qsurrogate.models.determinants import signed_log_det
from qsurrogate.vmc.measuring.distinct import Distinct
from qsurrogate.vmc.measuring.tangents import tangent_type
from qsurrogate.vmc.stepping import references
from qsurrogate.vmc.stepping.sectors import known_parities


@pytest.mark.parametrize("order", [1, 2, 7])
def test_determinants_and_their_derivatives(order):
    matrices = np.random.default_rng(order).normal(size=(40, order, order))
    matrices[1, 0, 0], matrices[2] = order == 1, 1e-6 * matrices[2]  # a pivot of zero, and a tiny determinant
    close(jax.jit(signed_log_det)(matrices.T), np.linalg.slogdet(matrices))
    slopes = jax.jit(jax.grad(lambda x: signed_log_det(x)[1].sum()))(matrices[3:].T)
    close(slopes.T, np.linalg.inv(matrices[3:]).mT)
    assert jax.jit(signed_log_det)(np.zeros((order, order, 1)))[1] == -np.inf


@pytest.mark.parametrize("electrons", [(2, 2), (4, 1), (3, 0), (5, 4)])
def test_without_the_network_it_is_the_reference_determinant(electrons, key):
    """For particles and for holes, up to one sign, and for spins as for NetKet's bits."""
    orbitals = np.linalg.qr(np.random.default_rng(0).normal(size=(2, 5, 5)))[0]
    model, spins = Backflow(electrons, orbitals, width=4, depth=1), np.asarray(qs.Sector((5, 5), electrons).states())

    @jax.jit
    def amplitudes(x):
        variables = model.init(key, x)
        return jnp.exp(model.apply(variables | {"params": jax.tree.map(jnp.zeros_like, variables["params"])}, x))

    rows = (spins < 0).reshape(-1, 2, 5)
    exact = [np.prod([np.linalg.det(orbitals[s][row[s], : electrons[s]]) for s in (0, 1)]) for row in rows]
    found = np.asarray(amplitudes(spins))
    close(found * np.sign(found.real @ exact), exact, 1e-5)
    close(amplitudes((1 - spins) // 2), found)


def test_free_electrons_start_at_their_ground_state(key):
    setup = vmc.Setup.of(vmc.hubbard(qs.Lattice(3, 2, periodic=False), 0, (4, 1)), Backflow(width=8))
    variables = jax.jit(setup.initial_variables)(key)
    assert 0 < vmc.full_sum(setup, variables) - vmc.exact_energy(setup.hamiltonian) < 0.05


@needs_double
@pytest.mark.parametrize("width", [1, 6], ids=["on parameters", "on samples"])
def test_the_natural_gradient_is_that_of_the_jacobian(width, key):
    setup = vmc.Setup.of(vmc.hubbard(5, 3, (3, 1)), Backflow(width=width, depth=2, param_dtype=float))
    rng, psi = np.random.default_rng(0), setup.wavefunction(jax.jit(setup.initial_variables)(key))
    psi = psi.with_params(jax.tree.map(lambda leaf: 0.4 * rng.normal(size=leaf.shape), psi.params))
    states = np.tile(setup.hamiltonian.space.states(), (2, 1))
    weights, values = rng.dirichlet(np.ones(len(states))), rng.normal(size=len(states))
    vector, unravel = tangent_type(psi).ravel(psi)
    assert (len(vector) < len(states)) == (width == 1)

    @jax.jit
    def ours(psi):
        tangent = tangent_type(psi)(psi, Distinct.all(states), weights)
        jacobian = jax.jacfwd(lambda x: psi.with_params(unravel(x))(states).real)(vector)
        return tangent.solve(values, 0.1), tangent.push(vector), jacobian

    solved, pushed, rows = map(np.asarray, ours(psi))
    rows = np.sqrt(weights)[:, None] * (rows - weights @ rows)
    close(pushed, rows @ vector, 1e-9)
    close(solved, np.linalg.solve(rows.T @ rows + 0.1 * np.eye(len(vector)), rows.T @ values), 1e-8)


def two_pairs(coupling):
    """Electrons hop within two pairs of sites, and between them by `coupling`."""
    hops = {(0, 1): -1, (2, 3): -1, (1, 2): coupling}
    terms = {f"{p}{s + i} {p}{s + j}": t for (i, j), t in hops.items() for s, p in itertools.product((0, 4), "XY")}
    return vmc.PauliSum.of(terms, 8, sector=qs.Sector((4, 4), (1, 1)))


@pytest.mark.parametrize(("coupling", "kept"), [(0, 4), (1e-5, 16)])
def test_only_a_symmetry_bars_configurations(coupling, kept, key):
    """A start from a more symmetric Hamiltonian loses its bar."""
    symmetric, setup = (vmc.Setup.of(two_pairs(x), Backflow(width=4, depth=1)) for x in (0, coupling))
    variables = references.adopted(jax.jit(symmetric.initial_variables)(key), setup.reference)
    assert np.isfinite(jax.jit(setup.log_psi)(variables, setup.hamiltonian.space.states())).sum() == kept


def test_a_dilute_chain_has_no_false_symmetry():
    """Random configurations would miss some of its bonds."""
    assert len(known_parities(vmc.hubbard(qs.Lattice(200, periodic=False), 1, (1, 1)))) == 2


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: vmc.Setup.of(vmc.xxz(4, 1), Backflow()), "electrons of each spin"),
        (lambda: vmc.Setup.of(vmc.hubbard(4, 1), Backflow((1, 2))), r"has \(2, 2\)"),
        (lambda: vmc.Setup.of(vmc.hubbard(4, 1), Backflow(orbitals=np.eye(3))), "has 3"),
        (lambda: Backflow(3), "two numbers"),
        (lambda: Backflow((1, 1), np.ones((2, 2))), "orthogonal"),
        (lambda: Backflow().init(jax.random.key(0), np.ones((1, 4))), "how many"),
        (lambda: Backflow((1, 1), param_dtype=complex).init(jax.random.key(0), np.ones((1, 4))), "real"),
        (lambda: vmc.hubbard(4, 1, (5, 0)), "from 0 to 4"),
    ],
)
def test_bad_input_names_its_cause(call, words):
    with pytest.raises(InputError, match=words):
        call()
