"""When a run changes its circuit, and how it spreads a fixed number of shots over its steps.

Nobody knows how long a run will last, or where its chains will stand. So each period's job stocks every start for all
of that period's moves, and the pool cannot run dry. The jobs come early, which makes their cost nearly the same for
every run. Nothing here depends on the chains.
"""

import bisect
import itertools
import math
from typing import NamedTuple

from qsurrogate.errors import InputError
from qsurrogate.qiskit.blocks import MAX_STARTS

_SWITCHES = 0, 12, 36  # the steps at which a circuit is taken from the present φ
_JOBS = 0, 6, 12, 18, 24, 30, 36, 100  # the steps at which an allowance buys shots. The briefest descent takes 40
_HALF_LIFE = 150  # steps in which the last period, which has no end, makes half of its moves
_TWIRLS = 16  # rows for each start, so that their errors average out below the noise of the shots
_ROW = 16  # the fewest shots in a row


class Period(NamedTuple):
    """The steps between two jobs."""

    first: int
    length: float
    moves: int
    rows: int  # in the job that opens it
    shots: int  # in each

    def due(self, step: int) -> int:
        """The moves that may have been made by the end of `step`."""
        done = max(0, step - self.first + 1)
        return math.ceil(self.moves * min(1, done / (done + _HALF_LIFE if self.length == math.inf else self.length)))


def era(step: int, sparing: bool) -> tuple[int, int]:
    """The step at which the circuit of `step` was taken, and that of the next. An allowance has no fourth."""
    later = (_SWITCHES[-1] * 3**power for power in itertools.count(1))
    first, following = next(pair for pair in itertools.pairwise(itertools.chain(_SWITCHES, later)) if step < pair[1])
    return min(first, _SWITCHES[-1]) if sparing else first, following


def periods(shots: int, demand: int, blocks: int, starts: int) -> list[Period]:
    """The plan that gives the most moves for `shots`.

    Args:
        shots: for the whole run.
        demand: the moves that all chains together make in a step.
        blocks, starts: how many blocks take turns, and how many starts each has.
    """
    lengths = [after - before for before, after in itertools.pairwise([*_JOBS, math.inf])]

    def plan(most: int) -> list[Period]:
        moves, found = [int(min(most, demand * min(length, _HALF_LIFE))) for length in lengths], []
        for number, first in enumerate(_JOBS):
            if first in _SWITCHES:
                own = (count for step, count in zip(_JOBS, moves, strict=True) if era(step, True)[0] == first)
                level = math.ceil(max(own) / blocks)
                size = max(_ROW, math.ceil(level / _TWIRLS))
                rows = blocks * starts * (math.ceil(level / size) + 1)  # Refills come in whole rows, hence one more.
            else:
                rows = math.ceil(moves[number - 1] / size)
            found.append(Period(first, lengths[number], moves[number], rows, size))
        return found

    def cost(most: int) -> int:
        return sum(period.rows * period.shots for period in plan(most))

    if not starts:
        return []
    if starts > MAX_STARTS:
        raise InputError(
            f"A block has {starts} starts, and an allowance can stock {MAX_STARTS}. Choose a smaller `block_size`, or "
            "pass `run_shots=None` to buy shots as the chains need them."
        )
    if cost(1) > shots:
        raise InputError(f"This run needs at least {cost(1)} shots, but is allowed {shots}.")
    return plan(bisect.bisect(range(1, shots), shots, key=cost))
