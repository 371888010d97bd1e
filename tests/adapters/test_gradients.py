import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest
from helpers import random_rbm

import qsurrogate as qs


@pytest.mark.parametrize("dtype", [complex, float])
@pytest.mark.lenient
def test_lemma_5_autodiff_and_netket_agree(dtype):
    hilbert = nk.hilbert.Spin(0.5, 4)
    spin = nk.operator.spin
    hamiltonian = nk.operator.Heisenberg(hilbert, nk.graph.Chain(4)) + 0.3 * spin.sigmax(hilbert, 0)
    hamiltonian = hamiltonian + 0.8 * spin.sigmay(hilbert, 1) @ spin.sigmaz(hilbert, 3)
    model, variables = random_rbm(4, 0.4, beta=0.7, param_dtype=dtype)
    states, dense = hilbert.all_states(), hamiltonian.to_dense()

    def energy(params):
        rho = model.apply({"params": params}, states[:, None], states[None], method="density")
        return (jnp.trace(dense @ rho) / jnp.trace(rho)).real

    autodiff = jax.tree.map(jnp.conj, jax.jit(jax.grad(energy))(variables["params"]))
    weights = model.apply(variables, states, method="density")
    connected = hamiltonian.get_conn_padded(states)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        lemma = qs.models.expectation_gradient(variables["params"], states, *connected, weights, beta=0.7)
    _, netket = nk.vqs.FullSumState(hilbert, model, variables=variables).expect_and_grad(hamiltonian)
    for name in "abW":
        assert np.abs(autodiff[name]).max() > 0.01
        np.testing.assert_allclose(lemma[name], autodiff[name], atol=1e-10, rtol=0)
        np.testing.assert_allclose(netket[name], autodiff[name], atol=1e-10, rtol=0)
