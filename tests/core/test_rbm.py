import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, random_rbm

import qsurrogate as qs

STATES = qs.spins.FullSpace(4).states()


@pytest.mark.parametrize("dtype", [complex, float])
def test_amplitudes_and_density_follow_the_formula(dtype):
    model, variables = random_rbm(4, 0.7, beta=0.6, alpha=1.5, param_dtype=dtype)
    a, b, w = (np.asarray(variables["params"][name]) for name in "abW")
    v = np.asarray(STATES)
    psi = np.exp(-0.6 * v @ a) * np.cosh(0.6 * (b + v @ w)).prod(1)
    assert w.shape == (4, 6)
    close(np.exp(model.apply(variables, v)), psi, rtol=1e-12)
    close(np.exp(model.apply(variables, (v + 1) // 2)), psi, rtol=1e-12)
    rho = model.apply(variables, v[:, None], v[None], method="density")
    close(rho, np.outer(psi, psi.conj()), rtol=1e-12)
    close(model.apply(variables, v, method="density"), np.abs(psi) ** 2, rtol=1e-12)


def test_large_weights_do_not_overflow():
    model, variables = random_rbm(4, 1e4)
    params, states = jax.device_get((variables["params"], STATES))
    leading = np.abs((params["b"] + states @ params["W"]).real) - np.log(2)
    expected = leading.sum(1) - (states @ params["a"]).real
    close(model.apply(variables, STATES).real, expected, rtol=1e-12)
    gradient = jax.grad(lambda variables: model.apply(variables, STATES).real.sum())(variables)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


@pytest.mark.parametrize("scale", [0.0, 0.5])
def test_lemma_4_matches_autodiff(scale):
    model, variables = random_rbm(4, scale, beta=0.7)
    params, x, other = variables["params"], STATES[:, None], STATES[None]

    def log_rho(real, imag):
        params = jax.tree.map(jax.lax.complex, real, imag)
        return model.apply({"params": params}, x, other, method="log_density")

    expected = jax.jit(jax.jacfwd(log_rho, (0, 1)))(jax.tree.map(jnp.real, params), jax.tree.map(jnp.imag, params))
    table = qs.models.log_density_derivatives(params, x, other, beta=0.7)
    jax.tree.map(lambda got, want: close(got, want, atol=1e-10, rtol=0), table, expected)


def test_an_rbm_needs_a_hidden_unit(key):
    with pytest.raises(qs.errors.InputError, match="hidden unit"):
        qs.RBM(alpha=0).init(key, STATES)
