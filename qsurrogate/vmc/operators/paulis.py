"""Sums of Pauli strings. A term is kept as c · Zᶻ Xˣ, where z and x mark sites, and Y = −i Z X."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._arrays import matmul
from qsurrogate._checks import check_count, check_finite, check_shape, traced
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.ising import Ising
from qsurrogate.proposals import Jump
from qsurrogate.spins import Sector, Space, packed, space_of
from qsurrogate.vmc.operators.base import Operator, shared_settings

Word = tuple[tuple[int, str], ...]

MAX_PRODUCT = 2**28  # pairs of terms × sites
_NEIGHBOURS = 12  # of a site in a lattice, at most
_TERMS = 2**22  # terms × configurations that are held at a time
_ROUNDING = 1e-8  # of the largest coefficient: an imaginary part below it comes from the arithmetic that made it


class PauliSum(Operator):
    """A combination of Pauli strings, grouped by the spins that they flip. Build it with `PauliSum.of`."""

    flips: jax.Array  # (groups, most flips): sites, where n marks an empty place; group 0 is the diagonal
    groups: jax.Array  # (terms,)
    signs: jax.Array  # (terms, words): the sites with Z or Y, as bits
    coefficients: jax.Array  # (terms,)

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
            terms: pairs of a Pauli string and its coefficient, which may be complex, and traced by JAX. A string is
                written "X0 Z3", or ((0, "X"), (3, "Z")) as in OpenFermion. The empty one is the identity.
            n: the number of spins, which may exceed the highest site named.
            sector: one that the operator conserves, and in which it then acts. If it does not, that is an error, or
                under `jit` every coefficient is NaN.
            guess: of shape (n,); see `Operator`.

        Returns:
            The operator. Only a Hermitian one can serve as a Hamiltonian.

        Example:
            >>> qs.vmc.PauliSum.of({"X0 X1": 1, "Y0 Y1": 1, "": 0.5}, 2, sector=qs.Sector(2, 1)).width
            2
        """
        space_of(sector, check_count("n", n))
        if guess is not None:
            check_shape("guess", guess := jnp.asarray(guess), (n,))
            check_finite("guess", guess)
        pairs = [("", 0.0), *(terms.items() if isinstance(terms, Mapping) else terms)]
        x, z = np.zeros((2, len(pairs), n), bool)
        for row, (string, _) in enumerate(pairs):
            for site, letter in pauli_word(string, n):
                x[row, site], z[row, site] = letter != "Z", letter != "X"
        given, hermitian = [value for _, value in pairs], None
        if traced(given):
            values: Any = jnp.stack([jnp.asarray(value, complex).reshape(()) for value in given])
            hermitian = not any(map(np.iscomplexobj, given)) or None
        else:
            values = np.array([complex(value) for value in given])
        return _merged(x, z, values * _phases(x, z, values), hermitian, {"sector": sector, "guess": guess})

    def adjoint(self) -> PauliSum:
        """The Hermitian conjugate.

        Example:
            >>> raising = qs.vmc.PauliSum.of({"X0": 0.5, "Y0": 0.5j}, 1)
            >>> raising.is_hermitian(), (raising + raising.adjoint()).is_hermitian()
            (False, True)
        """
        with jax.ensure_compile_time_eval():
            shared = packed(jnp.where(self._masks(), -1, 1))[self.groups] & self.signs
            odd = jax.lax.population_count(shared).sum(1) % 2 == 1
            return self.replace(coefficients=jnp.where(odd, -self.coefficients, self.coefficients).conj())

    def within(self, space: Space) -> Operator:
        home = self if space == self.space else self.replace(sector=space.sector, presumed=False, reopened=False)
        return Operator.within(home, space)

    @property
    def rows_at_a_time(self) -> int:
        return max(1, min(super().rows_at_a_time, _TERMS // len(self.groups)))

    def conserves(self, sector: Sector) -> bool:
        """As far as 64 of its configurations show."""
        return not _leaks(self.replace(sector=sector), sector.examples(64))

    def moves(self) -> Any:
        return jax.tree_util.Partial(_jump, Jump(jnp.where(self._masks(), -1, 1), sector=self.sector))

    def flipped_sets(self) -> np.ndarray:
        x, _, values = self._terms()
        return x[values != 0]

    def edges(self) -> np.ndarray | None:
        if traced(self):
            return None
        x, z, values = self._terms()
        pairs = ((x | z).sum(1) == 2) & (values != 0)
        if (x | z).sum(1).max() > 2 or not pairs.any():
            return None
        strong = pairs & (abs(values) >= np.median(abs(values[pairs])))
        found = np.unique(np.nonzero((x | z)[strong])[1].reshape(-1, 2), axis=0)
        return found if len(found) <= _NEIGHBOURS * self.n // 2 else None

    def _masks(self) -> jax.Array:
        return (self.flips[:, :, None] == jnp.arange(self.n, dtype=jnp.int32)[None, None]).any(1)

    def _unprojected(self, spins: jax.Array) -> jax.Array:
        counts = jax.lax.population_count(self.signs[:, :, None] & packed(spins).T[None])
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
        flipped = self._masks()[None] & self._inside(spins).T[:, :, None]
        return jnp.where(flipped, -spins[:, None], spins[:, None]), self.elements(spins).T

    def split(self, spins: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        others, elements = self.connections(spins)
        return elements[:, 0], others[:, 1:], elements[:, 1:]

    def packed_split(self, spins: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        elements, flipped = self.elements(spins).T, packed(jnp.where(self._masks(), -1, 1))[None]
        others = packed(spins)[:, None] ^ jnp.where(self._inside(spins).T[:, :, None], flipped, 0)
        return elements[:, 0], others[:, 1:], elements[:, 1:]

    def _terms(self) -> tuple[np.ndarray, np.ndarray, Any]:
        """x, z and c."""
        x = np.zeros((len(self.flips), self.n + 1), bool)
        np.put_along_axis(x, np.asarray(self.flips), True, 1)
        z = np.unpackbits(np.asarray(self.signs, "<u4").view(np.uint8), 1, self.n, "little").astype(bool)
        values = _numpy(self.coefficients).asarray(self.coefficients).astype(jax.dtypes.canonicalize_dtype(complex))
        return x[np.asarray(self.groups), :-1], z, values

    def _identity(self) -> Operator:
        return PauliSum.of({"": 1}, self.n).replace(**shared_settings(self, self))

    def _scaled(self, factor: Any, hermitian: bool | None) -> Operator:
        if traced((self, factor)):
            kind = complex if np.iscomplexobj(factor) else self.coefficients.dtype
            scaled = self.coefficients.astype(kind) * jnp.asarray(factor, kind)
            return self.replace(coefficients=scaled, hermitian=hermitian)
        x, z, values = self._terms()
        return _merged(x, z, values * complex(factor), hermitian, shared_settings(self, self))

    def _added(self, other: Operator, hermitian: bool | None) -> Operator:
        if not isinstance(other, PauliSum) or traced((self.flips, other.flips)):
            return Operator._added(self, other, hermitian)
        settings, (x, z, values) = shared_settings(self, other), zip(self._terms(), other._terms(), strict=True)
        return _merged(np.vstack(x), np.vstack(z), _numpy(values).concatenate(values), hermitian, settings)

    def _multiplied(self, other: Operator, hermitian: bool | None) -> Operator:
        if not isinstance(other, PauliSum) or traced((self.flips, other.flips)):
            return Operator._multiplied(self, other, hermitian)
        settings, (x, z, values) = shared_settings(self, other), zip(self._terms(), other._terms(), strict=True)
        if len(x[0]) * len(x[1]) * self.n > MAX_PRODUCT:
            raise TooLargeError(f"A product of {len(x[0])} by {len(x[1])} terms on {self.n} spins is too large.")
        signs = 1 - 2 * (x[0].astype(np.float32) @ z[1].T.astype(np.float32) % 2)
        products = _numpy(values).outer(*values) * signs.astype(values[0].dtype)
        x_both, z_both = ((left[:, None] ^ right).reshape(-1, self.n) for left, right in (x, z))
        return _merged(x_both, z_both, products.ravel(), hermitian, settings, prune=True)


def _numpy(values: Any) -> Any:
    return jnp if traced(values) else np


def _phases(x: np.ndarray, z: np.ndarray, like: Any) -> np.ndarray:
    """c over the coefficient of the Pauli string."""
    return np.array([1, -1j, -1, 1j], like.dtype)[(x & z).sum(1) % 4]


def _numbered(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first stands, in that order, and the number of each row among them."""
    bits = np.packbits(rows, 1)
    _, firsts, numbers = np.unique(bits.view(f"V{bits.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    return np.sort(firsts), firsts.argsort().argsort()[numbers]


def _merged(
    x: np.ndarray, z: np.ndarray, parts: Any, hermitian: bool | None, settings: dict[str, Any], prune: bool = False
) -> PauliSum:
    """The sum of terms of which the first is the constant. With `prune`, those that cancel are left out."""
    firsts, numbers = _numbered(np.hstack([x, z]))
    x, z, n = x[firsts], z[firsts], x.shape[1]
    if traced(parts):
        values: Any = jax.ops.segment_sum(parts, numbers, len(firsts))
    else:
        np.add.at(values := np.zeros(len(firsts), parts.dtype), numbers, parts)
        check_finite("terms", values)
        plain, rounding = values / _phases(x, z, values), max(_ROUNDING, 10 * float(np.finfo(values.dtype).eps))
        hermitian = hermitian or bool(abs(plain.imag).max() <= rounding * abs(plain[1:]).max(initial=0))
        values = plain.real * _phases(x, z, values) if hermitian else values
        kept = (values != 0) | (np.arange(len(values)) == 0) | (not prune)
        x, z, values = x[kept], z[kept], values[kept]
    # A real matrix keeps real arithmetic, which is quicker.
    real = hermitian and not _phases(x, z, values).imag.any() if traced(values) else not values.imag.any()
    values, (leaders, groups) = values.real if real else values, _numbered(x)
    flips = np.sort(np.where(x[leaders], np.arange(n), n))[:, : max(1, x.sum(1).max())]
    signs = np.packbits(np.pad(z, ((0, 0), (0, -n % 32))), 1, "little").view("<u4")
    with jax.ensure_compile_time_eval():  # The strings stay known under `jit`, so that sums can still merge them.
        arrays = map(jnp.asarray, (flips.astype(np.int32), groups.astype(np.int32), signs, values))
        operator = PauliSum(n, *arrays, hermitian=hermitian, **settings)
        leaks = operator.sector is not None and _leaks(operator, operator.sector.examples(64))
    if traced(leaks):
        return operator.replace(coefficients=values * jnp.where(leaks, jnp.nan, 1))
    if leaks:
        raise InputError(f"The operator does not conserve {operator.sector}. Leave the sector out.")
    return operator


def _jump(jump: Jump, key: jax.Array, spins: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jump.move(key, Ising.zeros(spins.shape[1]), spins, None)[0], jnp.zeros(len(spins))


@jax.jit
def _leaks(operator: PauliSum, spins: jax.Array) -> jax.Array:
    outside = jnp.abs(jnp.where(operator._inside(spins), 0, operator._unprojected(spins))).max()
    return outside > 1e-6 * jnp.abs(operator.coefficients[1:]).max(initial=0)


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
