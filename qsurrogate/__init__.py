"""Quantum-enabled variational Monte Carlo with Ising surrogates.

Names load on first use, so importing the package is instant and changes no JAX setting.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qsurrogate import (
        chemistry,
        circuits,
        errors,
        markov,
        models,
        netket,
        plots,
        proposals,
        qiskit,
        sampling,
        spins,
        studies,
        surrogate,
        vmc,
        walks,
    )
    from qsurrogate._sharding import use_devices
    from qsurrogate.ising import Ising
    from qsurrogate.lattices import Lattice
    from qsurrogate.markov import propose, sample
    from qsurrogate.models import RBM
    from qsurrogate.qudits import Qudits
    from qsurrogate.sampling import Sampler
    from qsurrogate.spins import Sector

__all__ = [
    "RBM",
    "Ising",
    "Lattice",
    "Qudits",
    "Sampler",
    "Sector",
    "chemistry",
    "circuits",
    "errors",
    "markov",
    "models",
    "netket",
    "plots",
    "proposals",
    "propose",
    "qiskit",
    "sample",
    "sampling",
    "spins",
    "studies",
    "surrogate",
    "use_devices",
    "vmc",
    "walks",
]

_HOMES = {
    "RBM": "models",
    "Ising": "ising",
    "Lattice": "lattices",
    "Qudits": "qudits",
    "Sampler": "sampling",
    "Sector": "spins",
    "propose": "markov",
    "sample": "markov",
    "use_devices": "_sharding",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
