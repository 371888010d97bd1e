"""Preset models on a lattice."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import check_count, check_finite, traced
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.lattices import MAX_SITES, Lattice
from qsurrogate.spins import Sector
from qsurrogate.vmc.operators.paulis import PauliSum

# The J2 up to which the ground state has about the signs that it has at 0: the Majumdar-Ghosh point, and the
# onset of stripes. Classical spins turn sooner.
_SAME_SIGNS = {"chain": 0.5, "square": 0.6, "triangular": 0.15}


def xxz(sites: int | Lattice, delta: Any, *, sector: Sector | None = None) -> PauliSum:
    """H = Σ (XX + YY + Δ ZZ) over nearest neighbours.

    On a ring, spin helices of pitch k, the wave number nearest π, are ground states of every magnetisation at
    Δ = cos k. Below that the ring is polarised, and above it the magnetisation is least. The helix is also the
    guess: on an even ring it is Marshall's sign. Any other lattice with two sublattices turns at Δ = −1, and a
    frustrated one has no default sector.

    Args:
        sites: a `qs.Lattice`, or the number of sites of a ring.
        delta: Δ. JAX may trace it.
        sector: by default that of the ground state. Under `jit` or `vmap` Δ cannot choose it, so the magnetisation
            is least, and the coefficients are NaN if Δ ≤ cos k.

    Returns:
        The Hamiltonian.

    Example:
        >>> qs.vmc.xxz(4, delta=1).space.size, qs.vmc.xxz(4, delta=-2).space.size
        (6, 1)
    """
    lattice = _lattice(sites)
    n, ring = lattice.n, lattice == Lattice(lattice.n)
    pitch, known = 2 * math.pi * (n // 2) / n if ring else math.pi, ring or has_sign_rule(lattice, 0)
    polarised = _real("delta", delta) <= math.cos(pitch)
    if traced(polarised) and known and not sector:
        delta = delta * jnp.where(polarised, jnp.nan, 1)
    home = sector or (Sector(n, 0 if not traced(polarised) and polarised else n // 2) if known else None)
    terms = [(f"{p}{i} {p}{j}", delta if p == "Z" else 1) for i, j in lattice.bonds() for p in "XYZ"]
    guesses = {"guess": jnp.asarray(0.5j * (pitch * np.arange(n) % (2 * math.pi)))} if ring else _guesses(lattice, 0)
    return PauliSum.of(terms, n, sector=home).replace(presumed=known and not sector, **guesses)


def heisenberg(sites: int | Lattice, j2: Any = 0) -> PauliSum:
    """H = Σ σ·σ over nearest neighbours, plus J2 times that over the next nearest, in Pauli matrices.

    It acts at the least magnetisation, where every multiplet has a member. The guess is Marshall's sign where that
    holds. Elsewhere it is the spin helix of least classical energy that fits the lattice, such as 120° or stripes,
    and the collinear orders are its rivals.

    Args:
        sites: a `qs.Lattice`, or the number of sites of a ring.
        j2: J2. JAX may trace it, and the guess is then that of 0.

    Returns:
        The Hamiltonian.

    Example:
        >>> round(qs.vmc.exact_energy(qs.vmc.heisenberg(8, j2=0.5)), 6), qs.vmc.heisenberg(qs.Lattice(4, 4)).space.size
        (-12.0, 12870)
    """
    lattice, varies = _lattice(sites), traced(_real("j2", j2))
    couplings = [(1, 1), (2, j2)] if varies or j2 else [(1, 1)]
    terms = [(f"{p}{i} {p}{j}", value) for order, value in couplings for i, j in lattice.bonds(order) for p in "XYZ"]
    guesses = _guesses(lattice, 0 if varies or j2 <= _SAME_SIGNS[lattice.kind] else float(j2))
    return PauliSum.of(terms, lattice.n, sector=Sector(lattice.n, lattice.n // 2)).replace(presumed=True, **guesses)


def has_sign_rule(lattice: Lattice, j2: float) -> bool:
    """Whether the Heisenberg model's ground state has Marshall's sign, or nearly, and so its symmetry too."""
    colours = lattice.positions.sum(1) % 2
    return bool(np.diff(colours[lattice.bonds()]).all()) and j2 <= _SAME_SIGNS[lattice.kind]


def _guesses(lattice: Lattice, j2: float) -> dict[str, Any]:
    """The guess and its rivals. Quantum spins favour collinear order, since a singlet needs opposite phases."""
    # Marshall's pattern comes last.
    collinear = math.pi * (np.array(list(np.ndindex((2,) * len(lattice.sides))))[1:] @ lattice.positions.T % 2)
    if has_sign_rule(lattice, j2):
        return {"guess": jnp.asarray(0.5j * collinear[-1])}
    periods = lattice.sides if lattice.periodic else (24,) * len(lattice.sides)
    helices = 2 * math.pi * (np.array(list(np.ndindex(periods))) / periods @ lattice.positions.T % 1)
    first, second = (np.cos(np.diff(helices[:, lattice.bonds(order)])).sum((1, 2)) for order in (1, 2))
    orders = np.vstack([helices[np.argmin((first + j2 * second).round(6))], collinear])
    # Of those that a rotation or a reflection turns into each other, one is enough.
    images = np.cos(np.diff(orders[:, lattice.point_group()[:, lattice.bonds()]])).round(6)[..., 0]
    distinct = np.unique([np.unique(rows, axis=0)[0] for rows in images], axis=0, return_index=True)[1]
    guess, *rivals = 0.5j * orders[np.sort(distinct)]
    return {"guess": jnp.asarray(guess), "rivals": jnp.asarray(np.array(rivals)) if rivals else None}


def transverse_ising(sites: int | Lattice, field: Any) -> PauliSum:
    """H = −Σ ZZ − h ΣX.

    Args:
        sites: a `qs.Lattice`, or the number of sites of a ring.
        field: h. JAX may trace it.

    Returns:
        The Hamiltonian, on all configurations.

    Example:
        >>> qs.vmc.transverse_ising(4, field=1).width
        5
    """
    lattice, negative = _lattice(sites), _real("field", field) < 0
    # Each site's terms stand together, as the sums that old checkpoints hold assume.
    terms = [(i, f"Z{i} Z{j}", -1) for i, j in lattice.bonds()] + [(i, f"X{i}", -field) for i in range(lattice.n)]
    phase: Any = jnp.where(negative, 0.5j * math.pi, 0) if traced(negative) else 0.5j * math.pi if negative else 0
    ordered = [term[1:] for term in sorted(terms, key=lambda term: term[0])]
    return PauliSum.of(ordered, lattice.n, guess=[phase] * lattice.n)


def hubbard(sites: int | Lattice, u: Any, electrons: tuple[int, int] | None = None) -> PauliSum:
    """H = −Σ (c†ᵢcⱼ + c†ⱼcᵢ) over nearest neighbours and both spins, plus U Σ n↑n↓.

    The first half of the qubits hold spin up, and an occupied site is spin −1. A `Backflow` starts at the Fermi sea.

    Args:
        sites: a `qs.Lattice`, or the number of sites of a ring.
        u: U. JAX may trace it.
        electrons: how many have spin up and spin down; by default one for each site, evenly shared.

    Returns:
        The Hamiltonian, on twice as many qubits as there are sites.

    Example:
        >>> round(qs.vmc.exact_energy(qs.vmc.hubbard(6, u=0)), 6)
        -8.0
        >>> qs.vmc.hubbard(qs.Lattice(3, 2), 4, (2, 1)).space.size
        90
    """
    lattice, quarter = _lattice(sites), _real("u", u) / 4
    m, bonds = lattice.n, np.sort(lattice.bonds()).tolist()
    if 2 * m > MAX_SITES:
        raise TooLargeError(f"{m} sites need {2 * m} qubits, and the limit is {MAX_SITES}.")
    counts = ((m + 1) // 2, m // 2) if electrons is None else electrons
    if np.shape(counts) != (2,) or max(check_count("electrons", count, 0) for count in counts) > m:
        raise InputError(f"`electrons` must be two numbers from 0 to {m}, one for each spin, but is {electrons!r}.")
    terms: list[Any] = [
        ([(s + i, p), *((s + k, "Z") for k in range(i + 1, j)), (s + j, p)], -0.5)
        for s in (0, m)
        for i, j in bonds
        for p in "XY"
    ]
    for i in range(m):
        terms += [("", quarter), (f"Z{i}", -quarter), (f"Z{m + i}", -quarter), (f"Z{i} Z{m + i}", quarter)]
    # A faint potential chooses among degenerate orbitals, the same on every machine. It differs between the spins,
    # so that an open shell does not start as a pure singlet.
    hopping = 1e-5 * np.random.RandomState(0).rand(2, m, 1) * np.eye(m)
    for i, j in bonds:
        hopping[:, i, j] -= 1
    orbitals = np.linalg.eigh(hopping, "U")[1]
    orbitals *= np.sign(np.sqrt(np.arange(2, m + 2)) @ orbitals)[:, None]
    return PauliSum.of(terms, 2 * m, sector=Sector((m, m), tuple(counts))).replace(orbitals=jnp.asarray(orbitals))


def _lattice(sites: int | Lattice) -> Lattice:
    return sites if isinstance(sites, Lattice) else Lattice(sites)


def _real(name: str, value: Any) -> Any:
    if np.ndim(value) or not (traced(value) or np.asarray(value).dtype.kind in "biuf") or np.iscomplexobj(value):
        raise InputError(f"`{name}` must be one real number, but is {value!r}.")
    check_finite(name, value)
    return value
