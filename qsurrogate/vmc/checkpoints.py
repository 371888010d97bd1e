"""Checkpoints of a run, written atomically by Orbax. The format is in docs/training.md."""

import functools
import importlib
import os
import pathlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._pytree import named_leaves
from qsurrogate.errors import InputError
from qsurrogate.spins import space_of
from qsurrogate.vmc.setup import Setup
from qsurrogate.vmc.steps import unsettled

FORMAT = 2


def fingerprint(key: jax.Array, setup: Setup, variables: Any, tolerance: float | None) -> dict[str, Any]:
    """What must be the same for a checkpoint to belong to this run."""

    def summary(tree: Any) -> list[float]:
        leaves = [np.asarray(leaf, complex).ravel() for leaf in jax.tree.leaves(tree)]
        return [float(np.cos(np.arange(len(leaf))) @ (leaf.real + 0.7 * leaf.imag)) for leaf in leaves]

    hamiltonian, sampler, start = setup.hamiltonian, setup.sampler, unsettled(key, setup, variables)
    output = jax.jit(lambda psi, spins: psi(spins).real.mean())(
        setup.wavefunction(start.variables), start.sampler.chains.spins
    )
    return {
        "seed": str(np.asarray(jax.random.key_data(key)).tolist()),
        "space": str(space_of(hamiltonian.sector, hamiltonian.n)),
        "Hamiltonian": summary(hamiltonian.signature()),
        "start": summary((variables, setup.variables)),
        "model": summary(output),
        "samples": f"{setup.n_chains} × {setup.chain_length}",
        "proposal": summary((sampler.surveyor.moves.proposal, sampler.sweeps, sampler.second_test)),
        "optimiser": summary(setup.optimizer),
        "target": summary((setup.target.power, setup.target.alpha, sampler.surveyor.structure)),
        "tolerance": str(tolerance),
    }


def _orbax() -> Any:
    """Most runs never save, so they are spared its import."""
    return importlib.import_module("orbax.checkpoint")


def _same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, str):
        return bool(ours == theirs)
    return np.shape(ours) == np.shape(theirs) and np.allclose(ours, theirs, rtol=1e-6, atol=1e-6)


def _from_format_1(arrays: dict[str, Any], fresh: dict[str, Any]) -> dict[str, Any]:
    """Everything is kept but the sampler's working state, which the next step learns again."""
    sampler = ("sampler-", "fallback-2-")
    kept = {name: array for name, array in arrays.items() if not name.startswith(sampler)}
    return kept | {name: fresh[name] for name in fresh if name.startswith(sampler)} | {"power": arrays["sampler-power"]}


class Checkpoints:
    """A folder that holds the two latest checkpoints of one run."""

    def __init__(self, folder: str | os.PathLike[str], run: Callable[[], dict[str, Any]]) -> None:
        self.folder, self.run = pathlib.Path(folder).absolute(), functools.cache(run)
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        if not nearest.is_dir():
            raise InputError(f"Checkpoints cannot be kept in {folder}, because {nearest} is a file.")
        if any(not item.name.startswith(("step_", ".")) for item in self.folder.glob("*")):
            raise InputError(f"{folder} holds files that are no checkpoints. Choose an empty or new folder.")

    @functools.cached_property
    def manager(self) -> Any:
        """Creates the folder."""
        options = _orbax().CheckpointManagerOptions(max_to_keep=2, step_prefix="step", enable_async_checkpointing=False)
        handlers = {"state": _orbax().PyTreeCheckpointHandler(), "record": _orbax().JsonCheckpointHandler()}
        try:
            return _orbax().CheckpointManager(self.folder, options=options, item_handlers=handlers)
        except OSError as error:
            raise InputError(f"Checkpoints cannot be kept in {self.folder}: {error.strerror or error}.") from error

    def save(self, step: int, state: Any, progress: dict[str, Any]) -> None:
        if step != self.manager.latest_step():
            record = {"format": FORMAT, "run": self.run(), "progress": progress}
            items = {"state": _orbax().args.PyTreeSave(named_leaves(state)), "record": _orbax().args.JsonSave(record)}
            self.manager.save(step, args=_orbax().args.Composite(**items), force=True)

    def load(self, fresh: Callable[[], Any]) -> tuple[Any, dict[str, Any]] | None:
        """The latest state, in the structure of `fresh()`, and its progress. None if there is no checkpoint."""
        if not self.folder.exists() or (step := self.manager.latest_step()) is None:
            return None
        record = self._read(step, record=_orbax().args.JsonRestore())
        if (version := record.get("format")) not in range(1, FORMAT + 1):
            raise InputError(f"{self.folder} has format {version}, which needs a newer qsurrogate.")
        # Format 1 summed up the proposal together with classical moves that no longer exist.
        checked = {name: ours for name, ours in self.run().items() if (version, name) != (1, "proposal")}
        self._refuse([name for name, ours in checked.items() if not _same(ours, record["run"].get(name))])
        names = self._guarded(step, lambda: self.manager.item_metadata(step)["state"].tree)
        plain = {name: _orbax().RestoreArgs(restore_type=np.ndarray) for name in names}
        arrays, wanted = (
            self._read(step, state=_orbax().args.PyTreeRestore(restore_args=plain)),
            named_leaves(like := fresh()),
        )
        arrays = _from_format_1(arrays, wanted) if version == 1 else arrays
        shapes = [{name: (leaf.shape, leaf.dtype) for name, leaf in tree.items()} for tree in (wanted, arrays)]
        self._refuse([] if shapes[0] == shapes[1] else ["model, optimiser or precision"])
        state = jax.tree.unflatten(jax.tree.structure(like), [jnp.asarray(arrays[name]) for name in wanted])
        return state, record["progress"]

    def _refuse(self, differing: list[str]) -> None:
        if differing:
            raise InputError(
                f"{self.folder} holds a run with another {' and '.join(differing)}. Repeat that run's settings "
                "to resume it, or choose a new folder."
            )

    def _read(self, step: int, **item: Any) -> Any:
        return self._guarded(
            step, lambda: self.manager.restore(step, args=_orbax().args.Composite(**item))[next(iter(item))]
        )

    def _guarded(self, step: int, read: Callable[[], Any]) -> Any:
        try:
            return read()
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise InputError(
                f"{self.folder / f'step_{step}'} is damaged. Move it away to resume from the checkpoint before it."
            ) from error
