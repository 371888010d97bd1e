"""Older checkpoints. Formats 1 to 3 had one attempt, and formats 1 and 2 knew their run only by a few sums."""

from typing import Any

import jax
import numpy as np
from flax import traverse_util

from qsurrogate.spins import space_of
from qsurrogate.vmc.judging.search import Search
from qsurrogate.vmc.operators.base import Operator
from qsurrogate.vmc.operators.paulis import PauliSum
from qsurrogate.vmc.operators.thinnable import Thinnable
from qsurrogate.vmc.stepping.optimizers import NaturalGradient
from qsurrogate.vmc.stepping.setup import Setup
from qsurrogate.vmc.stepping.steps import unsettled

_PREFIX = "fallback-0-"


def setups(setup: Setup, record: dict[str, Any]) -> list[Setup]:
    """Those whose checkpoints this one resumes.

    A molecule used to be a `PauliSum`. Up to format 4, the default momentum was 0.5.
    """
    optimizer, hamiltonian = setup.optimizer, setup.hamiltonian
    if isinstance(hamiltonian, Thinnable) and (record["format"] < 3 or "strings" in record["run"]["Hamiltonian"]):
        setup = setup.replace(hamiltonian=hamiltonian.paulis(), table=None)
    usual = isinstance(optimizer, NaturalGradient) and optimizer.momentum == NaturalGradient.momentum
    return (
        [setup, setup.replace(optimizer=optimizer.replace(momentum=0.5))] if usual and record["format"] < 5 else [setup]
    )


def arrays(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the power with the sampler. The variables also fill the places of the best and the kept ones."""
    latest = {name.removeprefix(_PREFIX): array for name, array in stored.items() if name.startswith(_PREFIX)}
    copies = {f"{place}-{name}": array for place in ("best", "kept") for name, array in latest.items()}
    return copies | {"power" if name == "sampler-power" else name: array for name, array in stored.items()}


def search(first: Search, progress: dict[str, Any]) -> Search:
    """The stored steps are the first attempt's."""
    return first.changed(plateau=progress["plateau"], end=progress["end"])


def variables(stored: dict[str, Any]) -> dict[str, Any]:
    """Their tree, from the names of its leaves. NNX numbers the members of a list."""
    paths = {name: name.removeprefix(_PREFIX).split("-") for name in stored if name.startswith(_PREFIX)}
    leaves = {tuple(int(key) if key.isdecimal() else key for key in path): stored[name] for name, path in paths.items()}
    return traverse_util.unflatten_dict(leaves)


def differences(theirs: dict[str, Any], key: jax.Array, setup: Setup, variables: Any, tolerance: Any) -> list[str]:
    """The proposal is left out: it was summed up together with classical moves that no longer exist."""
    hamiltonian, start = setup.hamiltonian, unsettled(key, setup, variables)
    output = jax.jit(lambda psi, spins: psi(spins).real.mean())(
        setup.wavefunction(start.variables), start.sampler.chains.spins
    )
    words = {
        "seed": str(np.asarray(jax.random.key_data(key)).tolist()),
        "space": str(space_of(hamiltonian.sector, hamiltonian.n)),
        "samples": f"{setup.n_chains} × {setup.chain_length}",
        "tolerance": str(tolerance),
    }
    trees = {
        "start": (variables, setup.variables),
        "model": output,
        "optimiser": setup.optimizer,
        "target": (setup.target.power, setup.target.alpha, setup.sampler.surveyor.structure),
    }
    same = {name: text == theirs[name] for name, text in words.items()}
    same |= {name: _agree(tree, theirs[name], 1e-6) for name, tree in trees.items()}
    same["Hamiltonian"] = any(
        _agree(elements, theirs["Hamiltonian"], 1e-6 * abs(elements).max().clip(max=1))
        for elements in _elements(hamiltonian)
    )
    return [name for name, agrees in same.items() if not agrees]


def _elements(operator: Operator) -> list[np.ndarray]:
    if not isinstance(operator, PauliSum):
        return [np.asarray(jax.jit(lambda op: op.connections(op.space.random(jax.random.key(0), 4))[1])(operator))]
    # Operators that came through OpenFermion had lost their smallest terms.
    values = np.asarray(operator.coefficients)
    return [values, np.append(values[:1], values[1:][abs(values[1:]) >= 1e-8])]


def _agree(tree: Any, sums: list[float], slack: float) -> bool:
    leaves = [np.asarray(leaf, complex).ravel() for leaf in jax.tree.leaves(tree)]
    ours = [np.cos(np.arange(len(leaf))) @ (leaf.real + 0.7 * leaf.imag) for leaf in leaves]
    return len(ours) == len(sums) and np.allclose(ours, sums, rtol=1e-6, atol=slack)
