"""What commands print and draw."""

import argparse
import contextlib
import json
import math
import os
import pathlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import tqdm

from qsurrogate.errors import InputError

if TYPE_CHECKING:
    from qsurrogate import vmc


def check_plot(options: argparse.Namespace) -> None:
    """Refuses a plot that could not be written, before the work that it shows is done."""
    if options.plot is None:
        return
    path = pathlib.Path(options.plot)
    if path.suffix.lower() not in (".png", ".pdf", ".svg") or path.is_dir():
        raise InputError(f"--plot needs the name of a .png, .pdf or .svg file, unlike {options.plot!r}.")
    check_writable(path, options.overwrite)


def check_writable(path: pathlib.Path, overwrite: bool) -> None:
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"{path} cannot be written: its folder is missing or read-only.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")


def save_plot(options: argparse.Namespace, name: str, *arguments: Any) -> None:
    """Draws with the function of `qs.plots` that has this name."""
    if options.plot is not None:
        from qsurrogate import plots

        check_plot(options)
        try:
            getattr(plots, name)(*arguments).savefig(options.plot, dpi=150)
        except OSError as error:
            raise InputError(f"{options.plot} cannot be written: {error.strerror}.") from error


def bar(options: argparse.Namespace, **settings: Any) -> tqdm.tqdm:
    return tqdm.tqdm(leave=False, mininterval=0.5, disable=options.json and not sys.stderr.isatty(), **settings)


@contextlib.contextmanager
def training_bar(options: argparse.Namespace) -> Iterator[Callable[[int, vmc.Info], None]]:
    with bar(options, desc="compiling", unit="step") as shown:

        def advance(done: int, info: vmc.Info) -> None:
            shown.set_description(f"energy {info.energy:.6f}", refresh=False)
            shown.update(done - shown.n)

        yield advance


def numbers(result: vmc.Result, variational: float | None, exact: float | None) -> dict[str, Any]:
    numbers = {
        "energy": result.energy.mean,
        "error": result.energy.error,
        "variational_energy": variational,
        "exact_energy": exact,
        "variance": result.energy.variance,
        "effective_samples": result.energy.effective_samples,
        "extrapolated_energy": result.extrapolation.energy,
        "extrapolated_error": result.extrapolation.error,
    }
    finite = {name: value if value is not None and math.isfinite(value) else None for name, value in numbers.items()}
    return finite | {"converged": result.converged, "reason": result.reason, "steps": len(result.history["energy"])}


def failure(result: vmc.Result, where: str = "") -> str:
    advice = " Raise --max-steps." * (not result.attempts[-1].outcome)
    return f"qsurrogate: not converged{where}: {result.reason}.{advice}"


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(record, allow_nan=False), flush=True)
