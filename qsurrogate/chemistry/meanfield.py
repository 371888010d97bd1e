"""From atoms to a stable Hartree-Fock state, through PySCF."""

import contextlib
import numbers
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg, spatial

from qsurrogate._checks import check_finite
from qsurrogate.chemistry.geometry import MAX_BASIS_FUNCTIONS, Geometry, check_atoms, element
from qsurrogate.errors import InputError, TooLargeError

Atoms = Sequence[tuple[str, Sequence[float]]]

_DESCENTS = 10
_CORE_SHARE = 0.85  # of a 1s energy. Even minimal bases reach more, and those made for a core potential less


def build(atoms: Atoms, basis: str, ecp: str | None, charge: int | None, spin: int | None) -> Any:
    """PySCF's molecule, with the core potentials that the basis assumes."""
    from pyscf import gto
    from pyscf.lib.exceptions import BasisNotFoundError

    if isinstance(atoms, str) or not atoms or any(len(atom) != 2 or np.shape(atom[1]) != (3,) for atom in atoms):
        raise InputError('`atoms` must be pairs like ("H", (0, 0, 0.74)), not a string. Read a file with `read_xyz`.')
    if isinstance(atoms, Geometry):
        charge, spin = atoms.setting("charge", charge), atoms.setting("spin", spin)
    for name, value in {"charge": charge, "spin": spin}.items():
        if value is not None and not isinstance(value, numbers.Integral):
            raise InputError(f"`{name}` must be an integer, but is {value!r}.")
    if not isinstance(ecp, str | None):
        raise InputError(f"`ecp` must be one name, which applies to each element that it covers, but is {ecp!r}.")
    check_atoms(len(atoms))
    symbols, positions = [element(str(atom[0])) for atom in atoms], np.array([atom[1] for atom in atoms], float)
    check_finite("atoms", positions)
    if len(atoms) > 1 and spatial.distance.pdist(positions).min() < 0.1:
        raise InputError("Two atoms are less than 0.1 ångström apart.")
    try:
        with warnings.catch_warnings(action="ignore"):
            potentials = {symbol: found for symbol in set(symbols) if (found := _potential(symbol, basis, ecp))}
            atom = list(zip(symbols, positions, strict=True))
            mol = gto.M(atom=atom, basis=basis, ecp=potentials, spin=None, verbose=0)
    except (BasisNotFoundError, KeyError) as error:
        raise InputError(f"PySCF has no basis {basis!r} for these elements.") from error
    if "gth" in str(basis).lower():
        raise InputError(f"The basis {basis!r} assumes a core potential for crystals. Choose one for molecules.")
    if ecp and not potentials:
        raise InputError(f"PySCF has no core potential {ecp!r} for these elements.")
    if mol.nao > MAX_BASIS_FUNCTIONS:
        raise TooLargeError(f"{mol.nao} basis functions are more than the limit of {MAX_BASIS_FUNCTIONS}.")
    for symbol in sorted({*symbols} - {"H", "He", *potentials}):
        _check_core(mol, symbols.index(symbol))
    electrons = mol.nelectron - (charge := charge or 0)
    spin = electrons % 2 if spin is None else spin
    if not 0 <= spin <= electrons or (electrons - spin) % 2 or not electrons:
        raise InputError(f"With charge {charge} there are {electrons} electrons, which cannot have spin {spin}.")
    if (electrons + spin) // 2 > mol.nao:
        raise InputError(f"{mol.nao} orbitals cannot hold {(electrons + spin) // 2} electrons of one spin.")
    mol.charge, mol.spin = charge, spin
    return mol


def _potential(symbol: str, basis: Any, ecp: str | None) -> Any:
    """PySCF keeps most potentials under the name of their basis, and the others under that of its family."""
    from pyscf import gto

    name = re.sub("[-_ ]", "", str(basis).lower())
    families = {r"^(ccecp(?:he|reg|28|36)?).+": r"\1", "^bfd.+": "bfd", "^(?:aug)?ccp(?:wc)?v.zpp$": "ccpvdzpp"}
    for pattern, family in families.items():
        name = re.sub(pattern, family, name)
    with contextlib.suppress(RuntimeError, KeyError, OSError):
        return gto.basis.load_ecp(ecp or name, symbol)
    return None


def _check_core(mol: Any, atom: int) -> None:
    """Refuses an atom with no potential whose functions cannot hold a 1s electron."""
    z, shells = mol.atom_charge(atom), tuple(mol.aoslice_by_atom()[atom, :2]) * 2
    with mol.with_rinv_at_nucleus(atom):
        overlap, kinetic, near = (mol.intor(f"int1e_{name}", shls_slice=shells) for name in ("ovlp", "kin", "rinv"))
    if linalg.eigvalsh(kinetic - z * near, overlap)[0] > -_CORE_SHARE * z**2 / 2:
        raise InputError(
            f"The basis {mol.basis!r} has no core functions for {mol.atom_symbol(atom)}, so it assumes a core "
            "potential. Name that with `--ecp` or `ecp=`, or choose another basis."
        )


def solve(mol: Any) -> Any:
    """Restricted Hartree-Fock at a minimum. Its orbitals are in order of occupation, and then of energy."""
    from pyscf import scf
    from pyscf.scf import stability

    field = scf.RHF(mol).run(conv_tol=1e-11, chkfile=None)
    for _ in range(_DESCENTS):
        start = field.mo_coeff
        if field.converged:
            if mol.nelectron == 1 or not np.ptp(field.mo_occ):
                break
            # With symmetry, the search would start from the gradient, which in an atom is exactly zero.
            analyse = stability.rohf_internal if mol.spin else stability.rhf_internal
            start, stable = analyse(field, with_symmetry=False, return_status=True)
            if stable:
                break
        field = field.newton().run(start, field.mo_occ).undo_soscf()
    else:
        cause = "found no stable solution" if field.converged else "did not converge"
        raise InputError(f"Hartree-Fock {cause}. Check the geometry, the charge and the spin.")
    order = np.lexsort((field.mo_energy, -field.mo_occ))
    field.mo_coeff, field.mo_energy, field.mo_occ = (
        field.mo_coeff[:, order],
        field.mo_energy[order],
        field.mo_occ[order],
    )
    return field
