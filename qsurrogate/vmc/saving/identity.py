"""What must be the same for a checkpoint to belong to a run."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from qsurrogate._promotion import standard_promotion
from qsurrogate.spins import space_of
from qsurrogate.vmc.measuring.spreads import probes
from qsurrogate.vmc.operators.base import Operator
from qsurrogate.vmc.operators.paulis import PauliSum
from qsurrogate.vmc.saving.descriptions import Computed, Description, describe, difference
from qsurrogate.vmc.stepping.optimizers import FromOptax
from qsurrogate.vmc.stepping.setup import Setup

Settings = dict[str, Description]

_PROBES = 64  # configurations at which an operator and a model are evaluated


def settings(
    key: jax.Array, setup: Setup, variables: Any, tolerance: float | None, accuracy: float, restarts: int
) -> Settings:
    """Each part of a run, by the name that a message gives it. Nothing here depends on the devices."""
    hamiltonian, sampler = setup.hamiltonian, setup.sampler
    shapes = jax.eval_shape(setup.initial_variables, key) if variables is None else variables
    # Fields do not show what code does, so the model and the optimiser also run, on parameters made up for that.
    rng = np.random.RandomState(0)
    layouts = jax.eval_shape(lambda psi: psi.params, setup.wavefunction(shapes))
    params = jax.tree.map(lambda leaf: np.asarray(0.3 * rng.normal(size=leaf.shape), leaf.dtype), layouts)
    spins = rng.choice(np.array([-1, 1], np.int8), (_PROBES, hamiltonian.n))
    for where, group in hamiltonian.sector.groups() if hamiltonian.sector else ():
        spins[:, where] = np.where(rng.rand(_PROBES, group.n).argsort(1) < group.down[0], -1, 1)
    if qudits := hamiltonian.space.qudits:
        spins = np.asarray(probes(qudits))[:_PROBES]
    inside, logs, updates = _behaviour(key, setup, variables, params, spins)
    parts = {
        "seed": str(np.asarray(jax.random.key_data(key) if key.ndim == 0 else key).tolist()),
        "sector": {"space": str(qudits or space_of(hamiltonian.sector, hamiltonian.n)), "constraint": inside},
        "Hamiltonian": _hamiltonian(hamiltonian, spins),
        "model": {"module": setup.model, "output": Computed(logs), "parameters": jax.tree.map(_layout, params)},
        "start": {"variables": setup.variables if variables is None else variables},
        "precision": jax.dtypes.canonicalize_dtype(float),
        "number of samples": setup.requested[0],
        "most batches in a step": setup.most_batches,
        "number of chains": setup.requested[1],
        "proposal": sampler.surveyor.moves.proposal,
        "sampler": {
            "sweeps": sampler.sweeps,
            "second_test": sampler.second_test,
            "structure": sampler.surveyor.structure,
        },
        "optimiser": {"optimizer": setup.optimizer, "updates": Computed(updates)},
        "target": setup.target,
        "tolerance": tolerance,
        "accuracy": accuracy,
        "number of restarts": restarts,
    }
    return {name: describe(part) for name, part in parts.items()}


def differences(ours: Settings, theirs: Settings) -> list[str]:
    found = {name: difference(part, theirs.get(name, {})) for name, part in ours.items()}
    if found["sector"] is not None:  # The model then ran on other configurations.
        found["model"] = None
    return [f"{name} ({detail})" if detail else name for name, detail in found.items() if detail is not None]


def _layout(leaf: np.ndarray) -> str:
    return f"{leaf.dtype}{list(leaf.shape)}"


@jax.jit
def _behaviour(key: jax.Array, setup: Setup, variables: Any, params: Any, spins: jax.Array) -> tuple[jax.Array, ...]:
    psi = setup.wavefunction(setup.initial_variables(key) if variables is None else variables).with_params(params)
    inside, updates = setup.hamiltonian.space.contains(spins), jnp.zeros(0)
    if isinstance(setup.optimizer, FromOptax):
        optimizer, sizes = setup.optimizer.optimizer, []
        state = optimizer.init(params)
        for scale in (1, -30, 0.01):
            with standard_promotion():
                change, state = optimizer.update(optax.tree.scale(scale, params), state, params)
                sizes.append(optax.tree.norm(change))
        updates = jnp.stack(sizes)
    # A phase is known only up to whole turns, and log ψ is rounded coarsely near a node.
    return inside, jnp.exp((logs := psi(spins)) - logs.real.max().astype(logs.dtype)), updates


def _hamiltonian(operator: Operator, spins: np.ndarray) -> dict[str, Any]:
    common = {"levels": operator.levels, "guess": operator.guess}
    if not isinstance(operator, PauliSum):
        partners, elements = jax.jit(type(operator).connections)(operator, spins)
        return {
            **common,
            "operator": operator.replace(orbitals=None),
            "partners": partners,
            "elements": Computed(elements),
        }
    # The order of the terms is no part of the Hamiltonian, and a large constant must not hide a small change.
    strings = np.hstack([np.asarray(operator.flips)[np.asarray(operator.groups)], np.asarray(operator.signs)])[1:]
    constant, values = np.split(np.asarray(operator.coefficients), [1])
    order = np.lexsort(strings.T)
    return {**common, "strings": strings[order], "coefficients": values[order], "constant": constant}
