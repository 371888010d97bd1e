"""The determinant at which a `Backflow` starts, and the symmetry sector that it keeps."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from qsurrogate.errors import InputError
from qsurrogate.models import backflow
from qsurrogate.spins import Sector
from qsurrogate.vmc.operators.base import Operator
from qsurrogate.vmc.stepping.sectors import known_parities


def check_electrons(hamiltonian: Operator) -> Sector:
    sector = hamiltonian.sector
    if sector is None or sector.sites != (hamiltonian.n / 2,) * 2:
        raise InputError(
            "The Hamiltonian must fix the electrons of each spin, with the orbitals of one spin first, as "
            f"`Sector((m, m), (up, down))` does. This one acts in {hamiltonian.space}."
        )
    return sector


def checked(model: backflow.Backflow, hamiltonian: Operator) -> backflow.Backflow:
    """With the Hamiltonian's electrons."""
    sector = check_electrons(hamiltonian)
    if model.electrons not in (None, sector.down):
        raise InputError(f"The model has {model.electrons} electrons, but the Hamiltonian has {sector.down}.")
    return model.clone(electrons=sector.down)


def start(model: backflow.Backflow, hamiltonian: Operator) -> dict[str, Any]:
    """The model's own orbitals, or else the Hamiltonian's, or else the determinant that its guess favours."""
    m, electrons = hamiltonian.n // 2, model.electrons or ()
    orbitals = hamiltonian.orbitals if model.orbitals is None else np.array(model.orbitals)
    if orbitals is None:
        orbitals = _filled(jnp.zeros(2 * m) if hamiltonian.guess is None else hamiltonian.guess.real)
    if orbitals.shape != (2, m, m):
        raise InputError(f"The Hamiltonian has {m} orbitals for each spin, but `orbitals` has {orbitals.shape[-1]}.")
    return backflow.reference(orbitals, electrons, known_parities(hamiltonian))


def at(fixed: dict[str, Any], spins: Any) -> dict[str, Any]:
    """The same, with one configuration as the reference."""
    electrons = [fixed[spin].shape[1] for spin in ("up", "down")]
    found = backflow.reference(_filled(np.asarray(spins)), electrons, fixed["parities"])
    return {name: array.astype(fixed[name].dtype) for name, array in found.items()}


def adopted(variables: Any, own: dict[str, Any] | None) -> Any:
    """A start with the parities of this run's `own` reference. Another Hamiltonian's might bar its ground state."""
    if variables is None or own is None:
        return variables
    fixed = variables[backflow.COLLECTION]
    return {**variables, backflow.COLLECTION: {**fixed, "parities": own["parities"].astype(fixed["typical"].dtype)}}


def _filled(levels: Any) -> Any:
    """Each spin's sites as orbitals, from the lowest level up."""
    return jnp.eye(len(levels) // 2)[jnp.argsort(jnp.reshape(levels, (2, -1)))].mT
