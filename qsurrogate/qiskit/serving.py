"""The side of a device's proposal that runs on the host: finding the right `Supply`, and drawing from it."""

from typing import Any, NamedTuple

import jax
import numpy as np

from qsurrogate.circuits import Circuit
from qsurrogate.ising import Ising
from qsurrogate.proposals.base import Progress
from qsurrogate.qiskit import allowance
from qsurrogate.qiskit.chains import job_seed, run_ahead
from qsurrogate.qiskit.design import Choice
from qsurrogate.qiskit.device import Device
from qsurrogate.qiskit.supply import Need, Supply

_KEPT_POOLS = 64


class Memory(NamedTuple):
    first: jax.Array  # the seed of the first move, which names the pool of a fixed model
    row: jax.Array  # of the latest move in the journal, or −1
    steps: jax.Array  # in all
    left: jax.Array
    progress: Progress | None = None
    means: jax.Array | None = None


def run_name(device: Device, words: Any) -> str:
    return f"{np.asarray(words, '<u4').tobytes().hex()} {device!r}"


def move(
    device: Device,
    choice: Choice,
    run_shots: int | None,
    unmoved: Any,
    seed: np.ndarray,
    memory: Any,
    circuit: Circuit,
    ising: Ising,
) -> Any:
    """A proposal for each chain, and the move's row in the journal.

    `unmoved` is the spins and −1. It is returned if the circuit is not finite, or if an allowance rests.
    """
    progress, sparing, left = memory.progress, choice.sparing, int(memory.left)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(circuit)):
        return unmoved
    spins = unmoved[0]
    step, demand = max(0, int(progress.step)) if progress else 0, len(spins) * int(memory.steps)
    era, following = allowance.era(step, sparing) if progress else (None, 1)
    name = run_name(device, progress.name if progress else memory.first)
    need = Need(name, circuit, choice, run_shots if sparing else None, era, demand, memory.means)
    angles = [np.asarray(x).tobytes() for x in jax.tree.leaves(circuit.replace(phases=None) if progress else circuit)]
    with device.lock:
        device.latest = name, jax.tree.map(np.array, ising)
        if sparing and progress.resting:
            return unmoved
        supply = device.supplies.pop(label := (name, need.setting(), era, *angles), None)
        supply = supply or Supply(device, need, seed, spins)
        device.supplies = dict([*device.supplies.items()][1 - _KEPT_POOLS :]) | {label: supply}
        ends, row = supply.move(seed, spins, step, left, len(spins) * left + demand * (following - step - 1))
    return ends, np.int32(row)


def chains(
    device: Device, choice: Choice, circuit: Circuit, key: jax.Array, ising: Ising, start: jax.Array, n_steps: int
) -> Any:
    """Whole chains on a fixed model: their spins and acceptances."""
    seed, spins = job_seed(key), np.asarray(start)
    need = Need(run_name(device, seed), circuit, choice, None, None, len(spins) * n_steps)
    with device.lock:
        supply, device.latest = Supply(device, need, seed, spins), (need.run, ising)
        record, accepted = run_ahead(key, supply.blocks, pool := supply.new_pool(), ising, spins, n_steps)
        moved = int((np.diff(record, axis=1, prepend=spins[:, None]) != 0).any(2).sum())
        (journal := device.runner.journal).put_move(supply.number, 0, b"", -1, b"")
        journal.accept(journal.proposed(supply.number, 0, pool.used.total()), moved)
    return record, accepted
