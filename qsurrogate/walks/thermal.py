"""Quantum Metropolis sampling of a Gibbs state (Temme et al., Nature 471, 87), with its measurements simulated.

The registers are the system, the old energy, the new energy and one bit for acceptance. The old energy has been
measured, so it is a number. The other three are a state of shape (bit, level, new energy).

As in that paper, U moves, estimates the new energy and turns the bit. Q measures the bit, and P whether the energy is
the old one again.
"""

import functools
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._arrays import matmul
from qsurrogate._checks import check_count, check_range
from qsurrogate._random import random_index
from qsurrogate.errors import TooLargeError
from qsurrogate.markov import autocorrelation_time
from qsurrogate.markov.metropolis import acceptance
from qsurrogate.walks.registers import Meter, checked_moves, hermitian


class Thermal(NamedTuple):
    """A chain's record, with an entry for each step.

    Attributes:
        energies: the reading with which the step began.
        states: the system after that reading, of shape (steps, dimension).
        accepted: whether the move was.
        rounds: of alternating measurements after the first one failed to undo a rejection.
        failed: whether the rejection was still not undone after `max_rounds`.

    Example:
        >>> chain = qs.walks.quantum_metropolis(jax.random.key(0), np.diag([-1.0, 1.0]), beta=1.0, n_samples=4000)
        >>> chain.states.shape, chain.failures
        ((4000, 2), 0)
    """

    energies: jax.Array
    states: jax.Array
    accepted: jax.Array
    rounds: jax.Array
    failed: jax.Array

    @property
    def failures(self) -> int:
        return int(self.failed.sum())

    def average(self, observable: Any) -> tuple[float, float]:
        """The thermal mean of a Hermitian matrix, and its error, which includes what failures may have shifted."""
        matrix, states = hermitian("observable", observable, self.states.shape[1]), np.asarray(self.states)
        values = np.sum(states.conj() * (states @ matrix.T), axis=1).real
        time, spread = float(autocorrelation_time(jnp.asarray(values[None]))), values.std()
        return float(values.mean()), float(spread * np.hypot((time / len(values)) ** 0.5, time * self.failed.mean()))


class Machine(NamedTuple):
    """The algorithm's operators, in the Hamiltonian's eigenbasis."""

    moves: jax.Array  # (moves, levels, levels)
    window: jax.Array  # (outcomes,)
    evolution: jax.Array  # (levels, outcomes)
    readings: jax.Array  # (levels, outcomes)
    tolerance: jax.Array
    beta: jax.Array

    @classmethod
    def of(cls, levels: np.ndarray, moves: np.ndarray, beta: float, bits: int | None) -> Machine:
        if bits is None:  # An ideal reading is a function of the level, so its register needs no amplitudes.
            close = 1e-9 * (np.ptp(levels) or 1)
            parts = np.ones(1), np.ones((len(levels), 1), complex), levels[:, None], close
        else:
            meter = Meter.of(levels, bits)
            evolution = np.exp(1j * np.outer(meter.phases, np.arange(2**bits)))
            parts = meter.window, evolution, np.broadcast_to(meter.readings, evolution.shape), meter.tolerance
        return cls(*map(jnp.asarray, (moves, *parts, float(beta))))

    def estimate(self, state: jax.Array) -> jax.Array:
        return jnp.fft.fft(state * self.evolution[None], norm="ortho") if len(self.window) > 1 else state

    def unestimate(self, state: jax.Array) -> jax.Array:
        return jnp.fft.ifft(state, norm="ortho") * self.evolution[None].conj() if len(self.window) > 1 else state


def _pick(lot: jax.Array, weights: jax.Array) -> jax.Array:
    totals = jnp.cumsum(weights.ravel())
    return jnp.sum(totals < totals[-1] * (1 - lot))


def _measure(lot: jax.Array, state: jax.Array, inside: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The outcome of the projector onto the entries `inside`, and the state that it leaves."""
    weights = state.real**2 + state.imag**2
    yes, no = weights.sum(where=inside), weights.sum(where=~inside)
    outcome = lot * (yes + no) < yes
    return outcome, jnp.where(inside == outcome, state, 0) * jax.lax.rsqrt(jnp.where(outcome, yes, no))


def _read(machine: Machine, lot: jax.Array, state: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Measures the bit and the register of an estimated state. Returns the reading and the system."""
    bit, level, outcome = jnp.unravel_index(_pick(lot, jnp.abs(state) ** 2), state.shape)
    reading = machine.readings[level, outcome]
    system = jnp.where(jnp.abs(machine.readings[:, outcome] - reading) <= machine.tolerance, state[bit, :, outcome], 0)
    return reading, system / jnp.linalg.norm(system)


def step(machine: Machine, max_rounds: Any, system: jax.Array, key: jax.Array) -> tuple[jax.Array, Thermal]:
    """Reads the energy, moves, measures the bit, and undoes a rejection."""
    move_key, lot_key, undo_key = jax.random.split(key, 3)
    lots, window = jax.random.uniform(lot_key, (3,)), machine.window[None, None]
    energy, system = _read(machine, lots[0], machine.estimate(system[None, :, None] * window))
    move = machine.moves[random_index(move_key, (), len(machine.moves))]
    yes = acceptance(machine.beta * (machine.readings - energy) / 2)
    no, same = jnp.sqrt(1 - yes**2), jnp.abs(machine.readings[None] - energy) <= machine.tolerance
    bit = jnp.arange(2)[:, None, None] == 1

    def coin(state: jax.Array) -> jax.Array:
        return jnp.stack([no * state[0] + yes * state[1], yes * state[0] - no * state[1]])

    def forward(state: jax.Array) -> jax.Array:
        return coin(machine.estimate(matmul(move, state)))

    def alternate(carry: Any) -> Any:
        """From just after Q: undoes U and measures P, then if that failed measures Q again."""
        rounds, _, state = carry
        lots = jax.random.uniform(jax.random.fold_in(undo_key, rounds), (2,))
        back = matmul(move.conj().T, machine.unestimate(coin(state)))
        restored, state = _measure(lots[0], machine.estimate(back), same)
        again = ~restored & (rounds < max_rounds)
        state = jax.lax.cond(
            again, lambda: _measure(lots[1], forward(machine.unestimate(state)), bit)[1], lambda: state
        )
        return rounds + 1, restored, state

    accepted, state = _measure(lots[1], forward(jnp.where(bit, 0, system[None, :, None]) * window), bit)
    rounds, done, state = jax.lax.while_loop(
        lambda carry: ~carry[1] & (carry[0] <= max_rounds), alternate, (jnp.int32(0), accepted, state)
    )
    return _read(machine, lots[2], state)[1], Thermal(energy, system, accepted, jnp.maximum(rounds - 1, 0), ~done)


@jax.jit(static_argnums=(4, 5))
def _chain(key: jax.Array, machine: Machine, basis: jax.Array, max_rounds: int, burn_in: int, count: int) -> Thermal:
    keys = jax.random.split(key, burn_in + count + 1)
    start = basis[random_index(keys[0], (), len(basis))].conj()
    record = jax.lax.scan(functools.partial(step, machine, max_rounds), start, keys[1:])[1]
    record = jax.tree.map(lambda rows: rows[burn_in:], record)
    return record._replace(states=matmul(record.states, basis.T))


def quantum_metropolis(
    key: jax.Array,
    hamiltonian: Any,
    beta: float,
    n_samples: int,
    *,
    bits: int | None = None,
    moves: Any = None,
    burn_in: int = 500,
    max_rounds: int | None = None,
) -> Thermal:
    """Samples exp(−βH). It warns if more than one step in a thousand fails to undo its rejection.

    Args:
        key: a random key.
        hamiltonian: a Hermitian matrix of dimension 256 at most.
        beta: the inverse temperature.
        n_samples: the steps that are recorded.
        bits: of the phase estimation; by default it is ideal.
        moves: unitaries to choose from, along with their adjoints. By default X, Y or Z on one qubit.
        burn_in: steps before the first sample, from a random basis state.
        max_rounds: of alternating measurements; by default 2¹⁶ in the ideal limit, where a step then fails with a
            chance below 3e-6, and else 2⁸.

    Returns:
        The `Thermal` record, whose arrays have a first axis of length `n_samples`.

    Example:
        >>> chain = qs.walks.quantum_metropolis(jax.random.key(0), np.diag([-1.0, 1.0]), beta=1.0, n_samples=4000)
        >>> bool(abs(chain.energies.mean() + np.tanh(1)) < 0.05)
        True
    """
    levels, basis = np.linalg.eigh(hermitian("hamiltonian", hamiltonian))
    check_range("beta", beta, least=0)
    if (check_count("n_samples", n_samples) + check_count("burn_in", burn_in, 0)) * len(levels) > 2**26:
        raise TooLargeError(f"{n_samples} states of dimension {len(levels)} are more than 2^26 amplitudes.")
    max_rounds = (2**8 if bits else 2**16) if max_rounds is None else check_count("max_rounds", max_rounds, 0)
    machine = Machine.of(levels, basis.conj().T @ checked_moves(moves, len(levels)) @ basis, beta, bits)
    chain = _chain(key, machine, jnp.asarray(basis), max_rounds, burn_in, n_samples)
    if chain.failures > max(1, n_samples / 1000):
        warnings.warn(
            f"{chain.failures} of {n_samples} steps failed to undo a rejection, which biases the samples. "
            "Raise `max_rounds` or `bits`.",
            stacklevel=2,
        )
    return chain
