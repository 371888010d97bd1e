"""Cutting a group's exchange gates into stages, each of which is a matrix of small blocks.

The gates of a stage lie in a window of neighbouring sites, so they mix only states that agree outside it. Such classes
of states are packed into *tiles* of equal length, and one batched product applies the stage to all tiles.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from qsurrogate.circuits.circuit import exchange_gates
from qsurrogate.spins import Sector

_WINDOW = 6  # sites. Wider ones need fewer stages, but their tiles grow fourfold for every two sites
TILE = math.comb(_WINDOW, _WINDOW // 2)


class Stage(NamedTuple):
    gates: np.ndarray  # positions in `exchange_gates`, in order of time
    slots: np.ndarray  # (size,): each state's place among the tiles, laid end to end
    states: np.ndarray  # (tiles, TILE): the inverse, with state 0 in the empty places


@functools.lru_cache(16)
def stages(group: Sector) -> list[Stage]:
    """In order of time, for a group of fewer than 64 sites."""
    choices = itertools.combinations(range(group.n), group.down[0])
    bits = np.sort([sum(1 << site for site in chosen) for chosen in choices])
    left, found = dict(enumerate(site for site, _ in exchange_gates(group.n))), []
    while left:
        first, waiting, gates = min(left.values()), set[int](), []
        for number, site in left.items():
            if site + 1 < first + _WINDOW and not waiting & {site, site + 1}:
                gates.append(number)
            else:
                waiting |= {site, site + 1}
        left = {number: site for number, site in left.items() if number not in gates}
        window = sum(1 << (group.n - 1 - site) for site in range(first, min(first + _WINDOW, group.n)))
        found.append(Stage(np.array(gates), *_packed(bits & ~window)))
    return found


def _packed(outside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Classes of one size share their tiles."""
    _, classes, sizes = np.unique(outside, return_inverse=True, return_counts=True)
    order, slots, tiles = np.argsort(classes, kind="stable"), np.zeros(len(outside), np.int32), 0
    for size in np.unique(sizes):
        members = order[sizes[classes[order]] == size]
        tile, place = np.divmod(np.arange(len(members)), TILE // size * size)
        slots[members] = (tiles + tile) * TILE + place
        tiles += tile[-1] + 1
    states = np.zeros(tiles * TILE, np.int32)
    states[slots] = np.arange(len(slots))
    return slots, states.reshape(tiles, TILE)
