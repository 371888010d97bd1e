"""The order in which a sweep tries its moves, cut into blocks that touch no site twice."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from qsurrogate._checks import checked_edges
from qsurrogate.qudits import Qudits
from qsurrogate.spins import Sector

Move = tuple[int, ...]

_BLOCK_MOVES = 18  # at most 32, since a GPU holds their decisions in one word


def flip_schedule(n: int) -> np.ndarray:
    return _blocks([[(site,) for site in range(n)]], n)


def exchange_schedule(sector: Sector, edges: Iterable[Any] | None) -> np.ndarray:
    return _blocks(_exchanges(sector, edges), sector.n, sites=2)


def shift_schedule(qudits: Qudits, edges: Iterable[Any] | None) -> np.ndarray:
    """Exchanges within each group that has a total. The other sites move alone, in every round."""
    if qudits.free.all():
        return flip_schedule(qudits.n)
    sizes = [
        size
        for count, total in zip(qudits.sites, qudits.totals, strict=True)
        for size in ([1] * count if total is None else [count])
    ]
    singles = [(site, qudits.n) for site in np.flatnonzero(qudits.free).tolist()]
    rounds = _exchanges(Sector(tuple(sizes), (0,) * len(sizes)), edges)
    return _blocks([[*moves, *singles] for moves in rounds], qudits.n, sites=2)


def _exchanges(sector: Sector, edges: Iterable[Any] | None) -> list[list[Move]]:
    """Rounds that pair every two sites of a group once, with rounds along `edges` between them."""
    tournaments = [list(_tournament(where)) for where, _ in sector.groups()]
    distant = [
        [pair for rounds in tournaments for pair in rounds[number % len(rounds)]]
        for number in range(max(map(len, tournaments)))
    ]
    near = _matchings(checked_edges(() if edges is None else edges, sector.n), sector)
    return [moves for far in distant for moves in (*near, far)]


def _tournament(where: slice) -> Iterator[list[Move]]:
    """A round robin. Rounds come in a scattered order, or each would nearly undo the last."""
    size = where.stop - where.start
    odd = size - 1 + size % 2
    for centre in sorted(range(odd), key=lambda number: number * (5**0.5 - 1) / 2 % 1):
        pairs = [((centre + k) % odd, (centre - k) % odd) for k in range(1, (odd + 1) // 2)]
        yield [(where.start + i, where.start + j) for i, j in [*pairs, (centre, odd)] if j < size]


def _matchings(edges: list[Move], sector: Sector) -> list[list[Move]]:
    """The edges that stay within a group, coloured greedily so that each colour is a matching."""
    labels, colours = sector.labels, []
    busy: list[set[int]] = [set() for _ in range(sector.n)]
    for i, j in sorted({(min(edge), max(edge)) for edge in edges if labels[edge[0]] == labels[edge[1]]}):
        colour = next(c for c in itertools.count() if c not in busy[i] | busy[j])
        busy[i].add(colour)
        busy[j].add(colour)
        colours.append((colour, (i, j)))
    return [[edge for _, edge in same] for _, same in itertools.groupby(sorted(colours), lambda item: item[0])]


def _blocks(rounds: list[list[Move]], n: int, sites: int = 1) -> np.ndarray:
    longest = max(1, *map(len, rounds))
    width = -(-longest // -(-longest // _BLOCK_MOVES))
    pieces = [moves[start : start + width] for moves in rounds for start in range(0, len(moves), width)]
    return np.array([piece + [(n,) * sites] * (width - len(piece)) for piece in pieces or [[]]])
