"""From a geometry to the integrals of an active space, through PySCF."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import linalg, optimize, spatial

from qsurrogate._checks import check_count, check_finite, check_range
from qsurrogate.chemistry.integrals import Integrals, check_orbitals
from qsurrogate.errors import InputError, TooLargeError

Atoms = Sequence[tuple[str, Sequence[float]]]

MAX_BASIS_FUNCTIONS = 400


def check_atoms(count: int) -> None:
    if count > MAX_BASIS_FUNCTIONS:
        raise TooLargeError(f"{count} atoms need more than the limit of {MAX_BASIS_FUNCTIONS} basis functions.")


def molecule(
    atoms: Atoms,
    *,
    basis: str = "sto-3g",
    charge: int = 0,
    spin: int | None = None,
    frozen: int = 0,
    active: int | Sequence[int] | Callable[[Any], Sequence[int]] | None = None,
    like: Integrals | None = None,
) -> Integrals:
    """Integrals over restricted Hartree-Fock orbitals, which are the same in every process.

    Args:
        atoms: pairs of an element and a position in ångström.
        spin: electrons with spin up minus those with spin down; by default 0 or 1.
        frozen: how many of the lowest orbitals stay doubly occupied.
        active: how many orbitals after those are kept; by default all. Or their numbers, counted from 0 in
            order of energy, or a function that finds those from PySCF's mean field.
        like: integrals of a nearby geometry. Orbitals take their order and signs, so that a state trained
            there is a good start here.
    """
    from pyscf import ao2mo, lib, mcscf, scf

    mol = _build(atoms, basis, charge, spin)
    check_count("frozen", frozen, minimum=0)
    if active is None or isinstance(active, int):
        active = range(frozen, mol.nao if active is None else frozen + check_count("active", active))
    check_orbitals(0 if callable(active) else len(active))
    # Threads add in no fixed order, and the last digits would differ from run to run.
    with lib.with_omp_threads(1):
        field = scf.RHF(mol).run(conv_tol=1e-11, chkfile=None)
        field = field if field.converged else field.newton().run()
        if not field.converged:
            raise InputError("Hartree-Fock did not converge. Check the geometry, the charge and the spin.")
        root = linalg.sqrtm(field.get_ovlp()).real
        field.mo_coeff = linalg.solve(root, _canonical(root @ field.mo_coeff, field.mo_energy, field.mo_occ))
        chosen = list(active(field) if callable(active) else active)
        check_orbitals(len(chosen))
        if not chosen or sorted({*chosen} & {*range(frozen, mol.nao)}) != sorted(chosen):
            raise InputError(f"Active orbitals must be distinct, from {frozen} to {mol.nao - 1}, unlike {chosen}.")
        electrons = mol.nelec[0] - frozen, mol.nelec[1] - frozen
        if electrons[1] < 0 or not {*range(frozen, mol.nelec[0])} <= {*chosen}:
            raise InputError(
                f"The lowest {mol.nelec[0]} orbitals hold electrons, and must be frozen or active. "
                f"At most {mol.nelec[1]} can be frozen."
            )
        orbitals = _aligned(root @ field.mo_coeff[:, chosen], like)
        coefficients = np.hstack([field.mo_coeff[:, :frozen], linalg.solve(root, orbitals)])
        space = mcscf.CASCI(field, len(chosen), electrons)
        one, constant = space.get_h1eff(coefficients)
        two = ao2mo.restore(1, space.get_h2eff(coefficients[:, frozen:]), len(chosen))
    return Integrals(float(constant), np.stack([one] * 2), np.stack([two] * 3), electrons, float(field.e_tot), orbitals)


def _build(atoms: Atoms, basis: str, charge: int, spin: int | None) -> Any:
    from pyscf import gto
    from pyscf.data.elements import ELEMENTS
    from pyscf.lib.exceptions import BasisNotFoundError

    if isinstance(atoms, str) or not atoms or any(len(atom) != 2 or np.shape(atom[1]) != (3,) for atom in atoms):
        raise InputError('`atoms` must be pairs like ("H", (0, 0, 0.74)). Read a file with `read_xyz`.')
    check_atoms(len(atoms))
    symbols, positions = (
        [str(atom[0]).capitalize() for atom in atoms],
        np.array([atom[1] for atom in atoms], float),
    )
    check_finite("atoms", positions)
    if unknown := {*symbols} - {*ELEMENTS[1:]}:
        raise InputError(f"{min(unknown)!r} is not an element.")
    if len(atoms) > 1 and spatial.distance.pdist(positions).min() < 0.1:
        raise InputError("Two atoms are less than 0.1 ångström apart.")
    electrons = sum(map(ELEMENTS.index, symbols)) - charge
    spin = electrons % 2 if spin is None else spin
    if not 0 <= spin <= electrons or (electrons - spin) % 2 or not electrons:
        raise InputError(f"With charge {charge} there are {electrons} electrons, which cannot have spin {spin}.")
    try:
        with warnings.catch_warnings(action="ignore"):
            mol = gto.M(
                atom=list(zip(symbols, positions, strict=True)),
                basis=basis,
                charge=charge,
                spin=spin,
                verbose=0,
            )
    except (BasisNotFoundError, KeyError) as error:
        raise InputError(f"PySCF has no basis {basis!r} for these elements.") from error
    if mol.nao > MAX_BASIS_FUNCTIONS:
        raise TooLargeError(f"{mol.nao} basis functions are more than the limit of {MAX_BASIS_FUNCTIONS}.")
    if mol.nelec[0] > mol.nao:
        raise InputError(f"{mol.nao} orbitals cannot hold {mol.nelec[0]} electrons of one spin.")
    return mol


def _canonical(orbitals: np.ndarray, energies: np.ndarray, occupations: np.ndarray) -> np.ndarray:
    """Fixes what an eigensolver leaves to chance: signs, and rotations among degenerate orbitals."""
    probe = np.sqrt(np.arange(2, len(orbitals) + 2))
    steps = np.flatnonzero((np.abs(np.diff(energies)) > 1e-7) | (np.diff(occupations) != 0)) + 1
    blocks = [block @ np.linalg.eigh(block.T * probe @ block)[1] for block in np.split(orbitals, steps, axis=1)]
    return np.hstack(blocks) * np.where(probe @ np.hstack(blocks) < 0, -1, 1)


def _aligned(orbitals: np.ndarray, like: Integrals | None) -> np.ndarray:
    if like is None:
        return orbitals
    if like.orbitals is None or like.orbitals.shape != orbitals.shape:
        raise InputError("`like` must come from `molecule`, with the same basis and active space.")
    overlaps = like.orbitals.T @ orbitals
    rows, columns = optimize.linear_sum_assignment(np.abs(overlaps), maximize=True)
    return orbitals[:, columns] * np.where(overlaps[rows, columns] < 0, -1, 1)


def lih(bond: float = 1.6, *, like: Integrals | None = None) -> Integrals:
    """Lithium hydride in STO-3G: 4 electrons in the 4 σ orbitals, on 8 qubits."""

    def sigma(field: Any) -> list[int]:
        across = field.mo_coeff[field.mol.search_ao_label(["px", "py"])]
        return np.flatnonzero(np.abs(across).max(0) < 0.5).tolist()

    check_range("bond", bond, above=0)
    return molecule([("Li", (0, 0, 0)), ("H", (0, 0, bond))], active=sigma, like=like)


def h2o(angle: float = 104.5, bond: float = 0.958, *, like: Integrals | None = None) -> Integrals:
    """Water in STO-3G with the oxygen 1s frozen: 8 electrons in 6 orbitals, on 12 qubits."""
    check_range("bond", bond, above=0)
    check_range("angle", angle, above=0, most=180)
    y, z = bond * math.sin(math.radians(angle / 2)), bond * math.cos(math.radians(angle / 2))
    return molecule([("O", (0, 0, 0)), ("H", (0, y, z)), ("H", (0, -y, z))], frozen=1, like=like)
