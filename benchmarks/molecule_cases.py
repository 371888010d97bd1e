"""Molecules for the benchmarks, in ångström and hartree, with all electrons active."""

from typing import NamedTuple


class Molecule(NamedTuple):
    atoms: str  # lines of an XYZ file, with semicolons between
    basis: str = "sto-3g"
    spin: int = 0
    fci: float | None = None  # by default PySCF computes it

    def geometry(self):
        return [(symbol, tuple(map(float, place))) for symbol, *place in map(str.split, self.atoms.split(";"))]


_WATER = "O 0 0 0; H 0.2774 0.8929 0.2544; H 0.6068 -0.2383 -0.7169"

# Geometries and energies from the data files of Barrett, Malyshev and Lvovsky's naqs-for-quantum-chemistry.
PUBLISHED = {
    "NH3": Molecule(
        "N 0 0 0; H -0.4417 0.2906 0.8711; H 0.7256 0.6896 -0.1907; H 0.4875 -0.8701 0.2089", fci=-55.52114983
    ),
    "CH4": Molecule(
        "C 0 0 0; H 0.5541 0.7996 0.4965; H 0.6833 -0.8134 -0.2536; H -0.7782 -0.3735 0.6692; H -0.4593 0.3874 -0.9121",
        fci=-39.80625925,
    ),
    "N2": Molecule("N -0.556 0 0; N 0.556 0 0", fci=-107.66020642),
    "C2": Molecule("C 0 0 0; C 0 0 1.26", fci=-74.69078192),
    "H2O": Molecule(_WATER, "6-31g", fci=-76.12143812),
    "Li2O": Molecule("O 2.866 -0.25 0; Li 3.732 0.25 0; Li 2 0.25 0", fci=-87.89269325),
}
# No default was tuned to these.
FRESH = {
    "triplet-CH2": Molecule("C 0 0 0; H 0 0.9892 0.4270; H 0 -0.9892 0.4270", "6-31g", spin=2),
    "stretched-HF": Molecule("F 0 0 0; H 0 0 1.834", "6-31g"),
    "PH3": Molecule("P 0 0 0.128; H 0 1.193 -0.640; H 1.033 -0.596 -0.640; H -1.033 -0.596 -0.640"),
    "LiCl": Molecule("Li 0 0 0; Cl 0 0 2.021"),
}
LARGE = Molecule(_WATER, "cc-pvdz")
