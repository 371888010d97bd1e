"""What a checkpoint holds, and whether a run may resume from it. The format is in docs/files.md."""

import collections
import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax.core import meta

from qsurrogate._pytree import named_leaves
from qsurrogate._sharding import placed_like
from qsurrogate.errors import InputError, SaveError
from qsurrogate.vmc.judging.attempts import Run, Runner
from qsurrogate.vmc.judging.search import Attempt, Search, labelled
from qsurrogate.vmc.saving import identity, migrations
from qsurrogate.vmc.saving.processes import of_each
from qsurrogate.vmc.saving.storage import Folder
from qsurrogate.vmc.stepping.setup import Setup
from qsurrogate.vmc.stepping.steps import history, unsettled

FORMAT = 5
_SAMPLER = ("sampler-", "fallback-2-", "watched", "memory")  # how the names of its arrays start


class Saved(NamedTuple):
    """A run as its latest checkpoint has it.

    Attributes:
        variables: the best that were verified, or the latest if those are lower.
        history: as in `Result`.
        settings: what the run was given. Each is a value, or its fields by their paths.

    Example:
        >>> setup = qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM())
        >>> _ = qs.vmc.train(jax.random.key(0), setup, max_steps=3, checkpoint="saved-run")
        >>> variables, history, settings = qs.vmc.load("saved-run")
        >>> history["energy"].shape
        (3,)
    """

    variables: Any
    history: dict[str, np.ndarray]
    settings: dict[str, Any]


def load(folder: str | os.PathLike[str]) -> Saved:
    """Reads the latest checkpoint of any run, and writes nothing.

    Args:
        folder: what `train` was given as `checkpoint`.

    Returns:
        The `Saved` run. Its arrays are NumPy's, in the precision that they were saved in.

    Example:
        >>> import tempfile
        >>> setup = qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM())
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result = qs.vmc.train(jax.random.key(0), setup, max_steps=3, checkpoint=folder)
        ...     saved = qs.vmc.load(folder)
        >>> saved.variables["params"]["W"].shape, saved.history["energy"].shape, saved.settings["model"]["module"]
        ((4, 4), (3,), 'RBM')
    """
    store = Folder(folder)
    if not (steps := store.steps()):
        raise InputError(f"{store.path} holds no checkpoint.")
    record, arrays = _record(store, steps[-1]), store.arrays(steps[-1])
    with store.reading(steps[-1]):
        variables = _filled(record["variables"], arrays) if record["format"] > 2 else migrations.variables(arrays)
        progress = record["progress"]
        search = Search.of(progress["search"]) if record["format"] > 3 else Search((Attempt("start", 0),), 0, (0, 0))
        return Saved(variables, labelled(progress["infos"], search), _readable(record["run"]))


def latest_record(folder: str | None) -> dict[str, Any] | None:
    """All that the newest checkpoint holds but its arrays, if there is one."""
    return _record(Folder(folder), steps[-1]) if folder and (steps := Folder(folder).steps()) else None


class Checkpoints:
    """The folder of one run. Of several processes, all read it and the first writes."""

    def __init__(self, folder: str | os.PathLike[str], runner: Runner) -> None:
        self.folder, self.runner, self.tolerance = Folder(folder), runner, runner.tolerance
        self.run = runner.keys["init"], runner.setup, runner.variables
        self.known: set[int] = set()  # the steps that this run has found or written
        self.first_format = FORMAT  # in which the run began

    @functools.cached_property
    def settings(self) -> identity.Settings:
        return self._settings(self.runner.setup)

    def _settings(self, setup: Setup) -> identity.Settings:
        runner = self.runner
        return identity.settings(self.run[0], setup, runner.variables, self.tolerance, runner.accuracy, runner.restarts)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        with contextlib.ExitStack() as cleanup:
            try:
                if jax.process_index() == 0:
                    cleanup.enter_context(self.folder.claimed())
            except InputError, SaveError:
                of_each(False)
                raise
            # The others wait here until the first process has finished any earlier save.
            if not all(of_each(True)):
                raise InputError(f"The first process cannot use {self.folder.path}.")
            self.known = set(self.folder.steps())
            if len(set(of_each(max(self.known, default=-1)))) > 1:
                raise InputError(f"The processes find different checkpoints in {self.folder.path}. They must share it.")
            yield

    def save(self, run: Run) -> None:
        if jax.process_index():
            return
        step, search = run.done, run.search
        if (present := set(self.folder.steps())) - self.known:
            raise SaveError(f"Step {step} was not saved, because another run has written to {self.folder.path}.")
        if step not in present:
            self.known.add(step)
            leaves = _leaves(run)
            # Chains that lie on other processes are left out, and start afresh.
            kept = [name for name in leaves if jax.process_count() == 1 or not name.startswith(_SAMPLER)]
            arrays = {name: np.asarray(leaves[name]) for name in kept}
            names = _from_leaves(run, list(leaves))
            chosen = names.state.fallback[0] if search.leading else names.best
            progress = {"infos": self.runner.infos[:step], "search": dataclasses.asdict(search)}
            record = {"format": FORMAT, "run": self.settings, "variables": _outline(meta.unbox(chosen))}
            self.folder.write(step, arrays, record | {"progress": progress, "first format": self.first_format})

    def resume(self) -> Run | None:
        """The latest run, or None if there is no checkpoint. The runner is given its steps."""
        if not self.known:
            return None
        record = _record(self.folder, step := max(self.known))
        self.first_format = record.get("first format", record["format"])
        found = [self._differences(record, setup) for setup in migrations.setups(self.runner.setup, record)]
        self._refuse(min(found, key=len))
        progress, stored, state = record["progress"], self.folder.arrays(step), unsettled(*self.run)
        if record["format"] > 3:
            search = Search.of(progress["search"])
        else:
            stored, search = migrations.arrays(stored), migrations.search(self.runner.search(), progress)
        fresh = _leaves(like := Run(state, state.variables, state.variables, search, step))
        layouts = [{(name, leaf.shape, leaf.dtype) for name, leaf in tree.items()} for tree in (fresh, stored)]
        unfit = {name for name, *_ in layouts[0] ^ layouts[1]}
        if not all(name.startswith(_SAMPLER) for name in unfit):
            self._refuse(["model, optimiser or precision"])
        # If the sampler's arrays come from another version or other devices, the next step learns them again.
        leaves = [
            leaf if unfit and name.startswith(_SAMPLER) else placed_like(leaf, stored[name])
            for name, leaf in fresh.items()
        ]
        self.runner.infos = progress["infos"]
        return _from_leaves(like, leaves)

    def _differences(self, record: dict[str, Any], setup: Setup) -> list[str]:
        if record["format"] > 2:
            ours = self.settings if setup is self.runner.setup else self._settings(setup)
            return identity.differences(ours, {"accuracy": {"": 0.0}} | record["run"])
        return migrations.differences(record["run"], self.run[0], setup, self.run[2], self.tolerance)

    def _refuse(self, differing: list[str]) -> None:
        if differing:
            raise InputError(
                f"{self.folder.path} holds a run with another {' and '.join(differing)}. Repeat that run's settings "
                "to resume it, or choose a new folder."
            )


def _leaves(run: Run) -> dict[str, Any]:
    return named_leaves(run.state) | named_leaves({"best": run.best, "kept": run.kept})


def _from_leaves(like: Run, leaves: list[Any]) -> Run:
    state, best, kept = jax.tree.unflatten(jax.tree.structure((like.state, like.best, like.kept)), leaves)
    return like._replace(state=state, best=best, kept=kept)


def _record(folder: Folder, step: int) -> dict[str, Any]:
    record = folder.record(step)
    with folder.reading(step):
        if record["format"] > FORMAT:
            raise InputError(f"{folder.path} has format {record['format']}, which needs a newer qsurrogate.")
        history(record["progress"]["infos"])
        return record | {"run": dict(record["run"])}


def _readable(run: dict[str, Any]) -> dict[str, Any]:
    """A part that is one value stands as that value."""
    return {name: part[""] if isinstance(part, dict) and len(part) == 1 else part for name, part in run.items()}


def _outline(names: Any) -> Any:
    """A tree of names as JSON, whose objects could not have numbers for keys. An unknown container becomes a tuple."""
    if isinstance(names, Mapping):
        keys = jax.tree.map(lambda key: key.item() if isinstance(key, np.generic) else key, list(names))
        return {"items": [[key, _outline(part)] for key, part in zip(keys, names.values(), strict=True)]}
    if names is None or isinstance(names, str):
        return names
    parts = [_outline(part) for part in jax.tree.leaves(names, is_leaf=lambda node: node is not names)]
    if hasattr(names, "_fields"):
        return {"tuple": parts, "fields": names._fields}
    return {"list": parts} if isinstance(names, list) else parts


def _filled(outline: Any, arrays: dict[str, np.ndarray]) -> Any:
    match outline:
        case {"items": items}:
            return {_filled_key(key): _filled(part, arrays) for key, part in items}
        case {"tuple": parts, "fields": fields}:
            named: Any = collections.namedtuple
            return named("Variables", fields)(*_filled(parts, arrays))
        case {"list": parts}:
            return list(_filled(parts, arrays))
        case list():
            return tuple(_filled(part, arrays) for part in outline)
    return None if outline is None else arrays[outline]


def _filled_key(key: Any) -> Any:
    return tuple(map(_filled_key, key)) if isinstance(key, list) else key
