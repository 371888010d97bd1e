"""Drawing a batch from φ and weighting it to ρ.

Where φ is far too small, no sample would show ψ growing, and the optimiser would learn to lower its estimate
of the energy by growing ψ exactly there. So chains follow φ · max(1, r/r₀), where r = |ψ|^power/φ and the
threshold r₀ is above all but a sixteenth of the chains. Below it that is φ, and no run on φ is rejected. A few
moves along the Hamiltonian's connections in each batch find the holes above it, and the next fit fills them.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from qsurrogate import markov
from qsurrogate.ising import Ising
from qsurrogate.markov.combinators import when
from qsurrogate.markov.sharding import on_each_device
from qsurrogate.vmc.distinct import Distinct
from qsurrogate.vmc.local import local_values, tabulated
from qsurrogate.vmc.targets import LOWEST_POWER, follow

if TYPE_CHECKING:
    from qsurrogate.vmc.setup import Setup


class Sampler(NamedTuple):
    """The surrogate and the chains that sample it."""

    ising: Ising
    spins: jax.Array  # (chains, n)
    power: jax.Array  # of |ψ|, that φ is fitted to
    threshold: jax.Array  # log r₀


class Batch(NamedTuple):
    distinct: Distinct
    log_kappa: jax.Array  # of each distinct configuration
    local_energies: jax.Array  # of each distinct configuration

    def deviations(self) -> tuple[jax.Array, jax.Array]:
        """The normalised weight of each distinct configuration, and its E_loc − E."""
        weights = self.distinct.total(jax.nn.softmax(self.log_kappa[self.distinct.places], axis=None))
        energies = jnp.where(weights > 0, self.local_energies, 0)
        return weights, energies - jnp.sum(weights * energies)


def _log_ratio(sampler: Sampler, spins: jax.Array, log_psi: jax.Array) -> jax.Array:
    ratio = sampler.power * log_psi.real + sampler.ising.energy(spins)
    return jnp.nan_to_num(ratio, nan=-jnp.inf).astype(jnp.float32)


def _walk(key: jax.Array, own: tuple[jax.Array, jax.Array], shared: tuple["Setup", Any, Sampler]) -> jax.Array:
    """The samples of one device's chains, of shape (chains, steps, n)."""
    (spins, ratios), (setup, psi, sampler) = own, shared
    ising, probe, probes = sampler.ising, setup.hamiltonian.probe(), 6 if setup.table else 1

    def turn(carry: tuple[Any, ...], number: jax.Array) -> tuple[Any, jax.Array]:
        spins, ratios, memory = carry
        probe_key, run_key, test_key = jax.random.split(jax.random.fold_in(key, number), 3)
        probing = number < probes
        start = markov.ChainState(spins, memory)
        proposed, memory = when(~probing, lambda state: markov.step(run_key, setup.proposal, ising, state)[0], start)
        proposed = jnp.where(probing, probe.move(probe_key, ising, spins, None)[0], proposed)
        new_ratios = _log_ratio(sampler, proposed, psi(proposed))
        gain = jnp.maximum(new_ratios, sampler.threshold) - jnp.maximum(ratios, sampler.threshold)
        accepted = markov.accept(test_key, gain + probing * (ising.energy(spins) - ising.energy(proposed)))
        spins = jnp.where(accepted[:, None], proposed, spins)
        return (spins, jnp.where(accepted, new_ratios, ratios), memory), spins

    # φ has changed since the chains last moved, so their first run is dropped too.
    runs = setup.chain_length + 1
    memory = markov.init(setup.proposal, ising, spins, runs).memory
    return jax.lax.scan(turn, (spins, ratios, memory), jnp.arange(probes + runs))[1][probes + 1 :].swapaxes(0, 1)


@jax.jit
def draw(key: jax.Array, setup: "Setup", variables: Any, sampler: Sampler, adapt: Any) -> tuple[Batch, Sampler]:
    """A batch, and the sampler with its chains advanced and, if `adapt`, φ refitted for the next one."""
    psi = tabulated(setup.wavefunction(variables), setup.hamiltonian, setup.table)
    ratios = _log_ratio(sampler, sampler.spins, psi(sampler.spins))
    usual = jax.lax.top_k(ratios, -(-len(ratios) // 16))[0][-1]
    sampler = sampler._replace(
        threshold=jnp.where(adapt, usual + (sampler.power - LOWEST_POWER).clip(0), sampler.threshold)
    )
    samples = on_each_device(_walk, key, (sampler.spins, ratios), (setup, psi, sampler))

    distinct = Distinct.of(samples, setup.hamiltonian.space.size)
    log_psi, energies = local_values(setup.hamiltonian, psi, distinct)
    energies = jnp.where(jnp.isneginf(log_psi.real), 0, energies)
    lift = jnp.maximum(_log_ratio(sampler, distinct.spins, log_psi) - sampler.threshold, 0)
    log_sampled = lift - sampler.ising.energy(distinct.spins)

    power = setup.target.next_power(sampler.power, distinct.used / setup.n_samples)
    counts = distinct.total(jnp.ones(samples.shape[:2], jnp.float32))
    target = setup.target.log_density(sampler.power, log_psi, energies)
    ising = follow(sampler.ising, distinct.spins, counts, target - log_sampled, -lift, setup.structure, sampler.power)
    ising, power = optax.tree.where(adapt, (ising, power), (sampler.ising, sampler.power))
    return Batch(distinct, 2 * log_psi.real - log_sampled, energies), Sampler(
        ising, samples[:, -1], power, sampler.threshold
    )
