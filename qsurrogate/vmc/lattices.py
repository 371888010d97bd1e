"""Preset spin models."""

import math

import numpy as np

from qsurrogate._checks import check_count, check_finite
from qsurrogate.errors import TooLargeError
from qsurrogate.spins import Sector
from qsurrogate.vmc.operators import PauliSum

MAX_SITES = 1024


def _ring(sites: int) -> list[tuple[int, int]]:
    if check_count("sites", sites, minimum=2) > MAX_SITES:
        raise TooLargeError(f"A preset ring has {MAX_SITES} sites at most, but `sites` is {sites}.")
    return [(site, (site + 1) % sites) for site in range(sites)]


def xxz(sites: int, delta: float) -> PauliSum:
    """H = Σ (XX + YY + Δ ZZ) on a ring, in the sector of its ground state.

    Spin helices of pitch k, the wave number nearest π, are ground states of every magnetisation at Δ = cos k.
    Below that the ring is polarised, and above it the magnetisation is least. The helix is also the guess: on
    an even ring it is Marshall's sign.
    """
    check_finite("delta", delta)
    terms = [(f"{p}{i} {p}{j}", delta if p == "Z" else 1) for i, j in _ring(sites) for p in "XYZ"]
    pitch = 2 * math.pi * (sites // 2) / sites
    sector = Sector(sites, 0 if delta <= math.cos(pitch) else sites // 2)
    return PauliSum.of(terms, sites, sector=sector, guess=0.5j * (pitch * np.arange(sites) % (2 * math.pi)))


def transverse_ising(sites: int, field: float) -> PauliSum:
    """H = −Σ ZZ − h ΣX on a ring."""
    check_finite("field", field)
    terms = [term for i, j in _ring(sites) for term in ((f"Z{i} Z{j}", -1), (f"X{i}", -field))]
    return PauliSum.of(terms, sites, guess=np.full(sites, 0.5j * math.pi if field < 0 else 0))
