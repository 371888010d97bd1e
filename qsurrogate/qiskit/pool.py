"""Spare shots, kept for each start state and used once."""

import collections
import math
from collections.abc import Callable

import numpy as np

# Maps a seed and starts of shape (rows, n) to outcomes of shape (rows, shots, n).
Fire = Callable[[int, np.ndarray], np.ndarray]


class Pool:
    """The shots of one circuit. Each is an independent draw, so the order in which chains take them is free."""

    def __init__(self, shots: int, most: int) -> None:
        self.shots, self.most = shots, most  # in each row of a job, and in a whole job
        self.stock: dict[bytes, list[np.ndarray]] = collections.defaultdict(list)
        self.used: collections.Counter[bytes] = collections.Counter()

    def take(self, spins: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An outcome for each `wanted` row of `spins` that has one left, and which rows those are."""
        outcomes, served = spins.copy(), np.zeros(len(spins), bool)
        for chain in np.flatnonzero(wanted):
            if stock := self.stock[state := spins[chain].tobytes()]:
                outcomes[chain], served[chain] = stock.pop(), True
                self.used[state] += 1
        return outcomes, served

    def refill(self, fire: Fire, seed: int, waiting: np.ndarray, steps_left: int) -> None:
        """One job. It serves the `waiting` configurations, and doubles the stock of states that have been popular.

        Args:
            steps_left: the steps that all chains together have yet to take.
        """
        queue = collections.Counter(row.tobytes() for row in waiting)
        scale = min(2, 1.5 * steps_left / max(1, self.used.total()))
        rows = []
        for state in [*queue, *(state for state in self.used if state not in queue)]:
            stock, demand = len(self.stock[state]), scale * self.used[state]
            if state in queue or (self.used[state] >= self.shots and stock < demand / 2):
                count = min(max(demand - stock, self.shots * queue[state] / 2, queue[state]), steps_left)
                rows += [state] * math.ceil(count / self.shots)
        rows = rows[: self.most // self.shots]
        outcomes = fire(seed, np.frombuffer(b"".join(rows), np.int8).reshape(len(rows), -1))
        for state, shots in zip(rows, outcomes, strict=True):
            self.stock[state].extend(shots)
        # Shots of one row share a twirl, so they are spread among the others.
        shuffler = np.random.default_rng(seed)
        for state in dict.fromkeys(rows):
            shuffler.shuffle(self.stock[state])
