"""The sites that a device's circuits act on.

A block is a few sites that move together while the rest stand still. A start is a row of int16: the number of a block,
and then its spins. Everything here but `ideal` is NumPy, since it runs inside callbacks.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate.circuits import Circuit, Simulator
from qsurrogate.ising import Ising
from qsurrogate.spins import FullSpace, Sector

MAX_STARTS = 1024  # of a block, up to which each is stocked before a chain has reached it
_ROUNDING = 1e-4  # of the largest angle. A fit in 32 bits differs by less on another CPU
_FLAT: Any = jax.tree.structure(jax.eval_shape(lambda: Ising.zeros(1)))


def windows(n: int, sector: Sector | None, size: int) -> np.ndarray:
    """Runs of `size` sites round each group that can move, overlapping by half. One holds all sites if they fit."""
    groups = [(at.start, x.n) for at, x in sector.groups() if x.size > 1] if sector else [(0, n)]
    if size >= n or not groups:
        return np.arange(n)[None]
    size = min(size, *(count for _, count in groups))
    firsts = [(at, count, x) for at, count in groups for x in range(0, count if count > size else 1, max(size // 2, 1))]
    return np.array([at + (first + np.arange(size)) % count for at, count, first in firsts])


class Blocks(NamedTuple):
    sites: np.ndarray  # (blocks, size)
    circuit: Circuit  # with a model for each block
    n: int
    sector: Sector | None  # of the whole register

    @classmethod
    def of(cls, circuit: Circuit, sites: np.ndarray, means: Any = None) -> Blocks:
        """`circuit` on each row of `sites`, in the field of the other spins' `means`."""
        model = circuit.phases
        fields, couplings = model.fields[sites], model.couplings[sites[:, :, None], sites[:, None]]
        if means is not None:
            fields = fields + (model.couplings @ means)[sites] - np.einsum("bij,bj->bi", couplings, means[sites])
        inner = _inner(circuit.sector, sites.shape[1])
        return cls(
            sites, circuit.replace(phases=_FLAT.unflatten([fields, couplings]), sector=inner), model.n, circuit.sector
        )

    def record(self) -> dict[str, Any]:
        """In the types of JSON."""
        circuit, sector = self.circuit, self.sector and [self.sector.sites, self.sector.down]
        parts = vars(circuit) | {"fields": circuit.phases.fields, "couplings": circuit.phases.couplings}
        parts |= {"sites": self.sites, "n": self.n, "sector": sector}
        return {name: np.asarray(part).tolist() for name, part in parts.items() if name != "phases"}

    @classmethod
    def recorded(cls, record: dict[str, Any]) -> Blocks:
        sites, fields, couplings, angle = (np.array(record[x]) for x in ("sites", "fields", "couplings", "mixer_angle"))
        sector = record["sector"] and Sector(*map(tuple, record["sector"]))
        phases, scales = _FLAT.unflatten([fields, couplings]), record["scales"] and np.array(record["scales"])
        circuit = Circuit(phases, angle, record["layers"], _inner(sector, sites.shape[1]), scales)
        return cls(sites, circuit, record["n"], sector)

    def resembles(self, circuit: Circuit, any_model: bool) -> bool:
        """Whether the angles are those of `circuit` but for rounding."""
        sides = self.circuit, Blocks.of(circuit, self.sites).circuit
        parts: Any = (
            [x.mixer_angle, [] if x.scales is None else x.scales, None if any_model else x.phases] for x in sides
        )
        ours, theirs = (np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(part)]) for part in parts)
        return ours.shape == theirs.shape and abs(ours - theirs).max() <= _ROUNDING * abs(ours).max()

    def starts(self, spins: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """For each chain, the start of the block with its number."""
        return np.column_stack([numbers, np.take_along_axis(spins, self.sites[numbers], 1)]).astype(np.int16)

    def applied(self, spins: np.ndarray, ends: np.ndarray) -> np.ndarray:
        np.put_along_axis(spins := spins.copy(), self.sites[ends[:, 0]], ends[:, 1:], 1)
        return spins

    def fillings(self, spins: np.ndarray) -> np.ndarray:
        """What the circuit conserves in a block's spins (..., size): the down spins in each group, if any."""
        groups = self.circuit.sector.groups() if self.circuit.sector else ()
        return np.stack([(spins[..., at] < 0).sum(-1) for at, _ in groups] or [0 * spins[..., 0]], -1)

    def can_move(self, starts: np.ndarray) -> np.ndarray:
        if not (sector := self.circuit.sector):
            return np.ones(len(starts), bool)
        return np.any(self.fillings(starts[:, 1:]) % np.array(sector.sites), 1)

    def _sectors(self, site: int) -> Iterator[Sector]:
        """Those that a block with this site can be in and move in."""
        size, sector = self.sites.shape[1], self.sector
        if not sector:
            yield from (Sector(size, down) for down in range(size + 1))
        elif size == self.n:
            yield from [sector] * (sector.size > 1)
        else:
            group = next(x for at, x in sector.groups() if at.start <= site < at.stop)
            least, most = max(1, size - group.n + group.down[0]), min(size - 1, group.down[0])
            yield from (Sector(size, down) for down in range(least, most + 1))

    def most_starts(self) -> int:
        """That any block of this size can move from, wherever it lies."""
        firsts = [at.start for at, _ in self.sector.groups()] if self.sector else [0]
        return max(sum(sector.size for sector in self._sectors(site)) for site in firsts)

    def listed(self) -> np.ndarray | None:
        """Every start that can move, unless there are too many."""
        if self.most_starts() > MAX_STARTS:
            return None
        rows = [
            (number, *itertools.chain(*parts))
            for number in range(len(self.sites))
            for sector in self._sectors(self.sites[number, 0])
            for parts in itertools.product(*map(_arrangements, sector.sites, sector.down, strict=True))
        ]
        return np.array(rows, np.int16).reshape(-1, 1 + self.sites.shape[1])

    def ideal(self) -> jax.Array:
        """Each block's proposal matrix with no noise, on all its configurations: (blocks, 2^size, 2^size)."""
        full = FullSpace(size := self.sites.shape[1])
        matrices = jnp.tile(jnp.eye(full.size, dtype=self.circuit.phases.dtype), (len(self.sites), 1, 1))
        for space in [Sector(size, down) for down in range(1, size)] if self.sector else [full]:
            places = full.index(space.states())
            parts = _matrices(self.circuit.replace(sector=space.sector))
            matrices = matrices.at[:, places[:, None], places[None]].set(parts)
        return matrices


@jax.jit
def _matrices(circuit: Circuit) -> jax.Array:
    def one(model: Ising) -> jax.Array:
        return Simulator.of(circuit.replace(phases=model), model.dtype).probabilities(jnp.arange(circuit.space.size))

    return jax.lax.map(one, circuit.phases)


def _inner(sector: Sector | None, size: int) -> Sector | None:
    """The gates of a block within a group are the same at every filling."""
    return sector if not sector or size == sector.n else Sector(size, size // 2)


def _arrangements(sites: int, down: int) -> list[list[int]]:
    return [
        [-1 if site in chosen else 1 for site in range(sites)] for chosen in itertools.combinations(range(sites), down)
    ]
