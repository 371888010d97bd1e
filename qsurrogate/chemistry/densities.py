"""Density matrices of a state of electrons, and what follows from them.

The mean of an `Electronic` operator is linear in its tables, and the density matrices are the coefficients.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate import vmc
from qsurrogate._checks import check_count
from qsurrogate.chemistry.electronic import Electronic
from qsurrogate.chemistry.integrals import Integrals, check_orbitals
from qsurrogate.errors import InputError
from qsurrogate.models import backflow
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.spins import Sector, unpacked
from qsurrogate.vmc.measuring.distinct import Distinct
from qsurrogate.vmc.measuring.partners import MOST_PARTNERS, evaluated
from qsurrogate.vmc.stepping.references import check_electrons

_SUMMED = 2**26  # configurations × partners, up to which nothing is sampled
_BATCHES = 6
_GROUPS = 16  # of chains, whose scatter gives the errors


class Properties(NamedTuple):
    """Of a state over m orbitals. `occupations`, `spin_squared` and `dipole` are None if the spins' orbitals differ.

    Attributes:
        one_body: ⟨a†ₚa_q⟩ for spin up and down, of shape (2, m, m), as PySCF's `make_rdm12s` gives them.
        two_body: ⟨a†ₚa†ᵣaₛa_q⟩ at [p, q, r, s] for up-up, up-down and down-down, of shape (3, m, m, m, m).
        occupations: of the natural orbitals, from 2 down to 0, of shape (m,).
        spin_squared: ⟨S²⟩.
        dipole: in debye, of shape (3,); None unless the integrals have one.
        errors: `Properties` that hold one standard error of each figure; zero after full summation.

    Example:
        >>> integrals, key = qs.chemistry.molecule([("H", (0, 0, 0)), ("H", (0, 0, 0.74))]), jax.random.key(0)
        >>> setup = qs.vmc.Setup.of(integrals.hamiltonian(), qs.models.Backflow())
        >>> one, two = qs.chemistry.properties(key, setup, qs.vmc.init(key, setup)).spin_summed()
        >>> round(one.trace()), two.shape
        (2, (2, 2, 2, 2))
    """

    one_body: np.ndarray
    two_body: np.ndarray
    occupations: Any
    spin_squared: Any
    dipole: Any
    errors: Any = None

    def spin_summed(self) -> tuple[np.ndarray, np.ndarray]:
        """The density matrices of PySCF's `make_rdm12`, of shapes (m, m) and (m, m, m, m)."""
        return self.one_body.sum(0), self.two_body.sum(0) + self.two_body[1].transpose(2, 3, 0, 1)


def properties(
    key: jax.Array,
    setup: vmc.Setup,
    state: vmc.State,
    integrals: Integrals | None = None,
    *,
    batches: int | None = None,
) -> Properties:
    """Measures the density matrices, the natural occupations, ⟨S²⟩ and the dipole moment.

    Args:
        key: a random key.
        setup, state: of a run with any model, on a molecule or a Hubbard model.
        integrals: those of the run, for the dipole moment. If the Hamiltonian is not theirs unchanged, they also
            say whether the two spins share their orbitals.
        batches: how many times the samples of a training step are drawn. By default a small space is summed in full,
            and a large one gets six.

    Returns:
        The `Properties`, as NumPy arrays. Of a complex state, these are the real parts.

    Example:
        >>> integrals, key = qs.chemistry.molecule([("H", (0, 0, 0)), ("H", (0, 0, 0.74))]), jax.random.key(0)
        >>> setup = qs.vmc.Setup.of(integrals.hamiltonian(), qs.models.Backflow())
        >>> found = qs.chemistry.properties(key, setup, qs.vmc.init(key, setup), integrals)
        >>> found.occupations.round().tolist(), round(found.spin_squared)
        ([2.0, 0.0], 0)
    """
    if not isinstance(state, vmc.State):
        raise InputError(f"`state` must be a `qs.vmc.State`, such as `result.state`, not a {type(state).__name__}.")
    sector, psi = check_electrons(setup.hamiltonian), setup.wavefunction(state.variables)
    check_orbitals(m := sector.n // 2)
    if integrals and (integrals.one_body.shape[-1], tuple(integrals.electrons)) != (m, sector.down):
        raise InputError(f"`integrals` must be those of the run, with {m} orbitals and {sector.down} electrons.")
    blank = Electronic(2 * m, jnp.zeros(()), jnp.zeros((2, m, m)), jnp.zeros((3, m, m, m, m)), sector=sector)
    if batches is None and sector.size * blank.width <= _SUMMED:
        spins: Any = np.asarray(sector.states())
        sizes = np.where(setup.hamiltonian.space.contains(spins), np.asarray(_logs(psi, spins)).real, -np.inf)
        weights = np.exp(2 * (sizes - sizes.max()), dtype=float)[:, None]
    else:
        spins, weights = _sampled(key, setup, state, _BATCHES if batches is None else check_count("batches", batches))
    spins, weights = spins[weights.any(1)], weights[weights.any(1)] / weights.sum(0)
    size, totals = min(len(spins), max(1, MOST_PARTNERS // blank.width)), (0.0, 0.0)
    for start in range(0, len(spins), size):
        rows = np.arange(start, start + size)
        part = _tables(blank, psi, spins[rows % len(spins)], weights[rows % len(spins)] * (rows < len(spins))[:, None])
        totals = jax.tree.map(lambda total, more: total + np.asarray(more, float), totals, part)
    (one, two), shared = totals, _has_shared_orbitals(integrals or setup.hamiltonian)

    def derived(chosen: np.ndarray) -> Properties:
        return _derived(np.tensordot(chosen, one, 1), np.tensordot(chosen, two, 1), sector, shared, integrals)

    found, *others = map(derived, np.eye(weights.shape[1]))
    errors = jax.tree.map(lambda x, *rest: np.std(rest, 0) * (len(rest) - 1) ** 0.5 if rest else 0 * x, found, *others)
    return found._replace(errors=errors)


@jax.jit
def _logs(psi: Wavefunction, spins: jax.Array) -> jax.Array:
    return Distinct.all(spins).evaluate(psi)


def _sampled(key: jax.Array, setup: vmc.Setup, state: vmc.State, batches: int) -> tuple[np.ndarray, np.ndarray]:
    """Distinct configurations, and their weights from all chains and then without each group of them.

    A few configurations hold nearly all the weight, and how often they are drawn would be most of the noise. So those
    that a quarter of the chains visit, the core, get their exact |ψ|². How often the other chains fall there gives the
    scale for the rest.
    """
    batch = jax.device_get(vmc.sample(key, setup, state, batches=batches))
    spins, places = np.unique(batch.spins.reshape(-1, batch.spins.shape[2]), axis=0, return_inverse=True)
    pilot, places = np.split(places.reshape(batch.log_weights.shape), [len(batch.spins) // 4])
    core, log_weights = np.isin(np.arange(len(spins)), pilot), batch.log_weights[len(pilot) :]
    sizes, power = np.asarray(_logs(setup.wavefunction(state.variables), spins).real, float), float(state.power)
    sizes, groups = np.exp(sizes - sizes.max()), np.arange(len(places)) % min(_GROUPS, len(places))
    weights = np.zeros((len(spins), 1 + groups.max()))
    np.add.at(weights, (places, groups[:, None]), np.exp(log_weights - log_weights.max()))
    weights = weights.sum(1, keepdims=True) - np.pad(weights, ((0, 0), (1, 0)))
    core &= sizes > 0
    scale = sizes[core] ** (power - 2) @ weights[core] / np.sum(sizes[core] ** power)
    weights[core] = np.outer(sizes[core] ** 2, scale)
    return spins, weights


@jax.jit
def _tables(blank: Electronic, psi: Wavefunction, spins: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The derivatives of Σ weight · O_loc by the two tables, for each column of `weights`."""
    logs, others, live = psi(spins), blank.packed_split(spins)[1], weights.any(1)
    wanted = jnp.broadcast_to(live[:, None], others.shape[:2])
    if isinstance(psi.model, backflow.Backflow) and others.size:
        partners = unpacked(others.reshape(wanted.size, -1), blank.n)
        wanted &= ~backflow.is_barred(psi.variables, partners.T < 0).reshape(wanted.shape)
    steps = evaluated(psi, blank.space, spins, logs, live, others, wanted) - logs[:, None] if others.size else 0
    ratios = jnp.exp(jnp.where(wanted, steps, -jnp.inf)).real.astype(float)

    def local(one: jax.Array, two: jax.Array) -> jax.Array:
        diagonal, _, elements = blank.replace(one_body=one, two_body=two).packed_split(spins)
        return diagonal + jnp.sum(elements * ratios, 1)

    return jax.lax.map(jax.vjp(local, blank.one_body, blank.two_body)[1], weights.T.astype(float))


def _has_shared_orbitals(source: Integrals | vmc.Operator) -> bool:
    if not isinstance(source, Integrals | Electronic):
        return True
    two = np.asarray(source.two_body)
    return np.allclose(two, two[1], 0, 1e-6 * abs(two).max())


def _derived(one: np.ndarray, two: np.ndarray, sector: Sector, shared: bool, integrals: Integrals | None) -> Properties:
    # The operator reads one of the two equal integrals of a pair of like spins. And a density matrix is symmetric.
    two[::2] += two[::2].transpose(0, 3, 4, 1, 2)
    one, two = (one + one.mT) / 2, (two + two.transpose(0, 2, 1, 4, 3)) / 2
    if not shared:
        return Properties(one, two, None, None, None)
    (up, down), total = sector.down, one.sum(0)
    spin_squared = float((up - down) * (up - down + 2) / 4 + down - np.einsum("pqqp", two[1]))
    dipole = integrals and integrals.dipole and integrals.dipole[0] + np.tensordot(integrals.dipole[1], total)
    return Properties(one, two, np.linalg.eigvalsh(total)[::-1], spin_squared, dipole)
