"""Proposals by exact evolution: the paper's D to G."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._arrays import matmul
from qsurrogate._checks import check_count, check_range, check_shape
from qsurrogate._promotion import product
from qsurrogate._pytree import static
from qsurrogate._random import categorical, random_index
from qsurrogate.circuits.circuit import HOP, exchange_gates
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.proposals.base import Proposal
from qsurrogate.proposals.classical import Jump, Local
from qsurrogate.proposals.trotter import strength
from qsurrogate.spins import Sector, flip_masks

MAX_QUENCH_STATES = 2**12


def mixer_matrix(n: int, sector: Sector | None) -> jax.Array:
    """ΣX, or in a sector Σ (XX + YY) over the bonds of `qs.circuits.exchange_gates`."""
    if sector is None:
        return n * Local().matrix(Ising.zeros(n))
    sites = {where.start + i for where, group in sector.groups() for i, _ in exchange_gates(group.n)}
    masks = flip_masks([(site, site + 1) for site in sorted(sites)] or [(n, n)], n)
    hops = HOP * len(masks) * Jump(masks, sector=sector).matrix(Ising.zeros(n))
    return jnp.fill_diagonal(hops, 0, inplace=False)


@jax.custom_jvp
def _mean_probabilities(hamiltonian: jax.Array, times: jax.Array) -> jax.Array:
    """|exp(−itH)|², entry by entry, averaged over `times`."""
    levels, vectors = jnp.linalg.eigh(hamiltonian, symmetrize_input=False)

    def band(start: int) -> jax.Array:
        def add(total: jax.Array, wave: jax.Array) -> tuple[jax.Array, None]:
            return total + matmul(rows * wave[None], columns) ** 2, None

        rows, columns = vectors[start : start + height], vectors[start:].T
        total = jax.lax.scan(add, jnp.zeros((len(rows), size - start), vectors.dtype), waves)[0]
        return jnp.pad(total, ((0, 0), (start, 0)))

    # The result is symmetric, so each band of rows starts at the diagonal.
    size, waves = len(levels), jnp.vstack([wave(times[:, None] * levels[None]) for wave in (jnp.cos, jnp.sin)])
    height = max(256, size // 4)
    upper = jnp.vstack([band(start) for start in range(0, size, height)]) / len(times)
    return jnp.triu(upper) + jnp.triu(upper, 1).T


@_mean_probabilities.defjvp
def _mean_probabilities_jvp(primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]) -> tuple[Any, Any]:
    # Divided differences stay finite where levels coincide, and the derivatives of eigenvectors do not.
    (hamiltonian, times), (change, delays) = primals, tangents
    levels, vectors = jnp.linalg.eigh(hamiltonian)
    change = matmul(matmul(vectors.T, change), vectors)

    def one(time: jax.Array, delay: jax.Array) -> jax.Array:
        half = time * levels / 2
        moved = (time * change + delay * jnp.diag(levels)) * jnp.sinc((half[:, None] - half[None]) / jnp.pi)
        middle = half[:, None] + half[None]
        cos, sin = (matmul(vectors * wave(2 * half[None]), vectors.T) for wave in (jnp.cos, jnp.sin))
        d_cos, d_sin = (matmul(matmul(vectors, w * moved), vectors.T) for w in (-jnp.sin(middle), jnp.cos(middle)))
        return 2 * (cos * d_cos + sin * d_sin)

    return _mean_probabilities(hamiltonian, times), jax.vmap(one)(times, delays).mean(0)


class _Evolution(Proposal):
    """Start in |v⟩, evolve under (1 − γ) · mixer + γ α E, and measure. H is diagonalised once for each γ."""

    normalize: bool = static(default=True, kw_only=True)

    def _nodes(self, size: int) -> tuple[jax.Array, jax.Array]:
        """The values of γ, and for each a row of times that stands for all of them."""
        raise NotImplementedError

    def _times(self, key: jax.Array, count: int) -> jax.Array:
        raise NotImplementedError

    takes_sector = True

    def check(self, n: int) -> None:
        self.space(n).check_size(MAX_QUENCH_STATES, "evolve exactly", "Use `qs.proposals.Trotter`.")

    def _hamiltonian(self, ising: Ising, gamma: jax.Array) -> jax.Array:
        problem = product(gamma, strength(ising, self.normalize), ising.energies(self.space(ising.n)))
        return ((1 - gamma) * mixer_matrix(ising.n, self.sector) + jnp.diag(problem)).astype(ising.dtype)

    def prepare(self, ising: Ising, n_chains: int, n_steps: int) -> Any:
        fixed, model = jax.lax.stop_gradient((self, ising.astype(jnp.float32)))
        return jax.lax.map(lambda gamma: tuple(jnp.linalg.eigh(fixed._hamiltonian(model, gamma))), fixed._nodes(1)[0])

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        (levels, vectors), space = memory, self.space(ising.n)
        gamma_key, time_key, shot_key = jax.random.split(key, 3)
        starts, choices = space.index(spins), random_index(gamma_key, spins.shape[:1], len(levels))
        angles = self._times(time_key, len(spins)).astype(levels.dtype)[:, None] * levels[choices]
        waves = jnp.stack([jnp.cos(angles), jnp.sin(angles)]) * vectors[choices, starts][None]

        def evolve(basis: jax.Array, waves: jax.Array) -> jax.Array:
            return jnp.sum(matmul(waves, basis.T) ** 2, axis=0)

        if len(levels) == 1:
            rows = evolve(vectors[0], waves)
        else:
            rows = jax.lax.map(lambda chain: evolve(vectors[chain[0]], chain[1]), (choices, waves.swapaxes(0, 1)))
        return space.spins(categorical(shot_key, rows)).astype(spins.dtype), memory

    def matrix(self, ising: Ising) -> jax.Array:
        def add(total: jax.Array, node: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            return total + _mean_probabilities(self._hamiltonian(ising, node[0]), node[1].astype(ising.dtype)), None

        size = self.space(ising.n).size
        nodes = self._nodes(size)
        return jax.lax.scan(add, jnp.zeros((size, size), ising.dtype), nodes)[0] / len(nodes[0])


class Quench(_Evolution):
    """Exact evolution under (1 − γ) · mixer + γ α E, then a measurement: the limit of `Trotter` as dt → 0.

    Args:
        time: of the evolution. It may be traced.
        gamma: γ. It may be traced.
        normalize: as for `Trotter`.

    Example:
        >>> half_turn = qs.proposals.Quench(time=jnp.pi / 2, gamma=0.0)
        >>> qs.markov.proposal_matrix(half_turn, qs.Ising.zeros(2))[0].round(2).tolist()
        [0.0, 0.0, 0.0, 1.0]
    """

    time: Any = 11.0
    gamma: Any = 0.575

    def __post_init__(self) -> None:
        check_range("time", self.time, above=0)
        check_range("gamma", self.gamma, least=0, most=1)
        self._make_real("time", "gamma")

    def _nodes(self, size: int) -> tuple[jax.Array, jax.Array]:
        return jnp.full(1, self.gamma, float), jnp.full((1, 1), self.time, float)

    def _times(self, key: jax.Array, count: int) -> jax.Array:
        return jnp.full(count, self.time, float)


class RandomQuench(_Evolution):
    """The paper's proposal D, from Layden et al.: exact evolution with a fresh γ and time for every move.

    Args:
        gammas: the range of γ.
        times: the range of the time, which is drawn uniformly.
        n_gammas: γ is drawn from the midpoints of this many equal parts of its range, 32 at most.
        n_times: the times at each γ over which `matrix` averages. By default 128 up to 128 states, and fewer
            beyond. An entry's relative error is about 1/√(n_gammas · n_times) at worst, and falls faster from 32 on.
        normalize: as for `Trotter`.

    Example:
        >>> qs.proposals.RandomQuench(times=(1.0, 5.0), n_gammas=8).gammas
        (0.4, 0.75)
    """

    gammas: Any = (0.4, 0.75)
    times: Any = (2.0, 20.0)
    n_gammas: int = static(default=20)
    n_times: int | None = static(default=None)

    def __post_init__(self) -> None:
        for name in ("gammas", "times"):
            check_shape(name, jnp.asarray(getattr(self, name)), (2,))
        for gamma, time in zip(self.gammas, self.times, strict=True):
            check_range("gammas", gamma, least=0, most=1)
            check_range("times", time, least=0)
        if check_count("n_gammas", self.n_gammas) > 32:
            raise InputError(f"`n_gammas` may be 32 at most, but is {self.n_gammas}.")
        self._make_real("gammas", "times")
        check_count("n_times", 1 if self.n_times is None else self.n_times)

    def _nodes(self, size: int) -> tuple[jax.Array, jax.Array]:
        count, rows = self.n_times or int(np.clip(2**21 // size**2, 2, 128)), np.arange(self.n_gammas)
        # Each γ has its times shifted by another fraction, so that together they cover the range finely.
        shares = (np.arange(count) + ((rows[:, None] + 1) * (5**0.5 - 1) / 2) % 1) / count
        return _between(self.gammas, (rows + 0.5) / self.n_gammas), _between(self.times, shares)

    def _times(self, key: jax.Array, count: int) -> jax.Array:
        return _between(self.times, jax.random.uniform(key, (count,)))


def _between(ends: Any, shares: Any) -> jax.Array:
    return jnp.asarray(ends[0], float) + product(ends[1] - ends[0], shares)
