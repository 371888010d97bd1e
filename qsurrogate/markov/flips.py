"""The change of E when one or two spins flip, which takes n operations where E itself takes n²."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from qsurrogate.ising import Ising

MANY_SPINS = 128  # for fewer, one matrix product is as quick


def pays(ising: Ising) -> bool:
    return ising.n >= MANY_SPINS and not ising.qudits


def after_flips(
    ising: Ising, before: jax.Array, after: jax.Array, energy: jax.Array, otherwise: Callable[[], jax.Array]
) -> jax.Array:
    """`energy` + E(`after`) − E(`before`) if no chain has flipped more than two spins, and else `otherwise()`."""
    differ, sites = before != after, jnp.arange(ising.n, dtype=jnp.int32)[None]

    def quickly() -> jax.Array:
        ends = jnp.stack([jnp.where(differ, sites, ising.n - 1).min(1), jnp.where(differ, sites, 0).max(1)], 1)
        old, new = before.astype(ising.dtype), after.astype(ising.dtype)
        pulls = ising.fields[ends] + jnp.sum(ising.couplings[ends] * (old + new)[:, None], 2) / 2
        rises = jnp.take_along_axis(new - old, ends, 1) * pulls
        rise = rises[:, 0] + jnp.where(ends[:, 0] == ends[:, 1], 0, rises[:, 1])
        return energy + rise + ising.higher_energy(after) - ising.higher_energy(before)

    return jax.lax.cond((differ.sum(1) <= 2).all(), quickly, otherwise)


def energies_along(ising: Ising, spins: jax.Array) -> jax.Array:
    """E at each step of chains: (chains, steps, n) -> (chains, steps)."""
    if not pays(ising):
        return jax.lax.map(ising.energy, spins.reshape(-1, ising.n), batch_size=2**12).reshape(spins.shape[:2])

    def advance(carry: tuple[jax.Array, ...], after: jax.Array) -> tuple[tuple[jax.Array, ...], jax.Array]:
        number, before, energy = carry
        # A fresh value every n steps keeps rounding from adding up.
        before = jnp.where(number % ising.n == 0, -after, before)
        energy = after_flips(ising, before, after, energy, lambda: ising.energy(after))
        return (number + 1, after, energy), energy

    ising = ising.symmetrised()  # A flip reads rows alone, and a gradient should be symmetric.
    start: tuple[jax.Array, ...] = jnp.int32(0), spins[:, 0], jnp.zeros(len(spins), ising.dtype)
    return jax.lax.scan(advance, start, spins.swapaxes(0, 1))[1].T
