"""How far a run's search for the lowest state has come. All of it is plain data, which a checkpoint holds."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from qsurrogate.vmc.judging.stopping import History
from qsurrogate.vmc.judging.verification import Verified
from qsurrogate.vmc.stepping.steps import history


class Attempt(NamedTuple):
    """One descent of a run.

    Attributes:
        kind: how it began. A "start" is from the run's own start, a "restart" from another, and a "rival" from another
            guess than the Hamiltonian's own. A "sector" is a restart with a penalty outside the sector of `target`. A
            "retry" is from the best state, which raised a doubt, with a new optimiser. A "close" is no descent, but a
            last look at the best state.
        first: its first step in the run's history.
        target: the configuration that stands for a sector.
        outcome: "best" so far, the "same" energy as that, or "higher"; empty until it is over.
        energy: the verified one, or the last that it sampled if it was given up.

    Example:
        >>> result = qs.vmc.train(jax.random.key(0), qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM()))
        >>> result.attempts[0].kind, result.attempts[0].outcome
        ('start', 'best')
    """

    kind: str
    first: int
    target: Any = None
    outcome: str = ""
    energy: Any = None


@dataclasses.dataclass(frozen=True)
class Search:
    """The attempts so far. `plateau` to `record` start afresh with each; `best` to `era` are of the best state."""

    attempts: tuple[Attempt, ...]
    sites: int
    spreads: tuple[float, float]  # of H's diagonal and of all of it, at infinite temperature
    plateau: int | None = None  # the step at which the present attempt's energy stopped falling
    end: int | None = None  # until here its steps then shrink to nothing, which takes out their noise
    trouble: str | None = None  # why it ends there, if not for a plateau
    leading: bool = True  # whether it has passed the best state, or started from it
    record: float | None = None  # its lowest `level`, whose variables are kept
    best: Verified | None = None
    holder: int = 0  # the attempt whose descent found it
    doubt: str | None = None  # about it
    era: int = 0  # the attempt that first came to its energy
    over: bool = False
    growth: tuple[tuple[int, int], ...] = ((0, 1),)  # each change of the batches in a step: when, and to how many

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Search:
        attempts, best = tuple(Attempt(*attempt) for attempt in fields["attempts"]), fields.get("best")
        search = cls(**fields)
        return search.changed(
            attempts=attempts, best=best and Verified.of(best), growth=tuple(map(tuple, search.growth))
        )

    def changed(self, **fields: Any) -> Search:
        return dataclasses.replace(self, **fields)

    @property
    def now(self) -> Attempt:
        return self.attempts[-1]

    @property
    def batches(self) -> int:
        """In a step."""
        return self.growth[-1][1]

    def grown(self, done: int, batches: int) -> Search:
        return self if batches == self.batches else self.changed(growth=(*self.growth, (done, batches)))

    def scale(self, number: int) -> float:
        """Of step `number`. Each retry is gentler than the last."""
        size = {"close": 0.0, "retry": 0.5 ** self.count("retry", self.era)}.get(self.now.kind, 1.0)
        if self.plateau is None or self.end is None:
            return size
        return size * (self.end - number) / (self.end - self.plateau)

    def rival(self) -> int | None:
        """The number of the rival guess that the present attempt starts from: its own, or else the last that won."""
        tried = [attempt for attempt in self.attempts if attempt.kind == "rival"]
        return max((n for n, x in enumerate(tried) if x is self.now or x.outcome == "best"), default=None)

    def count(self, kind: str, since: int = 0) -> int:
        return sum(attempt.kind == kind for attempt in self.attempts[since:])


def labelled(infos: list[list[Any]], search: Search) -> History:
    """The history, with the number of each step's attempt, and its batches."""
    numbers, (starts, counts) = np.arange(len(infos)), np.array(search.growth).T
    return history(infos) | {
        "attempt": np.searchsorted([attempt.first for attempt in search.attempts], numbers, "right") - 1,
        "batches": counts[np.searchsorted(starts, numbers, "right") - 1],
    }
