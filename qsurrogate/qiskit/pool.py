"""Spare shots, kept for each start and used once."""

import collections
import heapq
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MAX_SHOTS = 10**7  # in a job


class Lot(NamedTuple):
    """What one job is asked for."""

    seed: int
    starts: np.ndarray  # one for each row
    shots: int  # in each row


# Gives the lot that was bought, which may be another, and its outcomes in the form of starts: (rows, shots, columns).
Fire = Callable[[Lot], tuple[Lot, np.ndarray]]


class Pool:
    """The shots of one circuit. Each is an independent draw, so the order in which chains take them is free.

    Every refill comes from that circuit. If a busy start had shots of a newer one than a rare start, the proposal would
    not be symmetric.
    """

    def __init__(self, fire: Fire, shots: int, every: np.ndarray | None = None) -> None:
        """`shots` are those of a row. If `every` start is known, none is left without stock by a refill."""
        self.fire, self.shots = fire, shots
        self.every = dict.fromkeys(() if every is None else (row.tobytes() for row in every))
        self.stock: dict[bytes, list[np.ndarray]] = collections.defaultdict(list)
        self.used: collections.Counter[bytes] = collections.Counter()

    def take(self, starts: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An outcome for each `wanted` start that has one left, and which those are."""
        outcomes, served = starts.copy(), np.zeros(len(starts), bool)
        for chain in np.flatnonzero(wanted):
            if stock := self.stock[start := starts[chain].tobytes()]:
                outcomes[chain], served[chain] = stock.pop(), True
                self.used[start] += 1
        return outcomes, served

    def serve(self, rng: np.random.Generator, starts: np.ndarray, moves_left: int) -> np.ndarray:
        """An outcome for every start, with one job for all that have no shot left."""
        outcomes, served = self.take(starts, np.ones(len(starts), bool))
        while not served.all():
            self.buy(self.needed(rng, starts[~served], moves_left))
            more, newly = self.take(starts, ~served)
            outcomes[newly], served = more[newly], served | newly
        return outcomes

    def needed(self, rng: np.random.Generator, waiting: np.ndarray, moves_left: int) -> Lot:
        """What serves the `waiting` starts and doubles the stock of popular ones, if all chains have `moves_left`."""
        queue = collections.Counter(row.tobytes() for row in waiting)
        scale = min(2, 1.5 * moves_left / max(1, self.used.total()))
        rows = []
        for start in dict.fromkeys([*queue, *self.used, *self.every]):
            stock, demand, known = len(self.stock[start]), scale * self.used[start], start in self.every
            demand += known * (self.shots + 2 * math.sqrt(demand))
            if start in queue or ((known or self.used[start] >= self.shots) and stock < demand / 2):
                count = min(max(demand - stock, self.shots * queue[start] / 2, queue[start]), moves_left)
                rows += [start] * math.ceil(count / self.shots)
        return _lot(rng, rows[: MAX_SHOTS // self.shots], self.shots)

    def levelling(self, rng: np.random.Generator, count: int, shots: int) -> Lot:
        """`count` rows of `shots`, each for the start that then has the least."""
        heapq.heapify(stocks := [(len(self.stock[start]), start) for start in self.every])
        rows = [heapq.heapreplace(stocks, (stocks[0][0] + shots, stocks[0][1]))[1] for _ in range(count)]
        return _lot(rng, rows, shots)

    def buy(self, lot: Lot) -> None:
        lot, outcomes = self.fire(lot)
        rows = [row.tobytes() for row in lot.starts]
        for start, shots in zip(rows, outcomes, strict=True):
            self.stock[start].extend(shots)
        # Shots of one row share a twirl, so they are spread among the others.
        shuffler = np.random.default_rng(lot.seed)
        for start in dict.fromkeys(rows):
            shuffler.shuffle(self.stock[start])


def _lot(rng: np.random.Generator, rows: list[bytes], shots: int) -> Lot:
    return Lot(int(rng.integers(2**31)), np.frombuffer(b"".join(rows), np.int16).reshape(len(rows), -1), shots)
