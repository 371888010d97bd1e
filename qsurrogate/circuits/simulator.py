"""State-vector simulation of a circuit from many start states at once."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from qsurrogate._pytree import Pytree, static
from qsurrogate._random import categorical
from qsurrogate.circuits.circuit import Circuit
from qsurrogate.circuits.mixers import Dense, Factor, mixer_factors
from qsurrogate.spins import Sector, Space

MAX_STATES = 2**26
MAX_SECTOR_STATES = 2**22

# From this many start states on, they are the contiguous axis of the state.
_WIDE = 48

Pair = tuple[jax.Array, jax.Array]


def check_simulable(space: Space) -> None:
    space.check_size(
        MAX_SECTOR_STATES if isinstance(space, Sector) else MAX_STATES,
        "simulate",
        "Run the circuit on part of the spins with `qs.proposals.Block`, or use a classical proposal.",
    )


class Simulator(Pytree):
    """A circuit with its Ising layer reduced to one diagonal, ready for any number of runs.

    Build it with `Simulator.of`. Start states and outcomes are positions in the circuit's space.
    """

    # The cosine and sine of the phases or, in a schedule, the phases. Each has one row, or one for each start.
    diagonal: tuple[jax.Array, ...]
    scales: jax.Array | None
    wide: tuple[Factor, ...]
    narrow: tuple[Factor, ...]
    layers: int = static()

    @classmethod
    def of(cls, circuit: Circuit, dtype: Any = jnp.float32) -> Simulator:
        """Prepares a circuit.

        Args:
            circuit: from a proposal's `circuit`, or your own.
            dtype: the real type of the arithmetic.

        Returns:
            A pytree, which may be an argument of a jitted function.

        Example:
            >>> quarter_turn = qs.circuits.Circuit(qs.Ising.zeros(1), jnp.pi / 4, layers=1)
            >>> simulator = jax.jit(qs.circuits.Simulator.of)(quarter_turn)
            >>> simulator.probabilities(jnp.array([0])).round(2).tolist()
            [[0.5, 0.5]]
        """
        space = circuit.space
        check_simulable(space)
        models = circuit.phases
        if models.fields.ndim == 1:
            phases = models.energies(space)[None]
        else:
            phases = jax.vmap(lambda model: model.energies(space))(models)
        wide = mixer_factors(circuit, dtype, narrow=False)
        narrow = wide if circuit.sector else mixer_factors(circuit, dtype, narrow=True)
        if circuit.scales is not None:
            scales = jnp.pad(circuit.scales, (0, 1)).astype(dtype)
            return cls((phases.astype(dtype),), scales, wide, narrow, circuit.layers)
        # Whole turns go before the cast, so that large energies keep their precision.
        phases = (phases - 2 * jnp.pi * jnp.round(phases / (2 * jnp.pi))).astype(dtype)
        return cls((jnp.cos(phases), jnp.sin(phases)), None, wide, narrow, circuit.layers)

    @property
    def dtype(self) -> Any:
        return self.diagonal[0].dtype

    @property
    def size(self) -> int:
        return self.diagonal[0].shape[1]

    def probabilities(self, starts: jax.Array) -> jax.Array:
        """The distribution of outcomes from each start: (starts,) -> (starts, size)."""
        return self._run(starts, lambda _, rows: rows)

    def measure(self, key: jax.Array, starts: jax.Array) -> jax.Array:
        """One outcome for each start: (starts,) -> (starts,). Only a batch of state vectors is in memory at a time."""
        return self._run(starts, lambda batch, rows: categorical(jax.random.fold_in(key, batch), rows))

    def _run(self, starts: jax.Array, finish: Callable[[jax.Array, jax.Array], jax.Array]) -> jax.Array:
        starts = jnp.asarray(starts)
        batches, lanes, width = _plan(len(starts), self.size)
        slots = jnp.arange(batches * lanes * width).reshape(batches, lanes, width) % len(starts)

        @jax.checkpoint
        def run_batch(batch: jax.Array) -> jax.Array:
            return finish(batch, jnp.concatenate(self._evolve(starts, list(slots[batch]))))

        results = jax.lax.map(run_batch, jnp.arange(batches))
        return results.reshape(-1, *results.shape[2:])[: len(starts)]

    def _evolve(self, starts: jax.Array, lanes: list[jax.Array]) -> list[jax.Array]:
        """A lane's state is a real and an imaginary part, with axes (leading qubits, start, trailing qubits)."""
        width = len(lanes[0])
        factors = self.wide if width >= _WIDE else self.narrow
        trailing = width < _WIDE and isinstance(factors[-1], Dense)
        tail = factors[-1].size if trailing else 1
        shape = (self.size // tail, width, tail)

        def mix(part: jax.Array, factors: tuple[Factor, ...]) -> jax.Array:
            before = 1
            for factor in factors[: len(factors) - trailing]:
                part = factor.apply(part.reshape(before, factor.size, -1))
                before *= factor.size
            return (factors[-1].apply(part.reshape(-1, tail, 1)) if trailing else part).reshape(shape)

        def layer(number: jax.Array, state: Pair, diagonal: list[jax.Array]) -> Pair:
            # The diagonal follows the mixer here: the first one is a global phase, and the last is not seen.
            mixer = factors
            if self.scales is not None:
                mixer, angles = tuple(factor.at(number) for factor in factors), self.scales[number] * diagonal[0]
                diagonal = [jnp.cos(angles), jnp.sin(angles)]
            (real, imag), (cos, sin) = (mix(part, mixer) for part in state), diagonal
            return cos * real + sin * imag, cos * imag - sin * real

        def start(lane: jax.Array) -> Pair:
            high, low = jnp.divmod(starts[lane], tail)
            zeros = jnp.zeros(shape, self.dtype)
            return zeros.at[high, jnp.arange(width), low].set(1), zeros

        def diagonal(lane: jax.Array) -> list[jax.Array]:
            parts = (rows if len(rows) == 1 else rows[lane] for rows in self.diagonal)
            return [part.reshape(-1, shape[0], tail).swapaxes(0, 1) for part in parts]

        @jax.checkpoint  # Storing every product for a gradient takes longer than repeating them.
        def advance(number: jax.Array, states: list[Pair]) -> list[Pair]:
            return [layer(number, *lane) for lane in zip(states, diagonals, strict=True)]

        diagonals = list(map(diagonal, lanes))
        states = jax.lax.fori_loop(0, self.layers, advance, list(map(start, lanes)))
        return [(real**2 + imag**2).swapaxes(0, 1).reshape(width, self.size) for real, imag in states]


def _plan(starts: int, size: int) -> tuple[int, int, int]:
    """Splits the starts into batches run in turn, lanes run side by side, and starts in each lane.

    On a CPU a lane should fit in the cache. Its products are then too small for XLA to share between cores,
    but two independent lanes do run at the same time.
    """
    if jax.default_backend() == "cpu":
        lanes = 2 if starts > 1 and starts * size >= 2**16 and size <= 2**18 else 1
        most = max(1, 2**18 // size, min(2, 2**19 // size))
    else:
        lanes, most = 1, max(1, MAX_STATES // size)
    batches = -(-starts // (lanes * most))
    return batches, lanes, -(-starts // (batches * lanes))
