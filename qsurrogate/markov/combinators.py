"""Proposals made of other proposals."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp

from qsurrogate._arrays import matmul
from qsurrogate._checks import check_count, concrete
from qsurrogate._promotion import promoted
from qsurrogate._pytree import static
from qsurrogate._random import accept, categorical, random_index
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.markov.metropolis import ChainState, step, step_matrix
from qsurrogate.proposals import Proposal
from qsurrogate.proposals.base import Reversible
from qsurrogate.spins import Sector


def when(condition: jax.Array, update: Callable[[Any], Any], state: Any) -> Any:
    """`update(state)` if `condition` holds. Unlike `lax.cond`, a loop of no or one turn copies no large array."""
    return jax.lax.fori_loop(0, jnp.int32(condition), lambda _, state: update(state), state)


def _common_sector(parts: Sequence[Proposal], given: Sector | None) -> Sector | None:
    if not parts or not all(isinstance(part, Proposal) for part in parts):
        raise InputError(f"Expected one or more proposals, but got {parts!r}.")
    if len(sectors := {part.sector for part in parts}) > 1:
        raise InputError(f"Proposals that are combined must share one sector, but these have {sectors}.")
    if given not in (None, parts[0].sector):
        raise InputError(f"Give `sector={given}` to each proposal that is combined. They have {parts[0].sector}.")
    return parts[0].sector


def _advance(key: jax.Array, proposal: Proposal, ising: Ising, state: ChainState) -> ChainState:
    return step(key, proposal, ising, state)[0]


class _Combined(Proposal):
    def replace(self, **changes: Any) -> Self:
        """The sector follows the new parts."""
        return super().replace(**{"sector": None} | changes)


class _Steps(_Combined, Reversible):
    """Whole Metropolis steps of `parts`."""

    parts: Sequence[Proposal]

    def __post_init__(self) -> None:
        self._set(sector=_common_sector(self.parts, self.sector), parts=tuple(self.parts))

    def check(self, n: int) -> None:
        for part in self.parts:
            part.check(n)

    def prepare(self, ising: Ising, n_chains: int, n_steps: int) -> tuple[Any, ...]:
        return tuple(part.prepare(ising, n_chains, n_steps) for part in self.parts)

    def _step(
        self, chosen: jax.Array, key: jax.Array, ising: Ising, spins: jax.Array, memories: Any
    ) -> tuple[jax.Array, Any]:
        updated = []
        for number, (part, memory) in enumerate(zip(self.parts, memories, strict=True)):
            advance = functools.partial(_advance, key, part, ising)
            spins, memory = when(chosen == number, advance, ChainState(spins, memory))
            updated.append(memory)
        return spins, tuple(updated)


class Palindrome(_Steps):
    """A step of each of several proposals and back again, which keeps detailed balance.

    Args:
        parts: proposals with one sector. (a, b, c) runs a, b, c, b, a.

    Example:
        >>> there_and_back = qs.markov.Palindrome([qs.proposals.Local(), qs.proposals.PairFlip()])
        >>> qs.markov.transition_matrix(there_and_back, qs.Ising.zeros(2))[0].tolist()
        [0.5, 0.0, 0.0, 0.5]
    """

    def _order(self) -> list[int]:
        return [*range(len(self.parts)), *range(len(self.parts) - 2, -1, -1)]

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        def advance(state: tuple[jax.Array, Any], turn: tuple[jax.Array, jax.Array]) -> tuple[Any, None]:
            return self._step(*turn, ising, *state), None

        order = jnp.array(self._order())
        return jax.lax.scan(advance, (spins, memory), (order, jax.random.split(key, len(order))))[0]

    def matrix(self, ising: Ising) -> jax.Array:
        matrices = [step_matrix(part, ising) for part in self.parts]
        return functools.reduce(lambda *pair: matmul(*promoted(*pair)), [matrices[part] for part in self._order()])


class Mixture(_Steps):
    """A step of one of several proposals, each as likely as any other. All chains make the same choice.

    Args:
        parts: proposals with one sector.

    Example:
        >>> either = qs.markov.Mixture([qs.proposals.Local(), qs.proposals.PairFlip()])
        >>> qs.markov.transition_matrix(either, qs.Ising.zeros(2))[0].tolist()
        [0.0, 0.25, 0.25, 0.5]
    """

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        choice_key, step_key = jax.random.split(key)
        return self._step(random_index(choice_key, (), len(self.parts)), step_key, ising, spins, memory)

    def matrix(self, ising: Ising) -> jax.Array:
        return jnp.stack(promoted(*(step_matrix(part, ising) for part in self.parts))).mean(0)


class _Wrapper(_Combined):
    proposal: Proposal

    def __post_init__(self) -> None:
        self._set(sector=_common_sector([self.proposal], self.sector))

    def check(self, n: int) -> None:
        self.proposal.check(n)

    def prepare(self, ising: Ising, n_chains: int, n_steps: int) -> Any:
        return self.proposal.prepare(ising, n_chains, n_steps)


class MultipleTry(_Wrapper, Reversible):
    """Multiple-try Metropolis: draws several proposals, and chooses among them by their weight in φ.

    Args:
        proposal: it is called 2 · tries − 1 times in a step.
        tries: the candidates in a step.
        draws: the steps out of each state from which `matrix` is estimated.

    Example:
        >>> qs.markov.MultipleTry(qs.proposals.Exchange(sector=qs.Sector(4, 2)), tries=8).sector.size
        6
    """

    tries: int = static(default=4)
    draws: int = static(default=4096)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("tries", self.tries)
        check_count("draws", self.draws)

    def prepare(self, ising: Ising, n_chains: int, n_steps: int) -> Any:
        return self.proposal.prepare(ising, n_chains, n_steps * (2 * self.tries - 1))

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        def pool(key: jax.Array, start: jax.Array, memory: Any, count: int) -> tuple[Any, Any]:
            def once(memory: Any, key: jax.Array) -> tuple[Any, Any]:
                ends, memory = self.proposal.move(key, ising, start, memory)
                return memory, (ends, -self.proposal.tested_energy(ising, ends))

            return jax.lax.scan(once, memory, jax.random.split(key, count))

        out_key, choice_key, back_key, test_key = jax.random.split(key, 4)
        memory, (candidates, logs) = pool(out_key, spins, memory, self.tries)
        chosen = candidates[categorical(choice_key, jax.nn.softmax(logs.T)), jnp.arange(len(spins))]
        memory, (_, back) = pool(back_key, chosen, memory, self.tries - 1)
        back = jnp.vstack([back, -self.proposal.tested_energy(ising, spins)])
        accepted = accept(test_key, jax.nn.logsumexp(logs, 0) - jax.nn.logsumexp(back, 0))
        return jnp.where(accepted[:, None], chosen, spins), memory

    def matrix(self, ising: Ising) -> jax.Array:
        return self.counted_matrix(ising, self.draws)


class Repeat(_Wrapper, Reversible):
    """Several Metropolis steps as one move.

    Args:
        proposal: of each step.
        count: how many. It may be traced.

    Example:
        >>> qs.markov.transition_matrix(qs.markov.Repeat(qs.proposals.Local(), 2), qs.Ising.zeros(2))[0].tolist()
        [0.5, 0.0, 0.0, 0.5]
    """

    count: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if (count := concrete(self.count)) is not None:
            check_count("count", count.tolist())

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        def once(number: jax.Array, state: ChainState) -> ChainState:
            return _advance(jax.random.fold_in(key, number), self.proposal, ising, state)

        return jax.lax.fori_loop(0, self.count, once, ChainState(spins, memory))

    def matrix(self, ising: Ising) -> jax.Array:
        once = step_matrix(self.proposal, ising)
        return jax.lax.fori_loop(1, self.count, lambda _, matrix: matmul(matrix, once), once)


class Restricted(_Wrapper):
    """A proposal under a constraint: a chain stays put unless both its state and the proposed one are allowed.

    Args:
        proposal: any of `qs.proposals`.
        allowed: maps spins of shape (chains, n) to booleans. It must be hashable.

    Example:
        >>> first_up = qs.markov.Restricted(qs.proposals.Local(), lambda spins: spins[:, 0] == 1)
        >>> qs.markov.proposal_matrix(first_up, qs.Ising.zeros(2))[0].tolist()
        [0.5, 0.5, 0.0, 0.0]
    """

    allowed: Callable[[jax.Array], jax.Array] = static()

    def tested_energy(self, ising: Ising, spins: jax.Array) -> jax.Array:
        return self.proposal.tested_energy(ising, spins)

    def observe(self, memory: Any, before: jax.Array, after: jax.Array) -> None:
        self.proposal.observe(memory, before, after)

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        proposed, memory = self.proposal.move(key, ising, spins, memory)
        return jnp.where((self.allowed(spins) & self.allowed(proposed))[:, None], proposed, spins), memory

    def matrix(self, ising: Ising) -> jax.Array:
        inside = self.allowed(self.space(ising.n).states())
        moves = jnp.where(inside[:, None] & inside[None], self.proposal.matrix(ising), 0)
        return moves + jnp.diag(1 - moves.sum(1))
