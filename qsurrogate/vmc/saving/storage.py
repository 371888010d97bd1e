"""A folder of checkpoints: who may write it, and how Orbax writes and reads a step."""

import contextlib
import errno
import importlib
import json
import os
import pathlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from qsurrogate.errors import InputError, SaveError

_KEPT = 2  # steps, so that one is left if the latest is damaged
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _orbax() -> Any:
    """Most runs never save, so they are spared its import."""
    return importlib.import_module("orbax.checkpoint")


def _checkpointer() -> Any:
    """One that waits for no other process, so that a failure here cannot hang them."""
    orbax, rank = _orbax(), jax.process_index()
    alone = orbax.options.MultiprocessingOptions(primary_host=rank, active_processes={rank})
    return orbax.Checkpointer(
        orbax.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone
    )


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = pathlib.Path(path).absolute()

    def steps(self) -> list[int]:
        try:
            names = os.listdir(self.path) if self.path.is_dir() else []
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}.") from error
        return sorted(int(name[5:]) for name in names if re.fullmatch(r"step_[0-9]+", name))

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Creates the folder and keeps other runs out. If it is new and stays empty, it goes again."""
        import fcntl

        with contextlib.ExitStack() as cleanup:
            try:
                nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
                if not nearest.is_dir():
                    raise InputError(f"Checkpoints cannot be kept in {self.path}, because {nearest} is a file.")
                self.path.mkdir(parents=True, exist_ok=True)
                if any(not item.name.startswith(("step_", ".")) for item in self.path.iterdir()):
                    raise InputError(f"{self.path} holds files that are no checkpoints. Choose an empty or new folder.")
                tempfile.TemporaryFile(dir=self.path).close()
                lock = cleanup.enter_context((self.path / ".lock").open("a"))
            except OSError as error:
                kind = SaveError if error.errno in _NO_ROOM else InputError
                raise kind(f"Checkpoints cannot be written to {self.path}: {error.strerror}.") from error
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # The system frees it however the process ends.
            except BlockingIOError:
                raise InputError(f"Another run is writing {self.path}. Wait for it, or choose a new folder.") from None
            except OSError:
                pass  # Some clusters mount their disks without locks. There `Checkpoints.save` notices the other run.
            if nearest != self.path:
                cleanup.callback(self._remove_if_empty)
            yield

    def _remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            if os.listdir(self.path) == [".lock"]:
                (self.path / ".lock").unlink()
                self.path.rmdir()

    def write(self, step: int, arrays: dict[str, np.ndarray], record: dict[str, Any]) -> None:
        """The step appears whole or not at all. Earlier ones go only after that."""
        checkpointer, draft = _checkpointer(), self.path / f"step_{step}.draft"
        # Orbax refuses an array with no entries.
        record = record | {"empty": {name: [x.shape, x.dtype.name] for name, x in arrays.items() if not x.size}}
        arrays = {name: array for name, array in arrays.items() if array.size}
        try:
            shutil.rmtree(draft, ignore_errors=True)
            (draft / "record").mkdir(parents=True)
            with (draft / "record/metadata").open("w", encoding="ascii") as file:
                json.dump(record, file)
                file.flush()
                os.fsync(file)
            checkpointer.save(draft / "state", args=_orbax().args.PyTreeSave(arrays))
            draft.rename(draft.with_suffix(""))
        except Exception as error:  # TensorStore has the system's error only in its text.
            causes = [os.strerror(code) for code in errno.errorcode if os.strerror(code) in str(error)]
            cause = max(causes, key=len, default=type(error).__name__)
            raise SaveError(f"Step {step} could not be saved in {self.path}: {cause}.") from error
        finally:
            checkpointer.close()
            old = [self.path / f"step_{number}" for number in self.steps()[:-_KEPT]]
            for path in (*old, *self.path.glob("step_*.draft")):
                shutil.rmtree(path, ignore_errors=True)

    def record(self, step: int) -> dict[str, Any]:
        with self.reading(step) as path:
            return dict(json.loads((path / "record/metadata").read_bytes()))

    def arrays(self, step: int) -> dict[str, np.ndarray]:
        orbax = _orbax()
        with contextlib.closing(_checkpointer()) as checkpointer, self.reading(step) as path:
            names = checkpointer.metadata(path / "state").item_metadata.tree
            plain = {name: orbax.RestoreArgs(restore_type=np.ndarray) for name in names}
            empty = {name: np.empty(0, x[1]).reshape(x[0]) for name, x in self.record(step).get("empty", {}).items()}
            return checkpointer.restore(path / "state", args=orbax.args.PyTreeRestore(restore_args=plain)) | empty

    @contextlib.contextmanager
    def reading(self, step: int) -> Iterator[pathlib.Path]:
        """Calls the step damaged only if all its files can be read, and yet make no sense."""
        path = self.path / f"step_{step}"
        try:
            yield path
        except MemoryError, InputError:
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            try:
                _read_all(path)
            except OSError as cause:
                raise InputError(f"{cause.filename or path} cannot be read: {cause.strerror}.") from error
            raise InputError(f"{path} is damaged. Move it away to resume from the checkpoint before it.") from error


def _read_all(folder: pathlib.Path) -> None:
    for path in folder.iterdir():
        _read_all(path) if path.is_dir() else path.read_bytes()
