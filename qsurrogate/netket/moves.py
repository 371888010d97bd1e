"""The moves that suit a Hilbert space: runs on the surrogate, and plain moves on ρ."""

from typing import Any

import jax
import jax.numpy as jnp

from qsurrogate._checks import checked_edges
from qsurrogate._pytree import Pytree, static
from qsurrogate._random import random_index
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.markov import Palindrome, Repeat, Restricted
from qsurrogate.netket.encoding import Encoding
from qsurrogate.proposals import Exchange, Jump, Local, Proposal, Swap, Sweep
from qsurrogate.spins import flip_masks


def bonds(graph: Any) -> list[tuple[int, ...]]:
    return checked_edges((edge for edge in graph.edges() if edge[0] != edge[1]), graph.n_nodes)


class Untested(Proposal):
    """One to four moves, each from a random one of the symmetric `parts`, with no test in between.

    The path may leave a constraint and come back, which connects states that single moves do not.
    """

    parts: tuple[Proposal, ...]

    def move(self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Any) -> tuple[jax.Array, Any]:
        def once(number: jax.Array, spins: jax.Array) -> jax.Array:
            choice_key, move_key = jax.random.split(jax.random.fold_in(path_key, number))
            options = jnp.stack([part.move(move_key, ising, spins, None)[0] for part in self.parts])
            return options[random_index(choice_key, spins.shape[:1], len(options)), jnp.arange(len(spins))]

        count_key, path_key = jax.random.split(key)
        count = jnp.maximum(random_index(count_key, (), 6) - 1, 1)
        return jax.lax.fori_loop(0, count, once, spins), memory


class Moves(Pytree):
    """Builds each kind of move. Nothing here ever proposes a state outside the Hilbert space."""

    encoding: Encoding = static()
    sweep: Sweep
    hops: Proposal | None  # exchanges between neighbours in the lattice

    @classmethod
    def of(cls, encoding: Encoding, graph: Any) -> "Moves":
        n, edges = encoding.hilbert.size, None
        if graph is not None:
            if graph.n_nodes not in (n, n // encoding.copies):
                raise InputError(f"`graph` has {graph.n_nodes} nodes, but the Hilbert space has {n} sites.")
            edges = [(i + shift, j + shift) for shift in range(0, n, graph.n_nodes) for i, j in bonds(graph)]
        hops = None
        if edges and encoding.sector:
            hops = Jump(flip_masks(edges, n), sector=encoding.sector)
        return cls(encoding, Sweep.over(n, sector=encoding.sector, edges=edges), hops)

    def inside(self, proposal: Proposal) -> Proposal:
        return proposal if self.encoding.exact else Restricted(proposal, self.encoding)

    def plain(self) -> Proposal:
        """A small symmetric move."""
        sector = self.encoding.sector
        single = Local() if sector is None else Exchange(sector=sector)
        if self.encoding.exact:
            return single
        return self.inside(Untested((single, Swap(self.encoding.copies, sector=sector)), sector=sector))

    def small(self, key: jax.Array, ising: Ising, spins: jax.Array, masks: jax.Array) -> jax.Array:
        """A symmetric move for a test on ρ: rarely a jump, and in a lattice mostly a hop."""
        kind_key, move_key = jax.random.split(key)
        parts = [self.jump(masks), self.plain(), *([self.inside(self.hops)] if self.hops else [])]
        lot = random_index(kind_key, (), 32)
        choices = [lambda part=part: part.move(move_key, ising, spins, None)[0] for part in parts]
        return jax.lax.switch(jnp.minimum(lot, 1) + (lot >= 8), choices)

    def jump(self, masks: jax.Array) -> Proposal:
        return self.inside(Jump(masks, sector=self.encoding.sector))

    def run(self, ising: Ising, length: Any, masks: jax.Array, middle: Proposal | None = None) -> Proposal:
        """A run on φ: `length` blocks of classical moves between two jumps, with `middle` halfway."""
        blocks = jnp.ceil(length / (2 if middle else 1)).astype(jnp.int32)
        if not self.encoding.exact:
            # Nearly every whole block would break the constraint somewhere, so moves are tested one by one.
            classical: Proposal = Repeat(self.plain(), blocks * self.sweep.schedule[0].size)
        elif ising.terms:
            classical = Repeat(self.sweep.replace(length=1), blocks)
        else:
            classical = self.sweep.replace(length=blocks)
        return Palindrome([self.jump(masks), classical, *([self.inside(middle)] if middle else [])])
