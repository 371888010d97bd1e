"""Symmetric proposals that know nothing of the Ising model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import spin_array
from qsurrogate._pytree import static
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.proposals.base import Proposal, random_index
from qsurrogate.spins import Sector, Space


def flipped(spins: jax.Array, *sites: jax.Array) -> jax.Array:
    """Each row of `spins` with its own `sites` flipped."""
    hit = jnp.stack([jnp.arange(spins.shape[1]) == site[:, None] for site in sites]).any(0)
    return jnp.where(hit, -spins, spins)


def matrix_of_targets(space: Space, targets: jax.Array) -> jax.Array:
    """Q of a uniform choice among each state's `targets`, of shape (size, choices, n)."""
    rows = jnp.arange(space.size)[:, None]
    return jnp.zeros((space.size, space.size)).at[rows, space.index(targets)].add(1 / targets.shape[1])


class Local(Proposal):
    """The paper's proposal A: flip one spin."""

    def __post_init__(self) -> None:
        if self.sector is not None:
            raise InputError("A single flip leaves every sector. Use `qs.proposals.Exchange(sector=...)`.")

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        return flipped(spins, random_index(key, spins.shape[:1], ising.n)), memory

    def matrix(self, ising: Ising) -> jax.Array:
        space = self.space(ising.n)
        return matrix_of_targets(space, space.states()[:, None] * (1 - 2 * jnp.eye(ising.n, dtype=jnp.int8)))


class Uniform(Proposal):
    """The paper's proposal B: any configuration of the space, the present one included."""

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        return self.space(ising.n).random(key, len(spins)).astype(spins.dtype), memory

    def matrix(self, ising: Ising) -> jax.Array:
        size = self.space(ising.n).size
        return jnp.full((size, size), 1 / size, float)


class Exchange(Proposal):
    """Exchange a random down spin with a random up spin of the same group.

    With no sector all sites form one group, and each chain keeps the magnetisation that it starts with.
    """

    def _labels(self, n: int) -> np.ndarray:
        space = self.space(n)
        return space.labels if isinstance(space, Sector) else np.zeros(n, int)

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        def pick(lots: jax.Array, among: jax.Array) -> jax.Array:
            counts = among.astype(jnp.float32) @ jnp.triu(jnp.ones((ising.n, ising.n), jnp.float32))
            rank = lots % jnp.maximum(counts[:, -1], 1).astype(jnp.uint32)
            return jnp.sum(counts <= rank.astype(jnp.float32)[:, None], axis=1, dtype=jnp.int32)

        lots = jax.random.bits(key, (2, len(spins)), jnp.uint32)
        labels = jnp.asarray(self._labels(ising.n))
        down = pick(lots[0], spins < 0)
        up = pick(lots[1], (spins > 0) & (labels == labels.at[down].get(mode="clip")[:, None]))
        possible = (down < ising.n) & (up < ising.n)
        return jnp.where(possible[:, None], flipped(spins, down, up), spins), memory

    def matrix(self, ising: Ising) -> jax.Array:
        space, labels = self.space(ising.n), self._labels(ising.n)
        states, same = space.states(), labels[:, None] == labels
        down, up = states < 0, (states > 0).astype(float)
        chances = down[:, :, None] * up[:, None] * same
        chances /= jnp.maximum(down.sum(1, keepdims=True) * (up @ same), 1)[:, :, None]
        signs = 1 - 2 * jnp.eye(ising.n, dtype=jnp.int8)
        targets = space.index(states[:, None, None] * signs[:, None] * signs)
        moves = jnp.zeros((space.size,) * 2).at[jnp.arange(space.size)[:, None, None], targets].add(chances)
        return moves + jnp.diag(1 - moves.sum(1))


class Swap(Proposal):
    """Swap the contents of two random sites in each of `copies` equal runs of spins at once.

    With one copy for each spin direction, it exchanges whatever two orbitals hold. That connects states which
    a ban on double occupancy would otherwise keep apart.
    """

    copies: int = static(default=1)

    def _swapped(self, spins: jax.Array, pair: jax.Array) -> jax.Array:
        n = len(spins)
        if n % self.copies or (self.sector and any(size % (n // self.copies) for size in self.sector.sites)):
            raise InputError(f"{self.copies} equal runs do not fit {self.sector or f'{n} spins'}.")
        runs = spins.reshape(self.copies, -1)
        i, j = jnp.divmod(pair, runs.shape[1])
        return runs.at[:, i].set(runs[:, j]).at[:, j].set(runs[:, i]).ravel()

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        pairs = random_index(key, spins.shape[:1], (ising.n // self.copies) ** 2)
        return jax.vmap(self._swapped)(spins, pairs), memory

    def matrix(self, ising: Ising) -> jax.Array:
        space, pairs = self.space(ising.n), jnp.arange((ising.n // self.copies) ** 2)
        every = jax.vmap(jax.vmap(self._swapped, (None, 0)), (0, None))
        return matrix_of_targets(space, every(space.states(), pairs))


class Jump(Proposal):
    """Multiply the configuration by a random row of `masks`; stay if that leaves the sector.

    A row of −1 is the global flip. The product of two configurations carries one's mode to the other's.
    """

    masks: jax.Array

    def __post_init__(self) -> None:
        self._set(masks=spin_array("masks", self.masks).astype(jnp.int8))

    def _jumped(self, spins: jax.Array, masks: jax.Array) -> jax.Array:
        target = spins * masks.astype(spins.dtype)
        return jnp.where(self.space(spins.shape[-1]).contains(target)[..., None], target, spins)

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        masks = spin_array("masks", self.masks, ising.n)
        return self._jumped(spins, masks[random_index(key, spins.shape[:1], len(masks))]), memory

    def matrix(self, ising: Ising) -> jax.Array:
        space = self.space(ising.n)
        return matrix_of_targets(space, self._jumped(space.states()[:, None], self.masks))
