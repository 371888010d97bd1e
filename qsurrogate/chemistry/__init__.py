"""Molecular Hamiltonians. OpenFermion and PySCF are imported when they are first needed."""

from qsurrogate.chemistry.densities import Properties, properties
from qsurrogate.chemistry.fcidump import read_fcidump
from qsurrogate.chemistry.fermions import operator
from qsurrogate.chemistry.hdf5 import read_hdf5
from qsurrogate.chemistry.integrals import Integrals
from qsurrogate.chemistry.molecules import h2o, lih, molecule
from qsurrogate.chemistry.paulis import read_paulis
from qsurrogate.chemistry.scans import ScanPoint, scan
from qsurrogate.chemistry.xyz import read_xyz

__all__ = [
    "Integrals",
    "Properties",
    "ScanPoint",
    "h2o",
    "lih",
    "molecule",
    "operator",
    "properties",
    "read_fcidump",
    "read_hdf5",
    "read_paulis",
    "read_xyz",
    "scan",
]
