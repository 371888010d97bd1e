"""Preset spin models."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import check_count, check_finite, traced
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.spins import Sector
from qsurrogate.vmc.paulis import PauliSum

MAX_SITES = 1024


def _ring(sites: int) -> list[tuple[int, int]]:
    if check_count("sites", sites, minimum=2) > MAX_SITES:
        raise TooLargeError(f"A preset ring has {MAX_SITES} sites at most, but `sites` is {sites}.")
    return [(site, (site + 1) % sites) for site in range(sites)]


def xxz(sites: int, delta: Any, *, sector: Sector | None = None) -> PauliSum:
    """H = Σ (XX + YY + Δ ZZ) on a ring.

    Spin helices of pitch k, the wave number nearest π, are ground states of every magnetisation at Δ = cos k.
    Below that the ring is polarised, and above it the magnetisation is least. The helix is also the guess: on
    an even ring it is Marshall's sign.

    Args:
        sites: of the ring.
        delta: Δ. JAX may trace it.
        sector: by default that of the ground state. Under `jit` or `vmap` Δ cannot choose it, so the magnetisation
            is least, and the coefficients are NaN if Δ ≤ cos k.

    Returns:
        The Hamiltonian.

    Example:
        >>> xxz(4, delta=1).space.size, xxz(4, delta=-2).space.size
        (6, 1)
    """
    bonds, pitch = _ring(sites), 2 * math.pi * (sites // 2) / sites
    polarised = _real("delta", delta) <= math.cos(pitch)
    if traced(polarised) and not sector:
        delta = delta * jnp.where(polarised, jnp.nan, 1)
    home = sector or Sector(sites, 0 if not traced(polarised) and polarised else sites // 2)
    terms = [(f"{p}{i} {p}{j}", delta if p == "Z" else 1) for i, j in bonds for p in "XYZ"]
    guess = 0.5j * (pitch * np.arange(sites) % (2 * math.pi))
    return PauliSum.of(terms, sites, sector=home, guess=guess).replace(presumed=not sector)


def transverse_ising(sites: int, field: Any) -> PauliSum:
    """H = −Σ ZZ − h ΣX on a ring.

    Args:
        sites: of the ring.
        field: h. JAX may trace it.

    Returns:
        The Hamiltonian, on all configurations.

    Example:
        >>> transverse_ising(4, field=1).width
        5
    """
    bonds, negative = _ring(sites), _real("field", field) < 0
    terms = [term for i, j in bonds for term in ((f"Z{i} Z{j}", -1), (f"X{i}", -field))]
    phase: Any = jnp.where(negative, 0.5j * math.pi, 0) if traced(negative) else 0.5j * math.pi if negative else 0
    return PauliSum.of(terms, sites, guess=[phase] * sites)


def _real(name: str, value: Any) -> Any:
    if np.ndim(value) or np.iscomplexobj(value):
        raise InputError(f"`{name}` must be one real number, but is {value!r}.")
    check_finite(name, value)
    return value
