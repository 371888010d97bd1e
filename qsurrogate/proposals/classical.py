"""Symmetric proposals that know nothing of the Ising model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import check_count, spin_array
from qsurrogate._promotion import product
from qsurrogate._pytree import static
from qsurrogate._random import random_array, random_index
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.proposals.base import Proposal, Unconstrained
from qsurrogate.spins import Sector, flip_masks, pair_masks


def flipped(spins: jax.Array, *sites: jax.Array) -> jax.Array:
    """Each row of `spins` with its own `sites` flipped."""
    hit = jnp.stack([jnp.arange(spins.shape[1], dtype=site.dtype)[None] == site[:, None] for site in sites]).any(0)
    return jnp.where(hit, -spins, spins)


class FewTargets(Proposal):
    """A uniform choice among a few targets, so that its matrices are sparse."""

    def targets(self, spins: jax.Array) -> jax.Array:
        """Where one configuration may go: (n,) -> (choices, n)."""
        raise NotImplementedError

    def table(self, n: int) -> jax.Array:
        """The position of every state's targets, of shape (size, choices)."""
        space = self.space(n)
        return jax.lax.map(lambda spins: space.index(self.targets(spins)), space.states(), batch_size=2**12)

    def matrix(self, ising: Ising) -> jax.Array:
        table = self.table(ising.n)
        return jnp.zeros((len(table),) * 2).at[jnp.arange(len(table))[:, None], table].add(1 / table.shape[1])


class Local(FewTargets, Unconstrained):
    """The paper's proposal A: flip one spin.

    Example:
        >>> qs.markov.proposal_matrix(qs.proposals.Local(), qs.Ising.zeros(2))[0].tolist()
        [0.0, 0.5, 0.5, 0.0]
    """

    flips_few = True

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        return flipped(spins, random_index(key, spins.shape[:1], ising.n)), memory

    def targets(self, spins: jax.Array) -> jax.Array:
        return product(spins[None], flip_masks(np.arange(len(spins))[:, None], len(spins)))


class PairFlip(FewTargets, Unconstrained):
    """Flip two different spins. That conserves the parity of the number of down spins, so it is not ergodic.

    Example:
        >>> qs.markov.proposal_matrix(qs.proposals.PairFlip(), qs.Ising.zeros(2))[0].tolist()
        [0.0, 0.0, 0.0, 1.0]
    """

    flips_few = True

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        others = max(1, ising.n - 1)
        first, ahead = jnp.divmod(random_index(key, spins.shape[:1], ising.n * others), others)
        return flipped(spins, first, (first + 1 + ahead) % ising.n), memory

    def targets(self, spins: jax.Array) -> jax.Array:
        return product(spins[None], pair_masks(len(spins)))


class Uniform(Proposal):
    """The paper's proposal B: any configuration of the space, the present one included.

    Example:
        >>> qs.markov.proposal_matrix(qs.proposals.Uniform(), qs.Ising.zeros(2))[0].tolist()
        [0.25, 0.25, 0.25, 0.25]
    """

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        return self.space(ising.n).random(key, len(spins)).astype(spins.dtype), memory

    def matrix(self, ising: Ising) -> jax.Array:
        size = self.space(ising.n).size
        return jnp.full((size, size), 1 / size, float)


class Exchange(Proposal):
    """Exchange a random down spin with a random up spin of the same group.

    With no sector all sites form one group, and each chain keeps the magnetisation that it starts with.

    Example:
        >>> qs.markov.proposal_matrix(qs.proposals.Exchange(), qs.Ising.zeros(2))[1].tolist()
        [0.0, 0.0, 1.0, 0.0]
    """

    flips_few = True

    def _labels(self, n: int) -> np.ndarray:
        space = self.space(n)
        return space.labels if isinstance(space, Sector) else np.zeros(n, int)

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        def pick(lots: jax.Array, among: jax.Array) -> jax.Array:
            counts = _running_counts(among)
            rank = lots % jnp.maximum(counts[:, -1], 1).astype(jnp.uint32)
            return jnp.sum(counts <= rank.astype(jnp.float32)[:, None], axis=1, dtype=jnp.int32)

        lots = random_array(jax.random.bits, key, (2, len(spins)), jnp.uint32)
        labels = jnp.asarray(self._labels(ising.n))
        down = pick(lots[0], spins < 0)
        up = pick(lots[1], (spins > 0) & (labels[None] == labels.at[down].get(mode="clip")[:, None]))
        possible = (down < ising.n) & (up < ising.n)
        return jnp.where(possible[:, None], flipped(spins, down, up), spins), memory

    def matrix(self, ising: Ising) -> jax.Array:
        space, labels = self.space(ising.n), self._labels(ising.n)
        states, same = space.states(), (labels[:, None] == labels).astype(float)
        down, up = (states < 0).astype(float), (states > 0).astype(float)
        chances = down[:, :, None] * up[:, None] * same[None]
        chances /= jnp.maximum(down.sum(1, keepdims=True) * (up @ same), 1)[:, :, None]
        signs = flip_masks(np.arange(ising.n)[:, None], ising.n)
        targets = space.index(states[:, None, None] * signs[None, :, None] * signs[None, None])
        moves = jnp.zeros((space.size,) * 2).at[jnp.arange(space.size)[:, None, None], targets].add(chances)
        return moves + jnp.diag(1 - moves.sum(1))


def _running_counts(marks: jax.Array) -> jax.Array:
    """The cumulative sum along each row. A short row is summed sooner by a matrix product."""
    n, marks = marks.shape[1], marks.astype(jnp.float32)
    return marks @ jnp.triu(jnp.ones((n, n), jnp.float32)) if n <= 256 else jnp.cumsum(marks, 1)


class Swap(FewTargets):
    """Swap the contents of two random sites, which may be the same one.

    Args:
        copies: the spins form this many equal groups, and the swap is made in all at once. With one copy it is the
            paper's pair exchange. With one for each spin direction, it exchanges whatever two orbitals hold. That
            connects states which a ban on double occupancy would otherwise keep apart.

    Example:
        >>> qs.markov.proposal_matrix(qs.proposals.Swap(), qs.Ising.zeros(2))[1].tolist()
        [0.0, 0.5, 0.5, 0.0]
    """

    copies: int = static(default=1)

    flips_few = True

    def __post_init__(self) -> None:
        check_count("copies", self.copies)

    def _swapped(self, spins: jax.Array, pair: jax.Array) -> jax.Array:
        n = len(spins)
        if n % self.copies or (self.sector and any(size % (n // self.copies) for size in self.sector.sites)):
            raise InputError(f"{self.copies} equal groups do not fit {self.sector or f'{n} spins'}.")
        groups = spins.reshape(self.copies, -1)
        i, j = jnp.divmod(pair, groups.shape[1])
        return groups.at[:, i].set(groups[:, j]).at[:, j].set(groups[:, i]).ravel()

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        pairs = random_index(key, spins.shape[:1], (ising.n // self.copies) ** 2)
        return jax.vmap(self._swapped)(spins, pairs), memory

    def targets(self, spins: jax.Array) -> jax.Array:
        return jax.vmap(self._swapped, (None, 0))(spins, jnp.arange((len(spins) // self.copies) ** 2))


class Jump(FewTargets):
    """Multiply the configuration by a random mask; stay if that leaves the sector.

    Args:
        masks: ±1, of shape (count, n). A row of −1 is the global flip. The product of two configurations carries one's
            mode to the other's.

    Example:
        >>> qs.markov.proposal_matrix(qs.proposals.Jump([[-1, -1], [1, -1]]), qs.Ising.zeros(2))[0].tolist()
        [0.0, 0.5, 0.0, 0.5]
    """

    masks: Any

    def __post_init__(self) -> None:
        self._set(masks=spin_array("masks", self.masks).astype(jnp.int8))

    def _jumped(self, spins: jax.Array, masks: jax.Array) -> jax.Array:
        target = spins * masks.astype(spins.dtype)
        return jnp.where(self.space(spins.shape[-1]).contains(target)[..., None], target, spins)

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        masks = spin_array("masks", self.masks, ising.n)
        return self._jumped(spins, masks[random_index(key, spins.shape[:1], len(masks))]), memory

    def targets(self, spins: jax.Array) -> jax.Array:
        return self._jumped(spins[None], spin_array("masks", self.masks, len(spins)))
