"""What a device did for a run, and how far its noise would pull a chain from φ."""

import json
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate import markov
from qsurrogate._arrays import matmul
from qsurrogate.ising import Ising
from qsurrogate.proposals import Sweep
from qsurrogate.qiskit.blocks import Blocks
from qsurrogate.qiskit.device import Device
from qsurrogate.qiskit.supply import stored_lots

_CHAINS, _SWEEPS = 32, 64  # of the classical chains
_STEPS = 64  # of the device's chain
_STARTS = 64  # the most that count in a block: those with the most shots
_BLOCKS = 8  # the most that count in a pool
_REPEATS = 8  # of the comparison with symmetric shots
_OUTSIDE = 1e4  # the energy of a start that a chain cannot reach


class Report(NamedTuple):
    """The device's part in a run. docs/hardware.md gives the method. Shares of nothing are NaN.

    Attributes:
        proposals: how many shots the chains took.
        accepted: the share of them that both changed the state and passed the Metropolis test on φ.
        error_free: the share of shots in which no gate or readout fails, by the device's calibration.
        bias: the total variation distance of a chain that only the device moves from classical chains on φ.
        bias_floor: what `bias` would be from the noise of counting alone, if the device were symmetric.

    Example:
        >>> from qiskit_aer import AerSimulator
        >>> qs.qiskit.HardwareTrotter(AerSimulator()).report()
        Report(proposals=0, accepted=nan, error_free=nan, bias=nan, bias_floor=nan)
    """

    proposals: int = 0
    accepted: float = math.nan
    error_free: float = math.nan
    bias: float = math.nan
    bias_floor: float = math.nan


def report(device: Device, run: str, ising: Ising) -> Report:
    journal, figures, weights = device.runner.journal, [], []
    pools = {row[0]: row[1:] for row in journal.pools(run)}
    # One key may have served several settings and models. The one that moved last counts.
    if (last := journal.last_moved(run)) is None:
        return Report()
    own = [last] if pools[last][1] is None else [number for number in pools if pools[number][0] == pools[last][0]]
    for number in own:
        blocks = Blocks.recorded(json.loads(pools[number][2]))
        if not (lots := [lot for lot, read in stored_lots(device, number, blocks.sites.shape[1]) if read]):
            continue
        starts = np.concatenate([lot.starts.repeat(lot.shots, 0) for lot in lots])
        ends = np.concatenate([np.concatenate(device.fire(blocks, lot)) for lot in lots])
        classical = starts[:1, 1:] if blocks.sites.shape[1] == blocks.n else _classical(blocks, ising)
        present = np.unique(starts[:, 0])
        for block in present[:: -(-len(present) // _BLOCKS)]:
            chosen = starts[:, 0] == block
            distances = _bias(blocks, ising, classical, starts[chosen], ends[chosen])
            figures.append([device.program(blocks.circuit).error_free, *distances])
            weights.append(chosen.sum())
    proposals, tested, accepted = np.sum([journal.tally(number) for number in own], 0).tolist()
    if not proposals:
        return Report()
    return Report(int(proposals), accepted / (tested or math.nan), *np.average(figures, 0, weights).tolist())


def _classical(blocks: Blocks, ising: Ising) -> np.ndarray:
    sweep = Sweep.over(blocks.n, sector=blocks.sector)
    return np.asarray(markov.sample(jax.random.key(0), sweep, ising, n_chains=_CHAINS, n_steps=_SWEEPS).spins[:, -1])


def _bias(blocks: Blocks, ising: Ising, classical: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Any:
    """The bias of one block and its floor, with the other spins where each classical chain has them."""
    states, places = np.unique(np.concatenate([starts, ends]), axis=0, return_inverse=True)
    origins, arrivals = places.reshape(2, -1)
    shots = np.bincount(origins, minlength=len(states))
    size = min(_STARTS, 2 ** blocks.sites.shape[1])
    known = np.argsort(-shots, kind="stable")[: min(size, np.count_nonzero(shots))]
    # A move to a start that is not known counts as staying put, which keeps a symmetric proposal symmetric.
    ranks, counts = np.full(len(states), size), np.zeros((size + 1, size + 1))
    ranks[known] = np.arange(len(known))
    np.add.at(counts, (ranks[origins], ranks[arrivals]), 1)
    totals, counts = np.maximum(counts.sum(1, keepdims=True)[:size], 1), counts[:size, :size]
    even = np.random.default_rng(0).binomial(
        totals.astype(int), np.minimum((counts + counts.T) / (totals + totals.T), 1), (_REPEATS, size, size)
    )

    states = np.resize(states[known], (size, states.shape[1]))
    spins = blocks.applied(classical.repeat(size, 0), np.tile(states, (len(classical), 1)))
    fillings = blocks.fillings(classical[:, blocks.sites[states[0, 0]]])
    inside = (fillings[:, None] == blocks.fillings(states[:, 1:])).all(2) & (np.arange(size) < len(known))
    matrices = np.concatenate([counts[None], even]) / totals
    distances = np.asarray(_distances(matrices, ising, spins.reshape(len(classical), size, -1), inside))
    means = (distances * inside.any(1)).mean(1)
    return means[0], means[1:].mean()


@jax.jit
def _distances(matrices: jax.Array, ising: Ising, spins: jax.Array, inside: jax.Array) -> jax.Array:
    """For each proposal matrix and classical chain, how far a chain that starts in φ drifts."""

    def drift(matrix: jax.Array, energies: jax.Array) -> jax.Array:
        step, start = markov.metropolis.tested(matrix, energies), jax.nn.softmax(-energies)
        return abs(jax.lax.fori_loop(0, _STEPS, lambda _, shares: matmul(shares, step), start) - start).sum() / 2

    energies = ising.energy(spins).astype(matrices.dtype)
    energies = jnp.where(inside, energies - energies.min(1, keepdims=True), _OUTSIDE)
    return jax.vmap(jax.vmap(drift, (None, 0)), (0, None))(matrices, energies)
