"""`qsurrogate scan`."""

import argparse
import functools
import sys

import jax
import numpy as np

from qsurrogate import chemistry, vmc
from qsurrogate.cli import models, output, systems

_RANGES = {"lih": ("bond", "Å", 1.0, 3.2), "h2o": ("angle", "degrees", 80.0, 180.0)}


def main(options: argparse.Namespace) -> bool:
    systems.check_training(options)
    name, unit, start, stop = _RANGES[options.system]
    ends = start if options.start is None else options.start, stop if options.stop is None else options.stop
    integrals = functools.partial(getattr(chemistry, options.system), charge=options.charge, spin=options.spin)
    first, _ = map(integrals, ends)  # A bad end is refused before any training.
    system = systems.System(options.system, first.hamiltonian(), True, fermionic=True)
    settings = {
        "max_steps": options.max_steps,
        "restarts": options.restarts,
        "accuracy": models.accuracy(options, system),
    }

    def setup(hamiltonian: vmc.Operator) -> vmc.Setup:
        return models.setup(options, system._replace(hamiltonian=hamiltonian), systems.simulated(options))

    key, values, points = jax.random.key(options.seed), np.linspace(*ends, options.points), []
    header = f"{name:>8}{'sampled energy':>17}{'error':>9}{'exact':>15}{'Hartree-Fock':>15}{'steps':>7}"
    with output.bar(options, total=len(values), unit="geometry") as shown:
        for point in chemistry.scan(key, integrals, values, setup, **settings):
            points.append(point)
            shown.update()
            if not options.json:
                energy, steps = point.result.energy, len(point.result.history["energy"])
                if len(points) == 1:
                    shown.write(header)
                shown.write(
                    f"{point.value:8.3f}{energy.mean:17.8f}{energy.error:9.1e}{point.exact:15.8f}"
                    f"{point.hartree_fock:15.8f}{steps:7}"
                )
    if options.json:
        rows = [
            {name: point.value, "hartree_fock": point.hartree_fock}
            | output.numbers(point.result, point.variational, point.exact)
            for point in points
        ]
        output.print_json({"system": options.system, "seed": options.seed, "points": rows})
    output.save_plot(options, "scan", points, f"{name}, {unit}", options.system)
    failed = [point for point in points if not point.result.converged]
    for point in failed:
        print(output.failure(point.result, f" at {name} {point.value:g}"), file=sys.stderr)
    return not failed
