"""Ordinary NetKet scripts on spaces other than spin 1/2. Only the sampler's line differs between NetKet and us."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import netket as nk
import numpy as np
from netket.operator import fermion, spin

import qsurrogate as qs


class Script(NamedTuple):
    operator: Any
    graph: Any
    model: Any
    theirs: Callable
    ours: Callable
    rate: float

    def driver(self, sampler, seed=0, n_samples=1024):
        optimiser, seeds = nk.optimizer.Sgd(self.rate), {"seed": seed, "sampler_seed": seed}
        if isinstance(self.operator, nk.operator.LocalLiouvillian):
            state = nk.vqs.MCMixedState(sampler, self.model, n_samples=n_samples, n_samples_diag=n_samples, **seeds)
            return nk.driver.SteadyState(
                self.operator, optimiser, variational_state=state, preconditioner=nk.optimizer.SR(diag_shift=0.01)
            )
        state = nk.vqs.MCState(sampler, self.model, n_samples=n_samples, **seeds)
        return nk.driver.VMC_SR(self.operator, optimiser, diag_shift=0.01, variational_state=state)


class ChainNet(nn.Module):
    """Positive and translation invariant, with a channel for each level."""

    hilbert: Any

    @nn.compact
    def __call__(self, states):
        x = nn.Embed(self.hilbert.local_size, 6)(self.hilbert.states_to_local_indices(states).astype(int))
        x = nn.gelu(nn.Conv(8, (5,), padding="CIRCULAR")(x))
        x = x + nn.gelu(nn.Conv(8, (5,), padding="CIRCULAR")(x))
        return nn.Dense(1, kernel_init=nn.initializers.normal(0.01))(x).sum((-2, -1)).astype(float)


def _script(operator, graph, model, rate):
    """With the sampler that NetKet's examples use where a sum is conserved on many levels."""
    theirs = functools.partial(nk.sampler.MetropolisHamiltonian, operator.hilbert, operator)
    ours = functools.partial(qs.netket.MetropolisSurrogate, operator.hilbert, graph=graph)
    return Script(operator, graph, model, theirs, ours, rate)


def _model(hilbert, network):
    small = nn.initializers.normal(0.01)
    return ChainNet(hilbert) if network == "CNN" else nk.models.RBMMultiVal(hilbert.local_size, kernel_init=small)


def spin_one(n, network="RBM"):
    graph, hilbert = nk.graph.Chain(n), nk.hilbert.Spin(1, n, total_sz=0)
    z, up = np.diag([1.0, 0, -1]), np.sqrt(2) * np.eye(3, k=1)
    bond = np.kron(z, z) - (np.kron(up, up.T) + np.kron(up.T, up)) / 2  # with Marshall's sign
    operator = nk.operator.GraphOperator(hilbert, graph, bond_ops=[bond]).to_jax_operator()
    return _script(operator, graph, _model(hilbert, network), 0.01)


def bose_hubbard(n, network="RBM", u=4.0, n_max=4):
    graph, hilbert = nk.graph.Chain(n), nk.hilbert.Fock(n_max, n, n_particles=n)
    return _script(nk.operator.BoseHubbardJax(hilbert, graph, U=u), graph, _model(hilbert, network), 0.01)


def kondo(n):
    graph = nk.graph.Chain(n, pbc=False)
    electrons, moments = nk.hilbert.SpinOrbitalFermions(n, s=0.5, n_fermions=n), nk.hilbert.Spin(0.5, n)
    hilbert = electrons * moments

    def hop(i, up, j, down):
        return fermion.create(electrons, i, up) @ fermion.destroy(electrons, j, down)

    def both(left, right):
        return nk.operator.EmbedOperator(hilbert, left, 0) @ nk.operator.EmbedOperator(hilbert, right, 1)

    kinetic = -sum(hop(i, s, j, s) + hop(j, s, i, s) for i, j in graph.edges() for s in (1, -1))
    terms = [nk.operator.EmbedOperator(hilbert, kinetic, 0)]
    for i in range(n):
        terms += [both(hop(i, 1, i, 1) - hop(i, -1, i, -1), 0.5 * spin.sigmaz(moments, i))]
        terms += [both(hop(i, 1, i, -1), spin.sigmam(moments, i)), both(hop(i, -1, i, 1), spin.sigmap(moments, i))]
    operator = nk.operator.SumOperator(*terms)
    rule = nk.sampler.rules.TensorRule(
        hilbert,
        [
            nk.sampler.rules.ExchangeRule(graph=nk.graph.Graph(np.argwhere(np.tri(2 * n, k=-1)).tolist())),
            nk.sampler.rules.LocalRule(),
        ],
    )
    model = nk.models.RBM(alpha=2, param_dtype=complex, kernel_init=nn.initializers.normal(0.05))
    ours = functools.partial(qs.netket.MetropolisSurrogate, hilbert)
    return Script(operator, graph, model, functools.partial(nk.sampler.MetropolisSampler, hilbert, rule), ours, 0.03)


def dissipative_ising(n):
    graph, physical = nk.graph.Chain(n), nk.hilbert.Spin(0.5, n)
    hamiltonian = nk.operator.Ising(physical, graph, h=-0.5, J=0.5).to_local_operator()
    operator = nk.operator.LocalLiouvillian(hamiltonian, [spin.sigmam(physical, i) for i in range(n)])
    samplers = nk.sampler.MetropolisLocal, qs.netket.MetropolisSurrogate
    return Script(
        operator, graph, nk.models.NDM(beta=1), *(functools.partial(x, operator.hilbert) for x in samplers), 0.01
    )
