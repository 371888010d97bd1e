"""Runs a command, and turns what goes wrong into one line and an exit status."""

import importlib
import os
import pathlib
import sys
from collections.abc import Sequence

from qsurrogate.cli.options import parser
from qsurrogate.errors import DeviceError, InputError, SaveError

NOT_CONVERGED, BAD_INPUT, DEVICE_STOPPED, NOT_SAVED, INTERRUPTED = 1, 2, 3, 4, 130


def _configure_jax(sharded: bool) -> None:
    import jax

    from qsurrogate._sharding import use_devices

    jax.config.update("jax_enable_x64", True)
    if sharded:
        use_devices()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "qsurrogate")
        try:
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            return  # Without a cache a repeated command is only slower.
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        _configure_jax(options.command == "run" and not options.backend)  # Each device would send its own jobs.
        return 0 if importlib.import_module(f"qsurrogate.cli.{options.command}").main(options) else NOT_CONVERGED
    except (InputError, DeviceError, SaveError) as error:
        print(f"qsurrogate: {error}", file=sys.stderr)
        statuses = {InputError: BAD_INPUT, DeviceError: DEVICE_STOPPED, SaveError: NOT_SAVED}
        return next(status for kind, status in statuses.items() if isinstance(error, kind))
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and "Out of memory" not in str(error):
            raise
        print("qsurrogate: out of memory. Use a smaller system, or fewer samples.", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt as interrupt:
        print(f"qsurrogate: interrupted. {interrupt}".strip(), file=sys.stderr)
        return INTERRUPTED
