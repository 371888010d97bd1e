"""From a geometry to the integrals of an active space."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import optimize

from qsurrogate._checks import check_count, check_range
from qsurrogate.chemistry import meanfield
from qsurrogate.chemistry.integrals import Integrals, check_orbitals
from qsurrogate.errors import InputError

_NOISE = 1e-10  # hartree. Hartree-Fock leaves this much in integrals that vanish by symmetry


def molecule(
    atoms: meanfield.Atoms,
    *,
    basis: str = "sto-3g",
    ecp: str | None = None,
    charge: int | None = None,
    spin: int | None = None,
    frozen: int = 0,
    active: int | Sequence[int] | Callable[[Any], Sequence[int]] | None = None,
    like: Integrals | None = None,
) -> Integrals:
    """Integrals over restricted Hartree-Fock orbitals, which are the same in every process.

    Orbitals are counted from 0: those that a core potential replaces, then the doubly occupied, the singly occupied and
    the empty ones, each in order of energy.

    Args:
        atoms: pairs of an element and a position in ångström.
        basis: a name that PySCF knows.
        ecp: the name of a core potential; by default the one that the basis assumes, if any.
        charge: by default what the file of `read_xyz` says, or 0.
        spin: electrons with spin up minus those with spin down; by default what that file says, or 0 or 1.
        frozen: how many of the first orbitals stay doubly occupied.
        active: how many orbitals after those are kept; by default all. Or their numbers, or a function from PySCF's
            mean field to its columns.
        like: integrals of a nearby geometry. Orbitals take their order and signs, so that a state trained
            there is a good start here.

    Returns:
        The `Integrals` of the active orbitals, of which there may be 32.

    Example:
        >>> round(qs.chemistry.molecule([("He", (0, 0, 0)), ("H", (0, 0, 0.775))], charge=1).hartree_fock, 4)
        -2.842
    """
    from pyscf import ao2mo, lib, mcscf
    from pyscf.data.nist import AU2DEBYE

    mol = meanfield.build(atoms, basis, ecp, charge, spin)
    replaced = sum(map(mol.atom_nelec_core, range(mol.natm))) // 2
    if 0 < check_count("frozen", frozen, minimum=0) < replaced:
        raise InputError(
            f"`frozen` includes the {replaced} orbitals that core potentials replace. To freeze {frozen} more, pass "
            f"{frozen + replaced}."
        )
    frozen = max(frozen, replaced)
    if isinstance(active, int | float | np.number):
        active = range(frozen, frozen + check_count("active", active))
    check_orbitals(0 if callable(active) else replaced + mol.nao - frozen if active is None else len(active))
    # Threads add in no fixed order, and the last digits would differ from run to run.
    with lib.with_omp_threads(1):
        field = meanfield.solve(mol)
        sizes, axes = np.linalg.eigh(field.get_ovlp())
        root = axes * np.sqrt(sizes.clip(0)) @ axes.T
        field.mo_coeff = _canonical(field.mo_coeff, root, field.mo_energy, field.mo_occ)
        occupations = np.append(np.full(replaced, 2), field.mo_occ)
        if callable(active):
            active = [column + replaced for column in active(field)]
        chosen = _checked(range(frozen, len(occupations)) if active is None else active, frozen, occupations)
        orbitals = _aligned(field.mo_coeff[:, chosen - replaced], root, like)
        electrons = mol.nelec[0] + replaced - frozen, mol.nelec[1] + replaced - frozen
        space = mcscf.CASCI(field, len(chosen), electrons)
        core = field.mo_coeff[:, : frozen - replaced]
        one, constant = space.get_h1eff(np.hstack([core, orbitals]))
        two = ao2mo.restore(1, space.get_h2eff(orbitals), len(chosen))
    one, two = (np.where(abs(table) < _NOISE, 0, table) for table in (one, two))
    tables = np.stack([one] * 2), np.stack([two] * 3)
    positions = mol.intor("int1e_r")
    fixed = mol.atom_charges() @ mol.atom_coords() - 2 * np.trace(core.T @ positions @ core, 0, 1, 2)
    dipole = AU2DEBYE * fixed, -AU2DEBYE * orbitals.T @ positions @ orbitals
    return Integrals(float(constant), *tables, electrons, float(field.e_tot), root @ orbitals, dipole)


def _checked(active: Sequence[int], frozen: int, occupations: np.ndarray) -> np.ndarray:
    chosen, count = list(active), len(occupations)
    occupied, full = np.count_nonzero(occupations), np.count_nonzero(occupations == 2)
    check_orbitals(len(chosen))
    if not chosen or sorted({*chosen} & {*range(frozen, count)}) != sorted(chosen):
        raise InputError(f"Active orbitals must be distinct, from {frozen} to {count - 1}, unlike {chosen}.")
    if frozen > full or not {*range(frozen, occupied)} <= {*chosen}:
        raise InputError(
            f"The first {occupied} orbitals hold electrons, and must be frozen or active. At most {full} can be frozen."
        )
    return np.array(chosen)


def _canonical(orbitals: np.ndarray, root: np.ndarray, energies: np.ndarray, occupations: np.ndarray) -> np.ndarray:
    """Fixes what an eigensolver leaves to chance: signs, and rotations among degenerate orbitals.

    `root` is that of the overlap matrix. It has no inverse in a linearly dependent basis.
    """
    probe = np.sqrt(np.arange(2, len(orbitals) + 2))
    steps = np.flatnonzero((np.abs(np.diff(energies)) > 1e-7) | (np.diff(occupations) != 0)) + 1
    blocks = [(block, root @ block) for block in np.split(orbitals, steps, axis=1)]
    turned = np.hstack([block @ np.linalg.eigh(plain.T * probe @ plain)[1] for block, plain in blocks])
    return turned * np.where(probe @ root @ turned < 0, -1, 1)


def _aligned(orbitals: np.ndarray, root: np.ndarray, like: Integrals | None) -> np.ndarray:
    if like is None:
        return orbitals
    if like.orbitals is None or like.orbitals.shape != orbitals.shape:
        raise InputError("`like` must come from `molecule`, with the same basis and active space.")
    overlaps = like.orbitals.T @ root @ orbitals
    rows, columns = optimize.linear_sum_assignment(np.abs(overlaps), maximize=True)
    return orbitals[:, columns] * np.where(overlaps[rows, columns] < 0, -1, 1)


def lih(
    bond: float = 1.6, *, charge: int | None = None, spin: int | None = None, like: Integrals | None = None
) -> Integrals:
    """Lithium hydride in STO-3G.

    Args:
        bond: in ångström.
        charge, spin, like: as for `molecule`.

    Returns:
        The `Integrals` of the 4 σ orbitals, on 8 qubits.

    Example:
        >>> qs.chemistry.lih(charge=1).electrons
        (2, 1)
    """

    def sigma(field: Any) -> list[int]:
        across = field.mo_coeff[field.mol.search_ao_label(["px", "py"])]
        return np.flatnonzero(np.abs(across).max(0) < 0.5).tolist()

    check_range("bond", bond, above=0)
    return molecule([("Li", (0, 0, 0)), ("H", (0, 0, bond))], charge=charge, spin=spin, active=sigma, like=like)


def h2o(
    angle: float = 104.5,
    bond: float = 0.958,
    *,
    charge: int | None = None,
    spin: int | None = None,
    like: Integrals | None = None,
) -> Integrals:
    """Water in STO-3G, with the oxygen 1s frozen.

    Args:
        angle: in degrees.
        bond: in ångström.
        charge, spin, like: as for `molecule`.

    Returns:
        The `Integrals` of 6 orbitals, on 12 qubits.

    Example:
        >>> qs.chemistry.h2o(spin=2).electrons
        (5, 3)
    """
    check_range("bond", bond, above=0)
    check_range("angle", angle, above=0, most=180)
    y, z = bond * math.sin(math.radians(angle / 2)), bond * math.cos(math.radians(angle / 2))
    atoms = [("O", (0, 0, 0)), ("H", (0, y, z)), ("H", (0, -y, z))]
    return molecule(atoms, charge=charge, spin=spin, frozen=1, like=like)
