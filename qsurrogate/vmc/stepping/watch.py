"""Watched configurations: those that no chain visits, although a small step would give them a large amplitude.

Near a node ψ is tiny and its derivative is not. The metric of a batch lacks such rows, so the natural gradient takes
directions for harmless that are not. A short list of the worst is kept, improved by small moves, and added to it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qsurrogate._random import random_index
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.vmc.measuring.distinct import Distinct
from qsurrogate.vmc.measuring.tangents import tangent_type
from qsurrogate.vmc.stepping.batches import MeasuredBatch

PLACES = 64


class Watched(NamedTuple):
    spins: jax.Array  # (rows, n): the list, and then the batch's extremes
    weights: jax.Array  # (rows,), on the scale of a batch's, which add up to 1
    deviations: jax.Array  # what stands for E_loc − E there


def renewed(key: jax.Array, setup: Any, state: Any, psi: Wavefunction, batch: MeasuredBatch) -> Watched:
    """The worst of the last list, its neighbours, the samples' neighbours and random configurations."""
    if tangent_type(psi).linear:  # Its nodes are everywhere, and a step crosses them without harm.
        return Watched(state.watched[:0], jnp.zeros(0), jnp.zeros(0))
    choice_key, move_key, random_key, direction_key = jax.random.split(key, 4)
    distinct, space, power = batch.distinct, setup.hamiltonian.space, state.power.astype(float)
    starts = jnp.vstack([state.watched, distinct.spins[random_index(choice_key, (PLACES,), distinct.used)]])
    neighbours = setup.sampler.surveyor.moves.plain(move_key, state.sampler.ising, starts)[0]
    pool = Distinct.of(jnp.vstack([state.watched, neighbours, space.random(random_key, PLACES)]), space, 4 * PLACES)

    tangent = tangent_type(psi)(psi, pool, jnp.zeros(len(pool.spins)))
    signs = jax.random.rademacher(direction_key, tangent.vector.shape, jnp.int8)
    sizes, slopes = psi(pool.spins).real.astype(float), abs(tangent.changes(signs.astype(tangent.vector.dtype)))
    # The chance that the batch lacks a configuration, times its share of ρ if the batch held all the rest.
    missed = -batch.log_weights.size * jnp.exp(power * sizes - batch.log_norm(power))
    log_weights = missed + 2 * sizes - batch.log_norm()
    scores = log_weights + 2 * jnp.log(slopes.astype(float))
    usable = pool.live & jnp.isfinite(scores) & space.contains(pool.spins)
    chosen = jax.lax.top_k(jnp.where(usable, scores, -jnp.inf), PLACES)[1]
    spins = jnp.where(
        usable[chosen, None],
        pool.spins[chosen],
        distinct.spins[jnp.where(distinct.live, batch.sizes, -jnp.inf).argmax()][None],
    )
    energy = batch.energy().mean
    weights, excess = batch.extremes.weights(batch.log_norm(), energy), batch.extremes.excess(energy)
    weights = jnp.concatenate([jnp.where(usable, jnp.exp(log_weights), 0)[chosen], weights])
    return Watched(jnp.vstack([spins, batch.extremes.spins]), weights, jnp.pad(excess, (PLACES, 0)))
