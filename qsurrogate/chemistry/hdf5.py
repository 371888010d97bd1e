"""The files that OpenFermion's `MolecularData` saves."""

import math
import os
from typing import Any

import numpy as np

from qsurrogate._checks import check_count
from qsurrogate.chemistry.integrals import Integrals, check_orbitals
from qsurrogate.errors import InputError


def read_hdf5(path: str | os.PathLike[str], *, spin: int | None = None) -> Integrals:
    """Reads the integrals of a saved `MolecularData`.

    Args:
        path: the file.
        spin: electrons with spin up minus those with spin down; by default the file's multiplicity less one.

    Returns:
        The `Integrals` of all its orbitals, of which there may be 32.

    Example:
        >>> import openfermion
        >>> qs.chemistry.read_hdf5(f"{openfermion.config.DATA_DIRECTORY}/H2_sto-3g_singlet_0.7414.hdf5").electrons
        (1, 1)
    """
    import h5py

    if spin is not None:
        check_count("spin", spin, minimum=0)

    def entry(name: str, shape: tuple[int, ...] = ()) -> Any:
        if not isinstance(data := file.get(name), h5py.Dataset):
            raise InputError(f"{path} has no `{name}`, so OpenFermion's `MolecularData` did not save it.")
        if data.dtype == bool:  # This marks what has not been computed.
            raise InputError(f"{path} has no `{name}` yet. Run a mean-field calculation on it, and save it again.")
        if data.shape != shape or data.dtype.kind not in "iuf":
            raise InputError(f"In {path}, `{name}` must be real with shape {shape}, but is {data.dtype}{data.shape}.")
        if not np.isfinite(values := data[()]).all():
            raise InputError(f"In {path}, `{name}` is not finite.")
        return values.astype(float)

    try:
        with h5py.File(path, "r", locking=False) as file:
            check_orbitals(m := math.isqrt(getattr(file.get("one_body_integrals"), "size", 0) or 0))
            one, two = entry("one_body_integrals", (max(m, 1),) * 2), entry("two_body_integrals", (m,) * 4)
            constant, count, charge = map(entry, ("nuclear_repulsion", "n_electrons", "charge"))
            spin = entry("multiplicity") - 1 if spin is None else spin
    except (OSError, RuntimeError) as error:
        cause = os.strerror(code) if (code := getattr(error, "errno", None)) else error
        raise InputError(f"{path} cannot be read as HDF5: {cause}.") from error
    if count in (0, -charge):
        raise InputError(
            f"{path} counts no electrons, as happens with a geometry that is a string. Save it with a list of atoms."
        )
    up, down = (count + spin) / 2, (count - spin) / 2
    if up % 1 or not 0 <= down <= up <= m:
        raise InputError(f"In {path}, {count:g} electrons in {m} orbitals cannot have spin {spin:g}. Pass `--spin`.")
    # OpenFermion's entry (p, q, r, s) is (ps|qr).
    tables = np.stack([one] * 2), np.stack([two.transpose(0, 3, 1, 2)] * 3)
    return Integrals(float(constant), *tables, (int(up), int(down)))
