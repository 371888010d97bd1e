"""A `Trotter` or `Schedule` proposal as a Qiskit circuit, and as OpenQASM 3."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from qiskit import QuantumCircuit, qasm3

from qsurrogate._checks import spin_array
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.ising import Ising
from qsurrogate.proposals.trotter import Layered
from qsurrogate.qiskit.templates import Shape, Template, coupled

MAX_GATES = 2**21


def check_gates(shape: Shape) -> None:
    if (count := 3 * shape.layers * (shape.n + len(shape.pairs) + sum(map(len, shape.terms)))) > MAX_GATES:
        raise TooLargeError(f"The circuit would have about {count} gates, and the limit is 2^21. Use fewer layers.")


def template(
    proposal: Layered, ising: Ising, *, line: bool = False, entangler: str = "cx"
) -> tuple[QuantumCircuit, Callable[[Ising, Any], dict[Any, np.ndarray]]]:
    """A parameterised circuit. It serves every model with the same terms and no further couplings.

    Args:
        proposal: a `Trotter` or a `Schedule`.
        ising: a model that has all the couplings needed.
        line: whether to route all n(n − 1)/2 couplings onto a line of qubits, with n² − 1 CNOTs in a layer.
        entangler: "cx" or "ecr", for the rotations about Z⊗…⊗Z.

    Returns:
        The circuit, in which site i is measured into bit i, and a function `values(ising, spins)`. For start states of
        shape (rows, n), that maps each parameter to its values, of shape (rows,).

    Example:
        >>> circuit, values = qs.qiskit.template(qs.proposals.Trotter(), ising := qs.Ising.zeros(2))
        >>> set(circuit.parameters) <= set(values(ising, np.ones((5, 2))))
        True
    """
    if not isinstance(proposal, Layered) or not isinstance(ising, Ising):
        raise InputError("Only a `qs.proposals.Trotter` or `Schedule` has a circuit, and it needs a `qs.Ising`.")
    proposal.space(ising.n)
    edges = None if line else coupled(ising.couplings)
    check_gates(shape := Shape.of(proposal.circuit(ising), edges, terms=ising.terms, entangler=entangler))
    built = Template(shape)

    def values(model: Ising, spins: Any) -> dict[Any, np.ndarray]:
        if (model.n, model.terms) != (shape.n, shape.terms) or {*coupled(model.couplings)} - {*shape.pairs}:
            raise InputError("This model has sites, couplings or terms that the circuit lacks. Build it again.")
        return built.values(proposal.circuit(model), spin_array("spins", spins, shape.n))

    return built.circuit, values


def circuit(proposal: Layered, ising: Ising, start: Any, **options: Any) -> QuantumCircuit:
    """The circuit of one move.

    Args:
        proposal, ising: as for `template`.
        start: the configuration that it moves from, of shape (n,).
        options: those of `template`.

    Returns:
        A circuit with no free parameter.

    Example:
        >>> ising = qs.Ising.random(jax.random.key(0), 12)
        >>> qs.qiskit.circuit(qs.proposals.Trotter(time=1.2), ising, np.ones(12), line=True).count_ops()["cx"]
        143
    """
    built, values = template(proposal, ising, **options)
    rows = values(ising, jnp.asarray(start)[None])
    return built.assign_parameters({parameter: float(row[0]) for parameter, row in rows.items()})


def qasm(proposal: Layered, ising: Ising, start: Any = None, **options: Any) -> str:
    """A circuit as OpenQASM 3.

    Args:
        proposal, ising, options: as for `template`.
        start: as for `circuit`. Without it, the template's parameters are inputs of the program.

    Returns:
        The program's text.

    Example:
        >>> qs.qiskit.qasm(qs.proposals.Trotter(), qs.Ising.zeros(2), [1, -1]).splitlines()[0]
        'OPENQASM 3.0;'
    """
    return qasm3.dumps(
        template(proposal, ising, **options)[0] if start is None else circuit(proposal, ising, start, **options)
    )
