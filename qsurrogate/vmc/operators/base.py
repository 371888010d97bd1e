"""Hamiltonians and observables on spins, and their sums and products."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import check_count, check_finite, traced
from qsurrogate._pytree import Pytree, static
from qsurrogate.errors import InputError
from qsurrogate.spins import Constrained, FullSpace, InputValues, Sector, Space, space_of

_CONNECTIONS = 2**14  # that are held at a time
_PAIRS = 4096  # of configurations, on which Hermiticity is tested


class Operator(Pytree):
    """An operator, given by the configurations that it connects.

    Operators take `+`, `-`, `@` (or `*`) and `**`, and numbers in `+`, `-`, `*` and `/`. A result acts in the sector
    that either side has, which the other must conserve.

    Attributes:
        n: the number of spins.
        sector: the configurations that it acts among; None for all of them.
        levels: the values that a model receives for spin +1 and for spin −1, and on a straight line for others.
        guess: g of a product state log ψ = g·v from which an RBM starts.
        rivals: other such g, of shape (count, n), that `train` tries too.
        orbitals: of fermions, (2, m, m): the mean field's for each spin, occupied first. A `Backflow` starts there.
        hermitian: whether it is, if that is known.
        presumed: whether a preset chose the sector. It is then dropped beside an operator that does not share it.
        reopened: whether arithmetic may have moved the ground state out of that sector, so that all are searched.

    Example:
        >>> x, z = (qs.vmc.PauliSum.of({word: 1}, 1) for word in ("X0", "Z0"))
        >>> qs.vmc.sparse_matrix(x @ z + 2 * z - 1).toarray().real.tolist()
        [[1.0, -1.0], [1.0, -3.0]]
    """

    n: int = static()
    sector: Sector | None = static(default=None, kw_only=True)
    levels: InputValues = static(default=(1, -1), kw_only=True)
    guess: Any = dataclasses.field(default=None, kw_only=True)
    rivals: Any = dataclasses.field(default=None, kw_only=True)
    orbitals: Any = dataclasses.field(default=None, kw_only=True)
    hermitian: bool | None = static(default=None, kw_only=True)
    presumed: bool = static(default=False, kw_only=True)
    reopened: bool = static(default=False, kw_only=True)

    __array_ufunc__ = None  # A NumPy number on the left then leaves the arithmetic to this class.

    @property
    def space(self) -> Space:
        return space_of(self.sector, self.n)

    @property
    def width(self) -> int:
        """The most configurations that one is connected to."""
        return jax.eval_shape(type(self).connections, self, jax.ShapeDtypeStruct((1, self.n), self.space.dtype))[
            1
        ].shape[1]

    @property
    def rows_at_a_time(self) -> int:
        """How many configurations to ask for the connections of."""
        return max(1, _CONNECTIONS // self.width)

    def connections(self, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each v's partners v' and ⟨v|H|v'⟩: (batch, n) -> (batch, width, n) and (batch, width)."""
        raise NotImplementedError

    def split(self, spins: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """⟨v|H|v⟩, then the connections without it."""
        others, elements = self.connections(spins)
        same = (others == spins[:, None]).all(2)
        elements = elements.astype(complex if jnp.iscomplexobj(elements) else float)
        return jnp.where(same, elements, 0).sum(1), others, jnp.where(same, 0, elements)

    def packed_split(self, spins: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """`split`, with each partner as `packed` bits."""
        diagonal, others, elements = self.split(spins)
        return diagonal, jax.vmap(self.space.packed)(others), elements

    def kept(self, spins: jax.Array, others: jax.Array, elements: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The connections of `spins`, without those that leave the space."""
        inside = self.space.contains(others)
        return jnp.where(inside[..., None], others, spins[:, None]), jnp.where(inside, elements, 0)

    def within(self, space: Space) -> Operator:
        """Its part in `space`, which is all that a state in that space feels."""
        if space == self.space:
            return self
        return Projected(self.n, space, self, sector=space.sector, levels=self.levels, hermitian=self.hermitian)

    def is_hermitian(self) -> bool | None:
        """As far as some thousand matrix elements show. None if they are being traced."""
        if self.hermitian is not None or traced(self):
            return self.hermitian
        with jax.ensure_compile_time_eval():
            return bool(_seems_hermitian(self))

    def moves(self) -> Any:
        """Plain moves for `qs.Sampler` toward the configurations that the operator connects, or None."""
        return None

    def flipped_sets(self) -> np.ndarray | None:
        """Every set of sites that a term flips, as booleans of shape (sets, n), or None if they are not known."""
        return None

    def edges(self) -> np.ndarray | None:
        """The pairs of neighbouring sites, if the operator is known to be that of a lattice."""
        return None

    def _scaled(self, factor: Any, hermitian: bool | None) -> Operator:
        return Sum(self.n, self.space, (self,), (factor,), hermitian=hermitian, **shared_settings(self, self))

    def _added(self, other: Operator, hermitian: bool | None) -> Operator:
        return _joined(lambda *both: (both, (1.0, 1.0)), Sum, self, other, hermitian)

    def _multiplied(self, other: Operator, hermitian: bool | None) -> Operator:
        return _joined(lambda *both: both, Product, self, other, hermitian)

    def _identity(self) -> Operator:
        return Identity(self.n, self.space, hermitian=True, **shared_settings(self, self))

    def _reopened(self, wanted: bool) -> Operator:
        return self.replace(reopened=True) if wanted and self.presumed else self

    def __add__(self, other: Any) -> Operator:
        other = other if isinstance(other, Operator) else (self._identity() * other).replace(reopened=False)
        return self._added(other, (self.hermitian and other.hermitian) or None)

    def __mul__(self, other: Any) -> Operator:
        if isinstance(other, Operator):
            return self @ other
        if not isinstance(other, int | float | complex | np.number | np.ndarray | jax.Array) or np.ndim(other):
            raise InputError(f"An operator can be combined with an operator or one number, unlike {other!r}.")
        check_finite("factor", other)
        turns = np.iscomplexobj(other) or (not traced(negative := other.real < 0) and bool(negative))
        return self._scaled(other, (self.hermitian and not np.iscomplexobj(other)) or None)._reopened(turns)

    def __matmul__(self, other: Operator) -> Operator:
        if not isinstance(other, Operator):
            raise InputError(f"`@` needs two operators, but got a {type(other).__name__}. Use `qs.vmc.sparse_matrix`.")
        return self._multiplied(other, (self is other and self.hermitian) or None)._reopened(True)

    def __pow__(self, exponent: int) -> Operator:
        result = self._identity()
        for _ in range(check_count("exponent", exponent, minimum=0)):
            result = result._multiplied(self, self.hermitian or None)
        return result._reopened(exponent > 1)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Operator:
        return self * -1

    def __sub__(self, other: Any) -> Operator:
        return self + -other

    def __rsub__(self, other: Any) -> Operator:
        return -self + other

    def __truediv__(self, other: Any) -> Operator:
        return self * (1 / other)


class Confined(Operator):
    """An operator whose space may have a constraint beyond its sector."""

    home: Space = static()

    @property
    def space(self) -> Space:
        return self.home


class Projected(Confined):
    """`operator` without the connections that leave `home`."""

    operator: Operator

    def connections(self, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self.kept(spins, *self.operator.connections(spins))


class Identity(Confined):
    def connections(self, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
        return spins[:, None], jnp.ones((len(spins), 1))


class Sum(Confined):
    operators: tuple[Operator, ...]
    factors: tuple[Any, ...]

    def connections(self, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
        others, elements = zip(*(operator.connections(spins) for operator in self.operators), strict=True)
        scaled = [
            jnp.asarray(f, complex) * part.astype(complex) for f, part in zip(self.factors, elements, strict=True)
        ]
        return self.kept(spins, jnp.hstack(others), jnp.hstack(scaled))


class Product(Confined):
    left: Operator
    right: Operator

    def connections(self, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
        between, first = self.left.connections(spins)
        others, second = self.right.connections(between.reshape(-1, self.n))
        elements = first.reshape(-1, 1).astype(complex) * second.astype(complex)
        return self.kept(spins, others.reshape(len(spins), -1, self.n), elements.reshape(len(spins), -1))


def shared_settings(left: Operator, right: Operator) -> dict[str, Any]:
    """The sector, levels and guesses of a combination of the two."""
    if left.n != right.n:
        raise InputError(f"Operators on {left.n} and on {right.n} spins cannot be combined.")
    if _counts(left.space) != _counts(right.space):
        raise InputError("Operators on sites with different numbers of levels cannot be combined.")
    if len({x for x in (left.space.qudits, right.space.qudits) if x and not x.free.all()}) > 1:
        raise InputError(f"Operators in {left.space.qudits} and in {right.space.qudits} cannot be combined.")
    fixed = {operator.sector for operator in (left, right) if operator.sector and not operator.presumed}
    if len(fixed) > 1:
        raise InputError(f"Operators in {left.sector} and in {right.sector} cannot be combined.")
    presumed = not fixed and left.sector is not None and left.sector == right.sector
    return {
        "sector": left.sector if presumed else next(iter(fixed), None),
        "presumed": presumed,
        "reopened": presumed and (left.reopened or right.reopened),
        "levels": left.levels if right.levels == (1, -1) else right.levels,
        "guess": right.guess if left.guess is None else left.guess,
        "rivals": right.rivals if left.guess is None else left.rivals,
        "orbitals": right.orbitals if left.orbitals is None else left.orbitals,
    }


def _counts(space: Space) -> tuple[int, ...]:
    return space.qudits.counts if space.qudits else (2,) * space.n


def _joined(fields: Any, kind: Any, left: Operator, right: Operator, hermitian: bool | None) -> Operator:
    """A `Sum` or a `Product`, which evaluates its parts each time. `fields` gives its own from the two parts."""
    settings: dict[str, Any] = shared_settings(left, right) | {"presumed": False, "reopened": False}
    homes = [
        operator.space for operator in (left, right) if isinstance(operator.space, Constrained) or operator.space.qudits
    ]
    homes.sort(key=lambda home: (not isinstance(home, Constrained), home.size))
    space = homes[0] if homes else space_of(settings["sector"], left.n)
    parts = [part.within(FullSpace(part.n)) if part.presumed else part for part in (left, right)]
    joined = kind(left.n, space, *fields(*parts), hermitian=hermitian, **settings)
    for leaks in (_leaks(part, space) for part in parts if part.space != space):
        if traced(leaks):
            joined = joined._scaled(jnp.where(leaks, jnp.nan, 1), hermitian)
        elif leaks:
            raise InputError(f"One of the operators does not conserve {space}, in which the other acts.")
    return joined


@jax.jit
def _leaks(operator: Operator, space: Space) -> jax.Array:
    others, elements = operator.connections(space.random(jax.random.key(0), 64))
    return jnp.where(space.contains(others), 0, abs(elements)).max() > 1e-6 * abs(elements).max()


@jax.jit
def _seems_hermitian(operator: Operator) -> jax.Array:
    """Whether ⟨v|H|v'⟩ = ⟨v'|H|v⟩* for random v, with v' from each place among their partners in turn."""

    def compare(drawn: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        v, number = drawn
        (others,), (elements,) = operator.connections(v[None])
        partner = others[number % len(others)]
        (returns,), (backward,) = operator.connections(partner[None])
        there = elements.sum(where=(others == partner[None]).all(1))
        back = backward.sum(where=(returns == v[None]).all(1))
        diagonal = elements.sum(where=(others == v[None]).all(1))
        # A large constant must not hide a small term.
        size = jnp.where((partner == v).all(), 0, abs(there)) + 1e-6 * abs(diagonal)
        return abs(there - back.conj()) + abs(diagonal.imag), size

    spins = operator.space.random(jax.random.key(0), _PAIRS)
    gaps, sizes = jax.lax.map(compare, (spins, jnp.arange(_PAIRS)), batch_size=16)
    return gaps.max() <= 1e-5 * sizes.max()


def check_hamiltonian(name: str, hamiltonian: Any) -> Operator:
    """The operator, on the space in which its ground state is sought."""
    hamiltonian = check_operator(name, hamiltonian)
    if hamiltonian.hermitian is False:
        raise InputError("The Hamiltonian is not Hermitian. Look for a term whose conjugate is missing.")
    return hamiltonian.within(FullSpace(hamiltonian.n)) if hamiltonian.reopened else hamiltonian


def check_operator(name: str, operator: Any, space: Space | None = None) -> Operator:
    """The operator as a state in `space` feels it, with its Hermiticity settled if that can be."""
    if not isinstance(operator, Operator):
        raise InputError(
            f"`{name}` must be a `qs.vmc.Operator`, not a {type(operator).__name__}. Convert it with "
            "`qs.netket.operator`, `qs.qiskit.operator` or `qs.chemistry.operator`."
        )
    if space and operator.n != space.n:
        raise InputError(f"`{name}` must be a `qs.vmc.Operator` on {space.n} spins, but acts on {operator.n}.")
    if space and _counts(space) != _counts(own := operator.space):
        raise InputError(f"The sites of `{name}` have {_counts(own)} levels, but the state's have {_counts(space)}.")
    if space and own.qudits and not own.qudits.free.all() and own.qudits != space.qudits:
        raise InputError(f"`{name}` acts in {own.qudits}, but the state lies in {space.qudits or space}.")
    if space and operator.sector not in (None, space.sector) and not operator.presumed:
        raise InputError(f"`{name}` acts in {operator.sector}, but the state lies in {space.sector or space}.")
    operator = operator.within(space or operator.space)
    return operator if operator.hermitian is not None else operator.replace(hermitian=operator.is_hermitian())
