"""Hamiltonians and observables on spins."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import check_count, check_finite, check_shape, traced
from qsurrogate._pytree import Pytree, static
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising, matmul
from qsurrogate.proposals import Jump
from qsurrogate.spins import Sector, Space, packed, space_of

Word = tuple[tuple[int, str], ...]

_ROUNDING = 1e-8  # of the largest coefficient: an imaginary part below it comes from the arithmetic that made it
_PAIRS = 4096  # of configurations, on which Hermiticity is tested


class Operator(Pytree):
    """An operator, given by the configurations that it connects.

    Attributes:
        n: the number of spins.
        sector: the configurations that it acts among; None for all of them.
        levels: the values that a model receives for spin +1 and for spin −1.
        guess: g of a product state log ψ = g·v from which an RBM starts.
    """

    n: int = static()
    sector: Sector | None = static(default=None, kw_only=True)
    levels: tuple[int, int] = static(default=(1, -1), kw_only=True)
    guess: Any = dataclasses.field(default=None, kw_only=True)

    @property
    def space(self) -> Space:
        return space_of(self.sector, self.n)

    @property
    def width(self) -> int:
        """The most configurations that one is connected to."""
        return jax.eval_shape(type(self).connections, self, jax.ShapeDtypeStruct((1, self.n), jnp.int8))[1].shape[1]

    def connections(self, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each v's partners v' and ⟨v|H|v'⟩: (batch, n) -> (batch, width, n) and (batch, width)."""
        raise NotImplementedError

    def kept(self, spins: jax.Array, others: jax.Array, elements: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The connections of `spins`, without those that leave the space."""
        inside = self.space.contains(others)
        return jnp.where(inside[..., None], others, spins[:, None]), elements * inside

    def is_hermitian(self) -> bool:
        """As far as some thousand matrix elements show. An operator that is being traced is trusted."""
        return bool(traced(found := _seems_hermitian(self)) or found)

    def moves(self) -> Any:
        """Plain moves for `qs.Sampler` toward the configurations that the operator connects, or None."""
        return None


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


class PauliSum(Operator):
    """A combination of Pauli strings, grouped by the spins that they flip. Build it with `PauliSum.of`."""

    flips: jax.Array  # (groups, most flips): sites, where n marks an empty place; group 0 is the diagonal
    groups: jax.Array  # (terms,)
    signs: jax.Array  # (terms, words): the sites with Z or Y, as bits
    coefficients: jax.Array  # (terms,)
    hermitian: bool = static(default=True, kw_only=True)

    @classmethod
    def of(
        cls,
        terms: Mapping[Any, Any] | Iterable[tuple[Any, Any]],
        n: int,
        *,
        sector: Sector | None = None,
        guess: Any = None,
    ) -> PauliSum:
        """Builds the sum, with every term kept however small.

        Args:
            terms: pairs of a Pauli string and its coefficient, which may be complex. A string is written "X0 Z3", or
                ((0, "X"), (3, "Z")) as in OpenFermion. The empty one is the identity.
            n: the number of spins, which may exceed the highest site named.
            sector: one that the operator conserves, and in which it then acts.
            guess: of shape (n,); see `Operator`.

        Returns:
            The operator. Only a Hermitian one can serve as a Hamiltonian.

        Example:
            >>> PauliSum.of({"X0 X1": 1, "Y0 Y1": 1, "": 0.5}, 2, sector=Sector(2, 1)).width
            2
        """
        space_of(sector, check_count("n", n))
        if guess is not None:
            check_shape("guess", guess := jnp.asarray(guess), (n,))
            check_finite("guess", guess)
        merged: dict[Word, complex] = collections.defaultdict(complex, {(): 0})
        for string, coefficient in terms.items() if isinstance(terms, Mapping) else terms:
            merged[pauli_word(string, n)] += complex(coefficient)
        values = np.array(list(merged.values()))
        check_finite("terms", values)
        size = np.abs(values[1:]).max(initial=0)
        hermitian = bool(np.abs(values.imag).max() <= _ROUNDING * size)
        flipped = [tuple(site for site, letter in word if letter != "Z") for word in merged]
        numbers = {sites: number for number, sites in enumerate(dict.fromkeys(flipped))}
        most = max(1, *map(len, numbers))
        signs = np.ones((len(merged), n), np.int8)
        for row, word in zip(signs, merged, strict=True):
            row[[site for site, letter in word if letter != "X"]] = -1
        phases = np.array([(1, -1j, -1, 1j)[sum(letter == "Y" for _, letter in word) % 4] for word in merged])
        operator = cls(
            n,
            jnp.asarray([sites + (n,) * (most - len(sites)) for sites in numbers], jnp.int32),
            jnp.asarray([numbers[sites] for sites in flipped], jnp.int32),
            jax.jit(packed)(signs),
            jnp.asarray((values.real if hermitian else values) * phases),
            hermitian=hermitian,
            sector=sector,
            guess=guess,
        )
        if sector and _largest_outside(operator, sector.examples(64)) > 1e-6 * size:
            raise InputError(f"The operator does not conserve {sector}. Leave the sector out.")
        return operator

    def _masks(self) -> jax.Array:
        return (self.flips[:, :, None] == jnp.arange(self.n)).any(1)

    def is_hermitian(self) -> bool:
        return self.hermitian

    def moves(self) -> Any:
        return jax.tree_util.Partial(_jump, Jump(jnp.where(self._masks(), -1, 1), sector=self.sector))

    def _unprojected(self, spins: jax.Array) -> jax.Array:
        counts = jax.lax.population_count(self.signs[:, :, None] & packed(spins).T)
        odd = sum(jnp.unstack(counts, axis=1)) & 1
        values = jnp.where(odd, -self.coefficients[:, None], self.coefficients[:, None])
        return jax.ops.segment_sum(values, self.groups, len(self.flips))

    def _inside(self, spins: jax.Array) -> jax.Array:
        inside = jnp.ones((len(self.flips), len(spins)), bool)
        for where, _ in self.sector.groups() if self.sector else ():
            inside &= matmul(self._masks()[:, where].astype(jnp.float32), spins.T[where].astype(jnp.float32)) == 0
        return inside

    def elements(self, spins: jax.Array) -> jax.Array:
        """⟨v|H|v with a group's spins flipped⟩, of shape (groups, batch)."""
        return jnp.where(self._inside(spins), self._unprojected(spins), 0)

    def connections(self, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
        flipped = self._masks() & self._inside(spins).T[:, :, None]
        return jnp.where(flipped, -spins[:, None], spins[:, None]), self.elements(spins).T


def _jump(jump: Jump, key: jax.Array, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jump.move(key, Ising.zeros(spins.shape[1]), spins, None)[0], jnp.zeros(len(spins))


@jax.jit
def _seems_hermitian(operator: Operator) -> jax.Array:
    """Whether ⟨v|H|v'⟩ = ⟨v'|H|v⟩* for random v, with v' from each place among their partners in turn."""

    def compare(drawn: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        v, number = drawn
        (others,), (elements,) = operator.connections(v[None])
        partner = others[number % len(others)]
        (returns,), (backward,) = operator.connections(partner[None])
        there, back = elements.sum(where=(others == partner).all(1)), backward.sum(where=(returns == v).all(1))
        diagonal = elements.sum(where=(others == v).all(1))
        # A large constant must not hide a small term.
        size = jnp.where((partner == v).all(), 0, abs(there)) + 1e-6 * abs(diagonal)
        return abs(there - back.conj()) + abs(diagonal.imag), size

    spins = operator.space.random(jax.random.key(0), _PAIRS)
    gaps, sizes = jax.lax.map(compare, (spins, jnp.arange(_PAIRS)), batch_size=16)
    return gaps.max() <= 1e-5 * sizes.max()


@jax.jit
def _largest_outside(operator: PauliSum, spins: jax.Array) -> jax.Array:
    return jnp.abs(jnp.where(operator._inside(spins), 0, operator._unprojected(spins))).max()


def pauli_word(string: Any, n: int) -> Word:
    pairs = string
    if isinstance(string, str):
        if not re.fullmatch(r"(\s*[XYZ]\d+)*\s*", string):
            raise InputError(f'A Pauli string is written like "X0 Y1 Z5", unlike {string!r}.')
        pairs = [(site, letter) for letter, site in re.findall(r"([XYZ])(\d+)", string)]
    word = tuple(sorted((int(site), letter) for site, letter in pairs))
    if len(dict(word)) < len(word) or not all(0 <= site < n and letter in ("X", "Y", "Z") for site, letter in word):
        raise InputError(f"A Pauli string puts X, Y or Z on distinct sites below {n}, unlike {string!r}.")
    return word


def check_hermitian(hamiltonian: Operator) -> None:
    if not hamiltonian.is_hermitian():
        raise InputError("The Hamiltonian is not Hermitian. Look for a term whose conjugate is missing.")
