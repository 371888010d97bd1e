"""Energy curves, with each geometry's training started from the last."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax

from qsurrogate import vmc
from qsurrogate.chemistry.integrals import Integrals


class ScanPoint(NamedTuple):
    value: float
    result: vmc.Result
    hartree_fock: float | None
    variational: float | None  # the trained state's energy by full summation
    exact: float | None  # these two are None where the space is too large


def scan(
    key: jax.Array,
    integrals: Callable[..., Integrals],
    values: Iterable[float],
    setup: Callable[[vmc.Operator], vmc.Setup],
    **options: Any,
) -> Iterator[ScanPoint]:
    """Trains at each of `values` in turn, and yields each point when it is done.

    Args:
        integrals: called as `integrals(value, like=previous)`, as `qs.chemistry.h2o` and `lih` can be.
        setup: builds the `qs.vmc.Setup` for a Hamiltonian.
        options: those of `qs.vmc.train`.
    """
    previous, variables = None, None
    for number, value in enumerate(values):
        previous = integrals(value, like=previous)
        run = setup(previous.hamiltonian())
        result = vmc.train(jax.random.fold_in(key, number), run, variables, **options)
        variables = result.variables if result.converged else None
        yield ScanPoint(float(value), result, previous.hartree_fock, *vmc.exact_check(run, result.variables))
