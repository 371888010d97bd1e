"""The private chains on which the surrogate is fitted and the sampler is tuned.

Scouts never become samples, and learn nothing from the chains that do. Whatever they decide is therefore
independent of where those chains stand, and cannot bias an estimate.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate import markov, surrogate
from qsurrogate.ising import Ising
from qsurrogate.markov.sharding import on_each_device, shard
from qsurrogate.netket.moves import Moves
from qsurrogate.netket.tuning import Tuning, expected_acceptance, next_length, run_memory
from qsurrogate.proposals import Proposal

LogDensity = Callable[[jax.Array], jax.Array]

SEARCHES = 500  # batches of random states in which to look for a non-zero amplitude
_MAX_ROUNDS = 80
_PATIENCE = 5
_MASKS = 64


class Survey(NamedTuple):
    """The scouts, and what they have found."""

    spins: jax.Array
    log_density: jax.Array
    ising: Ising
    tuning: Tuning
    broken: jax.Array  # whether the model returned NaN or +inf


def is_broken(log_density: jax.Array) -> jax.Array:
    return ~jnp.all(log_density < jnp.inf)


def replace_by_living(key: jax.Array, lost: jax.Array, own: tuple[jax.Array, ...], pool: tuple[jax.Array, ...]) -> Any:
    """`own` spins and log ρ, with each `lost` row copied from a row of `pool` where ρ is not zero."""
    alive = pool[1] > -jnp.inf
    donors = jax.random.choice(key, len(alive), lost.shape, p=alive.astype(jnp.float32))
    lost &= alive.any()
    return shard(jnp.where(lost[:, None], pool[0][donors], own[0])), shard(jnp.where(lost, pool[1][donors], own[1]))


def jump_masks(spins: jax.Array, length: jax.Array, per_sweep: int) -> jax.Array:
    """Global flips, and products of two scouts. Short runs get few: they mean that long moves get rejected."""
    rows = jnp.arange(_MASKS)
    masks = jnp.where(rows[:, None] % 2, spins[rows % len(spins)] * spins[(rows + 1) % len(spins)], -1)
    return jnp.where((rows < jnp.where(length > per_sweep / 2, _MASKS - 8, 4))[:, None], masks, 1).astype(jnp.int8)


def find_support(
    key: jax.Array, log_density: LogDensity, moves: Moves, spins: jax.Array, hint: jax.Array
) -> tuple[jax.Array, ...]:
    """The scouts, their log ρ, and whether it is broken. If ρ is zero at all, tries `hint`, then random states."""

    def look(carry: Any) -> Any:
        tries = carry[0]
        choices = [
            lambda: spins,
            lambda: hint[jnp.arange(len(spins)) % len(hint)],
            lambda: moves.encoding.random(jax.random.fold_in(search_key, tries), len(spins)),
        ]
        candidates = shard(jax.lax.switch(tries, choices))
        return tries + 1, candidates, log_density(candidates)

    search_key, copy_key = jax.random.split(key)
    nothing = jnp.full(len(spins), -jnp.inf, jax.eval_shape(log_density, spins).dtype)
    _, spins, values = jax.lax.while_loop(
        lambda carry: (carry[0] < SEARCHES) & jnp.isneginf(carry[2]).all(), look, (0, spins, shard(nothing))
    )
    return *replace_by_living(copy_key, jnp.isneginf(values), (spins, values), (spins, values)), is_broken(values)


def survey(
    key: jax.Array,
    log_density: LogDensity,
    moves: Moves,
    start: Survey,
    refit: Callable[[Ising, jax.Array, jax.Array, jax.Array], Ising],
) -> tuple[Survey, jax.Array]:
    """Brings the survey up to date with the model, and says whether the model had changed abruptly.

    One round is enough to follow training. After an abrupt change, rounds go on until the fit stops improving.
    """

    def advance(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        rounds, _, best, found = carry
        found = _round(jax.random.fold_in(key, rounds), log_density, moves, found, refit, settling=rounds > 0)
        error = found.tuning.error
        abrupt = error > 1.5 * start.tuning.error + 0.1
        patience = jnp.where(error < 0.97 * best, _PATIENCE, carry[1] - 1)
        patience = jnp.where(rounds == 0, _PATIENCE * abrupt, patience)
        return rounds + 1, patience.astype(jnp.int32), jnp.minimum(best, error), found

    rounds, _, _, found = jax.lax.while_loop(
        lambda carry: (carry[0] < _MAX_ROUNDS) & (carry[1] > 0) & ~carry[3].broken,
        advance,
        (jnp.int32(0), jnp.int32(1), jnp.float32(jnp.inf), start),
    )
    return found, rounds > 1


def _round(
    key: jax.Array,
    log_density: LogDensity,
    moves: Moves,
    found: Survey,
    refit: Callable[..., Ising],
    settling: Any,
) -> Survey:
    """One run and one second test for each scout. Both ends of every run then go into the fit."""
    run_key, small_key, test_key = jax.random.split(key, 3)
    spins, values, ising, tuning, broken = found
    per_sweep = moves.sweep.blocks_per_sweep
    masks = jump_masks(spins, tuning.length, per_sweep)
    run = moves.run(ising, tuning.length, masks)

    def walk(key: jax.Array, spins: jax.Array, chain: tuple[Proposal, Ising]) -> jax.Array:
        return markov.step(key, *chain, markov.init(*chain, spins))[0].spins

    ends = on_each_device(walk, run_key, spins, (run, ising))
    # No run leads where φ is far too small, so a quarter of the scouts take a plain move instead.
    running = (np.arange(len(spins)) + 1) % 4 > 0
    proposed = shard(jnp.where(running[:, None], ends, moves.small(small_key, ising, spins, masks)))
    new_values = log_density(proposed)
    kappa, new_kappa = (
        surrogate.log_kappa(ising, spins, values),
        surrogate.log_kappa(ising, proposed, new_values),
    )
    centre = jnp.median(kappa)
    error = jnp.mean(jnp.minimum(jnp.abs(jnp.nan_to_num(new_kappa - centre, nan=10)), 10), where=running)
    acceptance = expected_acceptance((new_kappa - kappa)[running])
    # Far from equilibrium a scout can sit where κ is huge, and would never leave.
    ceiling = jnp.where(settling, centre + 1 + 2 * error, jnp.inf)
    accepted = markov.accept(test_key, jnp.where(running, new_kappa - jnp.minimum(kappa, ceiling), new_values - values))
    kept = jnp.where(accepted, new_kappa, kappa)

    # Near a node log ρ plunges, which no quadratic can follow and the second test handles anyway.
    shortfall = jnp.concatenate([centre - kappa, centre - new_kappa])
    weights = 1 / jnp.maximum(jnp.nan_to_num(shortfall) / (0.5 + 2 * error), 1) ** 2
    fitted = refit(ising, jnp.concatenate([spins, proposed]), jnp.concatenate([values, new_values]), weights)
    length = next_length(tuning.length, acceptance, run_memory(spins, ends), per_sweep)
    broken |= is_broken(new_values)
    return Survey(
        # They move up one place, and so take turns at the plain move.
        shard(jnp.roll(jnp.where(accepted[:, None], proposed, spins), 1, 0)),
        shard(jnp.roll(jnp.where(accepted, new_values, values), 1)),
        jax.tree.map(lambda new, old: jnp.where(broken, old, new), fitted, ising),
        Tuning(length, acceptance, jnp.std(kept), error),
        broken,
    )
