"""`qsurrogate run`."""

import argparse
import os
import sys
import tempfile
import time
from typing import Any

import jax
import numpy as np

from qsurrogate import chemistry, vmc
from qsurrogate.chemistry.integrals import check_orbitals
from qsurrogate.cli import backends, models, output, systems
from qsurrogate.errors import DeviceError, InputError, SaveError
from qsurrogate.vmc.saving.processes import Terminated
from qsurrogate.vmc.saving.storage import Folder

_DEVICE = """\
  device proposals   {proposals}, of which {accepted:.0%} made an accepted change
  bias from noise    {bias:.3f} in total variation for the device alone; counting explains {bias_floor:.3f}"""


def main(options: argparse.Namespace) -> bool:
    systems.check_training(options)
    if options.checkpoint:
        with Folder(options.checkpoint).claimed():  # A molecule's integrals may take minutes, so this comes first.
            pass
    system = systems.system(options)
    options.model = models.name(options, system)
    if options.properties:
        if not system.fermionic:
            raise InputError("--properties needs electrons, so it applies to molecules and to hubbard only.")
        check_orbitals(system.hamiltonian.n // 2)
    with backends.proposal(options) as proposal:
        setup = models.setup(options, system, proposal)
        if hardware := options.backend and proposal:
            cost = backends.estimate(options, setup)
            if options.estimate:
                output.print_json(cost)
                return True
        try:
            result = _train(options, setup, models.accuracy(options, system), hardware)
        except SaveError as error:
            if error.result:
                _report(options, system, setup, error.result, hardware)
            raise
    _report(options, system, setup, result, hardware)
    if not result.converged:
        print(output.failure(result), file=sys.stderr)
    return result.converged


def _report(
    options: argparse.Namespace, system: systems.System, setup: vmc.Setup, result: vmc.Result, hardware: Any
) -> None:
    device = backends.numbers(hardware, result) if hardware else {}
    variational, exact = vmc.exact_check(setup, result.variables)
    found = _properties(options, system, setup, result) if options.properties else {}
    if options.json:
        output.print_json(
            {"system": system.title, "model": options.model, "seed": options.seed}
            | output.numbers(result, variational, exact)
            | {name: np.asarray(value).tolist() for name, value in found.items()}
            | ({"device": device} if device else {})
        )
    else:
        _summarise(system, options.model, result, variational, exact)
        for name, label in {"spin_squared": "⟨S²⟩", "dipole": "dipole, debye", "occupations": "occupations"}.items():
            if found.get(name) is not None:
                error = np.max(found[f"{name}_error"])
                text = " ".join(f"{value:z.4f}" for value in np.ravel(found[name]))
                print(f"  {label:<19}{text}{f' ± {error:.1e}' if error else ''}")
        if device.get("proposals"):
            print(_DEVICE.format(**device))
    output.save_plot(options, "convergence", result, exact, system.title)


def _properties(
    options: argparse.Namespace, system: systems.System, setup: vmc.Setup, result: vmc.Result
) -> dict[str, Any]:
    key = jax.random.fold_in(jax.random.key(options.seed), 2**31)
    found = chemistry.properties(key, setup, result.state, system.integrals)
    names = "spin_squared", "dipole", "occupations"
    return {name + end: getattr(part, name) for name in names for end, part in (("", found), ("_error", found.errors))}


def _train(options: argparse.Namespace, setup: vmc.Setup, accuracy: float, hardware: Any) -> vmc.Result:
    folder = options.checkpoint or _spare_folder()
    try:
        with output.training_bar(options) as advance:
            return vmc.train(
                jax.random.key(options.seed),
                setup,
                max_steps=options.max_steps,
                accuracy=accuracy,
                restarts=options.restarts,
                checkpoint=folder,
                checkpoint_seconds=30 if options.checkpoint else None,
                callback=advance,
            )
    except (KeyboardInterrupt, DeviceError, Terminated) as stop:
        advice = f"To resume, repeat the command with --checkpoint {folder}" if Folder(folder).steps() else ""
        if advice and hardware:
            backends.keep_journal(hardware, folder)
        if isinstance(stop, Terminated):
            print(f"qsurrogate: terminated. {advice}".strip(), file=sys.stderr)
            raise
        raise type(stop)(f"{stop} {advice}".strip()) from None


def _spare_folder() -> str:
    """Where a run with no --checkpoint is saved if it is stopped."""
    name = f"qsurrogate-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    try:
        with Folder(name).claimed():
            return name
    except InputError, SaveError:
        return os.path.join(tempfile.gettempdir(), name)


def _summarise(
    system: systems.System, model: str, result: vmc.Result, variational: float | None, exact: float | None
) -> None:
    unit, (limit, error, reason) = " hartree" * system.molecular, result.extrapolation
    rows = {"sampled energy": f"{result.energy.mean:.8f} ± {result.energy.error:.1e}{unit}"}
    if variational is not None and exact is not None:
        relative = f", relative {abs((variational - exact) / exact):.1e}" if exact and not system.molecular else ""
        rows["by full summation"] = f"{variational:.8f}"
        rows["exact energy"] = f"{exact:.8f}"
        rows["above exact"] = f"{variational - exact:.1e}{unit}{relative}"
    rows["at zero variance"] = f"withheld: {reason}" if reason else f"{limit:.8f} ± {error:.1e} (not variational)"
    rows["model"] = model
    steps = len(result.history["energy"])
    print(
        f"{system.title}: {system.hamiltonian.n} qubits, {'' if result.converged else 'NOT '}converged, {steps} steps"
    )
    for name, text in rows.items():
        print(f"  {name:<19}{text}")
