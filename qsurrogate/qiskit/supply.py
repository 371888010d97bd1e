"""A pool whose circuit, lots and moves are kept in the journal, so that another process goes on where it stopped."""

import collections
import contextlib
import functools
import json
from typing import Any, NamedTuple

import numpy as np

from qsurrogate.circuits import Circuit
from qsurrogate.errors import InputError
from qsurrogate.qiskit import allowance
from qsurrogate.qiskit.blocks import Blocks, windows
from qsurrogate.qiskit.design import Choice, designed
from qsurrogate.qiskit.device import Device
from qsurrogate.qiskit.pool import Lot, Pool


class Need(NamedTuple):
    """Who asks for a pool."""

    run: str
    circuit: Circuit  # on the whole register
    choice: Choice
    run_shots: int | None
    era: int | None  # the step at which the circuit is taken; None for a fixed model
    demand: int  # the moves in a step of training, or all those on a fixed model
    means: Any = None  # of the spins

    def setting(self) -> str:
        """It names pools in the journal, so a change loses paid shots."""
        circuit = self.circuit
        return repr((circuit.phases.n, circuit.sector, circuit.layers, *self.choice, self.run_shots, self.era is None))


def stored_lots(device: Device, number: int, size: int) -> list[tuple[Lot, bool]]:
    """Those of a pool that were sent, and whether each has been read."""
    return [
        (Lot(seed, _starts(starts, size), shots), bool(read))
        for seed, starts, shots, read in device.runner.journal.lots(number)
    ]


def _starts(stored: bytes, size: int) -> np.ndarray:
    return np.frombuffer(stored, "<i2").astype(np.int16).reshape(-1, 1 + size)


class Supply:
    """The shots of one run and era."""

    lots: list[Lot]  # those in the journal, then new ones
    bought: int  # how many of them are in the pool
    period: int  # the latest that is stocked, or −1
    made: int  # the chains' moves in that period
    count: int  # of the draws from the pool
    given: dict[bytes, list[tuple[int, np.ndarray, np.ndarray]]]  # by seed: each draw's number, starts and outcomes

    def __init__(self, device: Device, need: Need, seed: np.ndarray, spins: np.ndarray) -> None:
        """Takes the journal's circuit if it has one, whatever φ is by now. `seed` and `spins` are the first move's."""
        self.device, self.journal = device, device.runner.journal
        self.number, record = self._stored(need) or self._new(need, seed, spins)
        self.blocks = blocks = Blocks.recorded(record)
        count, starts = len(blocks.sites), blocks.most_starts()
        plan = allowance.periods(need.run_shots, record["demand"], count, starts) if need.run_shots else []
        self.sparing = need.choice.sparing
        self.periods = [period for period in plan if allowance.era(period.first, True)[0] == need.era]
        self.every = None if need.era is None and blocks.sites.shape[1] == blocks.n else blocks.listed()
        self.pool: Pool | None = None

    def _stored(self, need: Need) -> tuple[int, dict[str, Any]] | None:
        for number, setting, era, text in self.journal.pools(need.run):
            if (setting, era) == (need.setting(), need.era):
                record = json.loads(text)
                if Blocks.recorded(record).resembles(need.circuit, any_model=era is not None):
                    return number, record
        return None

    def _new(self, need: Need, seed: np.ndarray, spins: np.ndarray) -> tuple[int, dict[str, Any]]:
        blocks = self._inherited(need, seed, spins) or designed(self.device, need.circuit, need.choice, need.means)
        self.device.program(blocks.circuit)  # A circuit that cannot run is refused before it is stored.
        record = blocks.record() | {"demand": need.demand}
        return self.journal.add_pool(need.run, need.setting(), need.era, json.dumps(record)), record

    def _inherited(self, need: Need, seed: np.ndarray, spins: np.ndarray) -> Blocks | None:
        """The whole circuit, if shots of it were paid for when the journal did not yet name circuits."""
        if need.era is None and need.choice.shorten and self.journal.has_unnamed_jobs():
            n = need.circuit.phases.n
            whole, pool = Blocks.of(need.circuit, windows(n, None, n)), Pool(self._fire, self.device.shots)
            first = pool.needed(
                np.random.default_rng(seed), whole.starts(spins, np.zeros(len(spins), int)), need.demand
            )
            with contextlib.suppress(InputError):
                return whole if self.device.order(whole, first, new=False) else None
        return None

    def new_pool(self) -> Pool:
        """An empty one, whose first purchases are the journal's."""
        self.lots = [lot for lot, _ in stored_lots(self.device, self.number, self.blocks.sites.shape[1])]
        self.bought, self.period, self.made = 0, -1, 0
        return Pool(self._fire, self.device.shots, self.every)

    def _fire(self, lot: Lot) -> tuple[Lot, np.ndarray]:
        if self.bought < len(self.lots):  # On another CPU the chains may ask for other starts. These are paid for.
            lot = self.lots[self.bought]
        else:
            while any(lot.seed == earlier.seed for earlier in self.lots):  # It would repeat their shots.
                lot = lot._replace(seed=int(np.random.default_rng(lot.seed).integers(2**31)))
            self.lots.append(lot)
        row, self.bought = (self.number, self.bought, lot.seed, lot.starts.astype("<i2").tobytes()), self.bought + 1
        return lot, self.device.fire(self.blocks, lot, functools.partial(self.journal.put_lot, *row, lot.shots))

    def move(self, seed: np.ndarray, spins: np.ndarray, step: int, turns: int, moves_left: int) -> tuple[Any, int]:
        """A proposal for each chain whose turn it is, and the move's row in the journal, or −1.

        Which chains those are, and their blocks, follow from `seed` alone. A move that was made before has the same
        turns, and hands out the same shots again as far as they fit its starts. No other move ever gets those.

        Args:
            step, turns: the step of training, and how many moves of all chains are left in it.
            moves_left: that this pool is likely to serve.
        """
        pool, self.pool = self.pool or self._rebuilt(), None  # After a failure it is rebuilt.
        name, rng, count = seed.astype("<u4").tobytes(), np.random.default_rng([*seed, 1]), len(self.blocks.sites)
        chains, numbers, period = np.arange(len(spins)), rng.integers(count, size=len(spins)), self.period
        if self.sparing:
            if name in self.given:
                numbers = self.given[name][0][1][: len(spins), 0]
            else:
                period = max(period, sum(x.first <= step for x in self.periods) - 1)
                made = self.made * (period == self.period)
                owed = self.periods[period].due(step) - made if self.periods else 0
                numbers = (made + chains[: max(0, -(-owed // turns))]) % count
            chains = rng.permutation(chains)[: len(numbers)]
        spins, row = spins.copy(), -1
        if len(chains):
            starts = self.blocks.starts(spins[chains], numbers)
            ends, known = self._again(name, starts)
            if not known.all():
                ends[~known] = self._serve(pool, name, period, starts[~known], moves_left)
                self.journal.put_move(self.number, self.count - 1, name, period, starts[~known].astype("<i2").tobytes())
            row = self.journal.proposed(self.number, self.given[name][0][0], int(self.blocks.can_move(starts).sum()))
            spins[chains] = self.blocks.applied(spins[chains], ends)
        self.pool = pool
        return spins, row

    def _again(self, seed: bytes, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shots that this seed was given before, and which starts they serve."""
        earlier = Pool(self._fire, 0)
        for _, origins, outcomes in reversed(self.given.get(seed, ())):
            for origin, outcome in zip(origins[::-1], outcomes[::-1], strict=True):
                earlier.stock[origin.tobytes()].append(outcome)
        return earlier.take(starts, np.full(len(starts), seed in self.given))

    def _serve(self, pool: Pool, seed: bytes, period: int, starts: np.ndarray, moves_left: int) -> np.ndarray:
        rng = np.random.default_rng(np.frombuffer(seed, "<u4"))
        while self.period < period:
            self.period, self.made = self.period + 1, 0
            pool.buy(pool.levelling(rng, self.periods[self.period].rows, self.periods[self.period].shots))
        self.made += len(starts) * (seed not in self.given)
        ends, moving = starts.copy(), self.blocks.can_move(starts)
        ends[moving] = pool.serve(rng, starts[moving], moves_left)
        self.given[seed].append((self.count, starts, ends))
        self.count += 1
        return ends

    def _rebuilt(self) -> Pool:
        pool = self.new_pool()
        self.count, self.given = 0, collections.defaultdict(list)
        for seed, period, stored in self.journal.moves(self.number):
            self._serve(pool, seed, period, starts := _starts(stored, self.blocks.sites.shape[1]), len(starts))
        return pool
