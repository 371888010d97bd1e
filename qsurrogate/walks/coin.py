"""The coin-and-move walk of Lemieux et al. (arXiv:1910.01659) for the Metropolis chain of an Ising model."""

import math

import jax
import jax.numpy as jnp

from qsurrogate._arrays import gather
from qsurrogate._checks import check_shape
from qsurrogate._promotion import common_type, product, promoted
from qsurrogate._pytree import Pytree
from qsurrogate.ising import Ising
from qsurrogate.markov.metropolis import acceptance, check_arguments
from qsurrogate.markov.spectra import safe_sqrt
from qsurrogate.proposals import Jump, Local
from qsurrogate.proposals.classical import FewTargets
from qsurrogate.spins import Sector, pair_masks, space_of

MAX_AMPLITUDES = 2**25

Pair = tuple[jax.Array, jax.Array]


def single_moves(n: int, sector: Sector | None) -> FewTargets:
    """Flips or, in a sector, exchanges. Each undoes itself. The walk's state must fit in memory."""
    limit = MAX_AMPLITUDES // (n if sector is None else max(1, math.comb(n, 2)))
    space_of(sector, n).check_size(limit, "simulate a walk on", "Use `qs.sample`.")
    return Local() if sector is None else Jump(pair_masks(n), sector=sector)


class CoinWalk(Pytree):
    """U = R V†B†FBV. Build it with `CoinWalk.of`.

    V spreads the move register over all moves, B turns the coin to 1 with the move's chance of acceptance, F
    makes the move if the coin is 1, and R reflects about the start of both registers. For each eigenvalue λ of
    the chain, U has the eigenvalues exp(±i arccos λ). A state has shape (coin, configuration, move), with V applied.
    """

    targets: jax.Array  # (size, moves)
    rises: jax.Array  # (size, moves): the change of E

    @classmethod
    def of(cls, ising: Ising, *, sector: Sector | None = None) -> CoinWalk:
        """The walk of `qs.proposals.Local` or, in a sector, of exchanges between any two sites.

        Args:
            ising: the model.
            sector: the one to stay in, if any.

        Returns:
            The walk, whose states have shape (2, size, moves).

        Example:
            >>> walk = qs.walks.CoinWalk.of(ising := qs.Ising.random(jax.random.key(0), 4))
            >>> state = walk.lift(jnp.sqrt(ising.probabilities()))
            >>> state.shape, np.allclose(walk.step(state), state, atol=1e-6)
            ((2, 16, 4), True)
        """
        check_arguments(Local(), ising)
        return _walk(single_moves(ising.n, sector), ising)

    def scaled(self, factor: jax.Array) -> CoinWalk:
        """The walk at inverse temperature `factor`."""
        return self.replace(rises=product(factor, self.rises).astype(self.rises.dtype))

    def lift(self, amplitudes: jax.Array) -> jax.Array:
        """The state with these amplitudes and both other registers at their start. That of √φ is stationary."""
        check_shape("amplitudes", amplitudes, self.targets.shape[:1])
        spread = jnp.broadcast_to(amplitudes[:, None] / math.sqrt(self.targets.shape[1]), self.targets.shape)
        return jnp.stack([spread, jnp.zeros_like(spread)])

    def step(self, state: jax.Array, count: int | jax.Array = 1) -> jax.Array:
        """U applied `count` times."""
        check_shape("state", state, (2, *self.targets.shape))
        return _run(self, state, count)[0]

    def average(self, state: jax.Array, count: int | jax.Array) -> jax.Array:
        """(1 + U + … + U^(count−1)) · state / count: what phase estimation leaves when it reads zero."""
        return jnp.divide(*promoted(_run(self, state, count)[1], count))

    def probabilities(self, state: jax.Array) -> jax.Array:
        """The distribution of the configuration."""
        return jnp.sum(jnp.abs(state) ** 2, axis=(0, 2))


@jax.jit
def _walk(moves: FewTargets, ising: Ising) -> CoinWalk:
    targets, energies = moves.table(ising.n), ising.energies(moves.space(ising.n))
    return CoinWalk(targets, energies[targets] - energies[:, None])


@jax.jit
def _run(walk: CoinWalk, state: jax.Array, count: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The last state, and the sum of those before it.

    Between steps the coin stays turned by B, so that a step is a move and one reflection. Configurations lie along
    the last axis, which a CPU can vectorise.
    """
    state, sin = promoted(state.astype(common_type(state, walk.rises)).mT, acceptance(walk.rises.T / 2))
    cos = safe_sqrt(1 - sin.real**2).astype(sin.dtype)
    places = walk.targets.T + len(walk.targets) * jnp.arange(len(sin), dtype=walk.targets.dtype)[:, None]

    def once(_: jax.Array, carry: tuple[Pair, Pair]) -> tuple[Pair, Pair]:
        (stay, go), totals = carry
        moved = gather(go.ravel(), places)
        twice = 2 * jnp.mean(cos * stay + sin * moved, 0, keepdims=True)
        return (twice * cos - stay, twice * sin - moved), (totals[0] + stay, totals[1] + go)

    start = cos * state[0] - sin * state[1], sin * state[0] + cos * state[1]
    ends = jax.lax.fori_loop(0, count, once, (start, (jnp.zeros_like(sin),) * 2))
    last, total = (jnp.stack([cos * stay + sin * go, cos * go - sin * stay]).mT for stay, go in ends)
    return last, total
