"""Choosing blocks and layers that a device can run."""

import contextlib
from typing import Any, NamedTuple

import jax
import numpy as np

from qsurrogate.circuits import Circuit
from qsurrogate.errors import InputError
from qsurrogate.qiskit import placement
from qsurrogate.qiskit.blocks import Blocks, windows
from qsurrogate.qiskit.device import Device

ERROR_FREE = 0.5  # the least share of shots in a default circuit. Twirling and idling take some more
STOCKED_SIZE = 4  # sites in a block whose every start is stocked
_STOCKED_STARTS = 48  # of all such blocks together. Each needs rows of its own, with enough twirls among them
_LAYERS = 4  # in a block. More move no better, and can lead back to the start


class Choice(NamedTuple):
    """What the user has left open."""

    block_size: int | None
    shorten: bool  # whether layers may be dropped
    sparing: bool  # whether the shots are an allowance

    def options(self, n: int, layers: int) -> list[tuple[int, int]]:
        """Sizes and layers, the best first."""
        sizes = [STOCKED_SIZE, 3, 2] if self.sparing else [n, 8, 6, 4, 3, 2]
        sizes = [min(size, n) for size in ([self.block_size] if self.block_size else sizes)]
        if not self.shorten:
            return [(sizes[0], layers)]
        deep = [(n, layers), (n, 2 * _LAYERS)] if sizes[0] == n and not self.sparing else []
        options = [*deep, *((size, _LAYERS) for size in sizes), (sizes[-1], 3), (sizes[-1], 2)]
        return list(dict.fromkeys((size, min(count, layers)) for size, count in options))


def designed(device: Device, circuit: Circuit, choice: Choice, means: Any = None) -> Blocks:
    """The first option that leaves enough shots free of error, or else the last. `means` are those of the spins."""

    if choice.sparing:  # With no coupling of zero, all circuits of a run have one shape, and so one cost.
        circuit = jax.tree.map(lambda leaf: np.where(leaf == 0, 1e-30, leaf) if np.ndim(leaf) == 2 else leaf, circuit)

    def blocks(size: int, layers: int) -> Blocks:
        short = circuit.replace(layers=layers)
        every = Blocks.of(short, windows(circuit.phases.n, circuit.sector, size), means)
        if not choice.sparing:
            return every
        # Where spins hardly vary, a block would have nothing to propose.
        order = np.argsort((means[every.sites] ** 2).sum(1), kind="stable")
        return Blocks.of(short, every.sites[order[: max(1, _STOCKED_STARTS // max(1, every.most_starts()))]], means)

    *better, last = choice.options(circuit.phases.n, circuit.layers)
    for option in better:
        found = blocks(*option)
        with contextlib.suppress(InputError):  # It does not fit on the device.
            if _at_best(device, found.circuit) >= ERROR_FREE <= device.program(found.circuit).error_free:
                return found
    return blocks(*last)


def _at_best(device: Device, circuit: Circuit) -> float:
    """A bound on the error-free share, which spares compiling a circuit that is far too deep."""
    pairs = 0 if device.native else np.count_nonzero(np.triu(circuit.phases.couplings[0], 1))
    return (1 - placement.least_error(device.target)) ** (pairs * (circuit.layers - 1))
