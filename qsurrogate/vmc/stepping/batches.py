"""A batch for training: samples of `qs.Sampler`, some of them moved to a partner, with their local energies.

Chains seldom stand where ψ is small. Yet the local energy is large there, and amplitude can grow there unseen. So a
share of the samples each move from v to a partner v', with a chance that follows |⟨v|H|v'⟩|. How often v' is then
reached depends on ψ at its own partners, which its local energy evaluates anyway, and that gives its exact weight.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate import sampling
from qsurrogate._compiling import LeanJit
from qsurrogate._host import own_errors
from qsurrogate._random import quick_key, random_array
from qsurrogate._sharding import shard
from qsurrogate.ising import Ising
from qsurrogate.spins import Space
from qsurrogate.vmc.measuring.distinct import Distinct
from qsurrogate.vmc.measuring.estimates import Estimate, centred, estimate, squared
from qsurrogate.vmc.measuring.local import Row, local_values, over_rows, tabulated
from qsurrogate.vmc.measuring.samples import rounding
from qsurrogate.vmc.measuring.thinning import Memory, thinned
from qsurrogate.vmc.operators.base import Operator
from qsurrogate.vmc.stepping.extremes import COUNT, Extremes, patterns

_EVERY = 4  # one sample in so many moves. At worst that wastes it
_SURE = 0.1  # of the variance, that stays when that of thinning is taken out. Both are noisy, and zero would mislead


class Noise(NamedTuple):
    """What is wrong with the local energies themselves."""

    rounding: jax.Array  # the error that it leaves in the energy
    shared: jax.Array  # the variance that thinning leaves there, and that the scatter hides as equal samples share it
    added: jax.Array  # what thinning adds to the variance of the local energies

    @classmethod
    def joined(cls, parts: Sequence[Noise]) -> Noise:
        """That of the mean of several batches."""
        rounding, shared, added = (jnp.stack(column).mean() for column in zip(*parts, strict=True))
        return cls(rounding, shared / len(parts), added)

    def estimate(self, energies: jax.Array, log_weights: jax.Array, floor: Any = 0) -> Estimate:
        found = estimate(energies, log_weights, jnp.hypot(self.rounding + floor, jnp.sqrt(self.shared)))
        return found._replace(variance=jnp.maximum(found.variance - self.added, _SURE * found.variance))


class MeasuredBatch(NamedTuple):
    """A sampler's batch reduced to its distinct configurations, with their local energies."""

    distinct: Distinct
    log_weights: jax.Array  # (chains, steps)
    sizes: jax.Array  # log |ψ| of each distinct configuration
    local_energies: jax.Array  # of each
    diagonal: jax.Array  # ⟨v|H|v⟩ of each
    noise: Noise
    extremes: Extremes
    memory: Memory | None  # of amplitudes, for the next batch whose local energies are thinned

    def deviations(self) -> tuple[jax.Array, jax.Array]:
        """The normalised weight of each distinct configuration, and its E_loc − E."""
        weights = self.distinct.total(jax.nn.softmax(self.log_weights, axis=None))
        return weights, centred(weights, self.local_energies)

    def log_norm(self, power: Any = 2) -> jax.Array:
        """log Σ|ψ|^power over the distinct configurations."""
        return jax.nn.logsumexp(power * self.sizes, where=self.distinct.live)

    def energy(self) -> Estimate:
        return self.noise.estimate(self.local_energies[self.distinct.places], self.log_weights)


def next_batches(
    key: jax.Array, setup: Any, state: Any, count: int, adapt: bool = True, training: bool = False
) -> Iterator[tuple[MeasuredBatch, sampling.State]]:
    """Successive batches of a run's `state`, each with the sampler's next state.

    φ adapts in the first alone, and only if `adapt`, so that all weights share one scale. A device's
    allowance of shots goes to `training` alone, so its noise stays out of measurements.
    """
    setup, sampler, memory = setup.for_sampling(), state.sampler.resting(not training), state.memory
    for number in range(count):
        own = jax.random.fold_in(key, number) if number else key
        with own_errors():
            found, sampler = chains(own, setup, state.variables, sampler, state.power, adapt and not number)
        batch = measured(own, setup, state.variables, found, state.power, sampler.ising, memory)
        memory = batch.memory
        yield batch, sampler


@LeanJit
def joined(batches: tuple[MeasuredBatch, ...], space: Space) -> MeasuredBatch:
    """Successive batches of one state and one φ, as one with longer chains."""

    def of_samples(column: Callable[[MeasuredBatch], jax.Array]) -> jax.Array:
        return jnp.concatenate([column(batch)[batch.distinct.places] for batch in batches], 1)

    spins = of_samples(lambda batch: batch.distinct.spins)
    distinct = Distinct.of(spins, space, len(batches) * len(batches[0].distinct.spins))
    sizes, energies, diagonal = (
        shard(jnp.zeros(len(distinct.spins), values.dtype).at[distinct.places].set(values))
        for values in (of_samples(operator.attrgetter(name)) for name in ("sizes", "local_energies", "diagonal"))
    )
    log_weights, noise = jnp.hstack([batch.log_weights for batch in batches]), Noise.joined([x.noise for x in batches])
    return MeasuredBatch(
        distinct, log_weights, sizes, energies, diagonal, noise, batches[0].extremes, batches[-1].memory
    )


@LeanJit
def chains(
    key: jax.Array, setup: Any, variables: Any, sampler: sampling.State, power: jax.Array, adapt: Any
) -> tuple[sampling.Batch, sampling.State]:
    """Samples of the run's target, and the sampler's next state."""
    psi, target = tabulated(setup.wavefunction(variables), setup.hamiltonian.space, setup.table), setup.target

    def log_root(_: Any, spins: jax.Array) -> jax.Array:
        """Of the function whose `power` is the target."""
        return target.log_root(power, *local_values(setup.matrix, psi, Distinct.all(spins)))

    source = setup.sampler.replace(log_psi=log_root if target.alpha else lambda _, spins: psi(spins), power=power)
    return source.batch(key, sampler, variables, setup.chain_length, adapt)


@jax.jit
def measured(
    key: jax.Array, setup: Any, variables: Any, found: sampling.Batch, power: jax.Array, ising: Ising, memory: Any
) -> MeasuredBatch:
    """Local energies and final weights. It may move some samples to a partner (`spills`), or thin the partners."""
    hamiltonian, target, power = setup.hamiltonian, setup.target, power.astype(float)
    psi, spins = tabulated(setup.wavefunction(variables), hamiltonian.space, setup.table), found.spins
    # The paper's distributions are left as they are. The weight of a moved sample needs all its partners.
    thins = setup.thins
    spills = setup.sampler.second_test and not target.alpha and hamiltonian.width > 1 and not thins
    if spills:
        rows = spins.reshape(-1, hamiltonian.n)
        moved, origins = _partners(quick_key(key), hamiltonian, rows[::_EVERY])
        spins = shard(rows.at[::_EVERY].set(moved).reshape(spins.shape))

    def reduce(row: Row) -> tuple[jax.Array, ...]:
        # XLA's complex modulus and its power are slower than these forms.
        sizes, squares = jnp.sqrt(squared(row.elements)), squared(row.ratios)
        terms = abs(row.diagonal) + jnp.sum(sizes * jnp.sqrt(squares), 1)
        inflow = jnp.sum(sizes * jnp.exp(power / 2 * jnp.log(squares)), 1)
        return row.values(), row.diagonal.real, terms, sizes.sum(1), inflow

    distinct = Distinct.of(spins, hamiltonian.space)
    far = patterns(jax.random.fold_in(quick_key(key), 2), ising, hamiltonian.space)
    both = distinct.after(jnp.where(hamiltonian.space.contains(far)[:, None], far, distinct.spins[:1]))
    logs, places = both.evaluate(psi), distinct.places
    if thins:
        weights = both.total(jax.nn.softmax(found.log_weights.astype(float), axis=None))
        values, memory = thinned(jax.random.fold_in(quick_key(key), 3), hamiltonian, psi, both, logs, weights, memory)
        columns: tuple[jax.Array, ...] = logs, *values
    else:
        columns = logs, *over_rows(reduce, setup.matrix, psi, both, logs)
    extremes = Extremes(both.spins[:COUNT], *(column[:COUNT].real.astype(float) for column in columns[:3]))
    logs, energies, diagonal, terms, *rest = (column[COUNT:] for column in columns)
    log_abs, log_weights = logs.real.astype(float), found.log_weights.astype(float)
    if spills:
        reach, inflow = rest
        share, starts = len(moved) / len(rows), reach[places].ravel().at[::_EVERY].set(origins).reshape(places.shape)
        factors = jnp.where(starts > 0, starts / ((1 - share) * reach + share * inflow)[places], 1)
        log_weights = jnp.where(
            jnp.isfinite(log_weights), (2 - power) * log_abs[places] + jnp.log(factors), log_weights
        )
    elif target.alpha:
        log_weights += 2 * (log_abs - target.log_root(power, logs, energies))[places]
    # An amplitude of zero, or one that underflows beside its partners', has no weight.
    lost = jnp.isneginf(log_abs) | (
        ~jnp.isfinite(terms) & (log_abs < log_abs[places].max() + jnp.log(jnp.finfo(float).eps))
    )
    log_weights = jnp.where(lost[places] & ~jnp.isnan(found.log_weights), -jnp.inf, log_weights)
    weights, zero = jax.nn.softmax(log_weights, axis=None), jnp.zeros((), float)
    noise = Noise(rounding(terms[places], weights, logs), zero, zero)
    if thins:
        added = jnp.where(weights > 0, weights * rest[0][places], 0)
        shared = jnp.sum(added * (distinct.total(weights)[places] - weights))
        noise = noise._replace(shared=jax.nn.relu(shared), added=added.sum())
    return MeasuredBatch(
        distinct, log_weights, log_abs, jnp.where(lost, 0, energies), diagonal, noise, extremes, memory
    )


def _partners(key: jax.Array, hamiltonian: Operator, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A random partner of each configuration, or itself if it has none, and Σ|⟨v|H|v'⟩| over its partners."""

    def choose(spins: jax.Array, lots: jax.Array) -> tuple[jax.Array, jax.Array]:
        _, others, elements = hamiltonian.split(spins)
        totals = jnp.cumsum(abs(elements), 1)
        reach, places = totals[:, -1], jnp.argmax((totals >= (lots * totals[:, -1])[:, None]) & (elements != 0), 1)
        return jnp.where(reach[:, None] > 0, others[jnp.arange(len(spins)), places], spins), reach

    lots = random_array(jax.random.uniform, key, (len(spins),), float)
    return Distinct.all(spins).map(choose, hamiltonian.rows_at_a_time, lots)
