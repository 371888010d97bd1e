"""`compact` gives NetKet's own numbers."""

import flax.linen as nn
import jax
import netket as nk
import numpy as np
import pytest
from netket.operator.fermion import create, destroy, number
from netket.operator.spin import sigmam, sigmap, sigmax, sigmay, sigmaz

import qsurrogate as qs
from qsurrogate.errors import InputError

pytestmark = pytest.mark.lenient

RING, SPINS, BALANCED = nk.graph.Chain(6), nk.hilbert.Spin(0.5, 6), nk.hilbert.Spin(0.5, 6, total_sz=0)
FERMIONS = nk.hilbert.SpinOrbitalFermions(3, s=0.5, n_fermions_per_spin=(2, 1))
LARGE = nn.initializers.normal(0.4)


def hubbard():
    hops = sum(create(FERMIONS, i, s) @ destroy(FERMIONS, j, s) for i, j in [(0, 1), (0, 2)] for s in (1, -1))
    return hops + hops.conjugate() + 3 * number(FERMIONS, 1, 1) @ number(FERMIONS, 1, -1)


OPERATORS = {
    "Ising": lambda: nk.operator.IsingJax(SPINS, RING, h=0.7),
    "Heisenberg": lambda: nk.operator.Heisenberg(BALANCED, RING),
    "leaves its sector": lambda: sigmax(BALANCED, 0) + sigmay(BALANCED, 1) @ sigmaz(BALANCED, 2),
    "not Hermitian": lambda: (sigmap(SPINS, 0) @ sigmam(SPINS, 3) + 0.5).to_numba_operator(),
    "strings on qubits": lambda: nk.operator.PauliStrings(nk.hilbert.Qubit(6), ["XYZIXX", "ZZIIII"], [0.3, 1]),
    "fermions": hubbard,
}


def state_of(hilbert, model):
    return nk.vqs.MCState(nk.sampler.ExactSampler(hilbert), model, n_samples=48, seed=0, sampler_seed=0)


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("model", [nk.models.RBM, qs.RBM])
def test_local_energies_and_matrix_are_netket_s(name, model):
    source = OPERATORS[name]()
    state, ours = state_of(source.hilbert, model(kernel_init=LARGE, param_dtype=float)), qs.netket.compact(source)
    got, expected = (state.local_estimators(operator).data for operator in (ours, source))
    assert (got.dtype, ours.is_hermitian) == (expected.dtype, source.is_hermitian)
    np.testing.assert_allclose(got, expected, atol=1e-12)
    if model is qs.RBM and name != "leaves its sector":
        np.testing.assert_allclose(ours.to_sparse().toarray(), source.to_sparse().toarray(), atol=1e-14)


@pytest.mark.parametrize(("name", "chunk_size"), [("Heisenberg", 16), ("Ising", None)])
@pytest.mark.parametrize("model", [nk.models.RBM, qs.RBM])
def test_gradients_are_netket_s(name, chunk_size, model):
    source = OPERATORS[name]().to_jax_operator()
    state = state_of(source.hilbert, model(kernel_init=LARGE, param_dtype=complex))
    state.chunk_size = chunk_size
    np.testing.assert_allclose(state.expect(qs.netket.compact(source)).mean, state.expect(source).mean, atol=1e-12)
    got, expected = (state.expect_and_grad(operator)[1] for operator in (qs.netket.compact(source), source))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-12), got, expected)


def test_what_is_no_operator_is_refused():
    with pytest.raises(InputError, match="discrete NetKet operator"):
        qs.netket.compact(np.eye(2))
