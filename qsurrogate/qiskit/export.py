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
    """A parameterised circuit, and `values(ising, spins)`, which gives each parameter's value for each row.

    Site i is measured into bit i. The circuit serves every model with the same terms and no further couplings.

    Args:
        line: whether to route all n(n − 1)/2 couplings onto a line of qubits, with n² − 1 CNOTs in a layer.
        entangler: "cx" or "ecr", for the rotations about Z⊗…⊗Z.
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
    """The circuit of one move from the configuration `start`. `options` are those of `template`.

    Example:
        >>> import jax, qsurrogate as qs
        >>> ising = qs.Ising.random(jax.random.key(0), 12)
        >>> circuit(qs.proposals.Trotter(time=1.2), ising, np.ones(12), line=True).count_ops()["cx"]
        143
    """
    built, values = template(proposal, ising, **options)
    rows = values(ising, jnp.asarray(start)[None])
    return built.assign_parameters({parameter: float(row[0]) for parameter, row in rows.items()})


def qasm(proposal: Layered, ising: Ising, start: Any = None, **options: Any) -> str:
    """`circuit` as OpenQASM 3 or, with no `start`, `template` with its parameters as inputs."""
    return qasm3.dumps(
        template(proposal, ising, **options)[0] if start is None else circuit(proposal, ising, start, **options)
    )
