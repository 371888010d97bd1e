"""Slater determinants whose orbitals depend on the configuration."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

from qsurrogate._arrays import gather, matmul
from qsurrogate._checks import check_count, check_finite, traced
from qsurrogate._random import random_array
from qsurrogate.errors import InputError
from qsurrogate.models.determinants import signed_log_det

COLLECTION = "reference"
_START = 0.02  # the gain of the last layer before training


class Pass(NamedTuple):
    """What the network computes for a batch, which is the last axis of every array."""

    sizes: jax.Array  # log |ψ|
    signs: jax.Array
    inputs: list[jax.Array]  # of each layer


class Backflow(nn.Module):
    """A state of fermions: one determinant for each spin, whose orbitals a dense network adjusts.

    The network reads the occupations, and gives a change of every orbital and a factor (Luo and Clark, Phys. Rev.
    Lett. 122, 226401). It starts near zero, so ψ starts at the reference: the Hartree-Fock determinant. ψ is real,
    and log ψ is complex, with a phase of 0 or π. A shell that is more than half full is described by its holes.

    The first half of the sites hold one spin. An occupied site is −1 among spins ±1, or 1 among NetKet's 0 and 1.

    Attributes:
        electrons: how many each half holds, such as NetKet's `hilbert.n_fermions_per_spin`. `qs.vmc.Setup.of` takes
            them from the Hamiltonian.
        orbitals: of the reference, as the columns of an orthogonal matrix, occupied ones first. Of shape (m, m), or
            (2, m, m) for each spin. By default those of the Hamiltonian in `qs.vmc`, and else the sites themselves.
        width: of a hidden layer.
        depth: the number of hidden layers.
        param_dtype: a real type.

    Example:
        >>> model, spins = qs.models.Backflow((1, 1)), jnp.array([[-1, 1, -1, 1], [1, -1, 1, -1]])
        >>> abs(jnp.exp(model.apply(model.init(jax.random.key(0), spins), spins))).round(1).tolist()
        [1.0, 0.0]
    """

    electrons: Sequence[int] | None = None
    orbitals: Any = None
    width: int = 96
    depth: int = 3
    param_dtype: Any = jnp.float32

    def __post_init__(self) -> None:
        # A module must be hashable.
        if self.electrons is not None:
            if np.shape(self.electrons) != (2,):
                raise InputError(f"`electrons` must be two numbers, one for each spin, but is {self.electrons!r}.")
            object.__setattr__(self, "electrons", tuple(check_count("electrons", k, 0) for k in self.electrons))
        if self.orbitals is not None:
            object.__setattr__(self, "orbitals", _checked(np.asarray(self.orbitals)))
        super().__post_init__()

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        n, dtype = jnp.shape(x)[-1], jax.dtypes.canonicalize_dtype(self.param_dtype)
        if not jnp.issubdtype(dtype, jnp.floating):
            raise InputError(f"`param_dtype` must be a real floating type, but is {self.param_dtype}.")
        if not self.has_variable(COLLECTION, "up"):
            for name, array in self._reference(n).items():
                self.put_variable(COLLECTION, name, array.astype(dtype))
        fixed = self.variables[COLLECTION]
        if n != 2 * len(fixed["up"]):
            raise InputError(f"The model has {2 * len(fixed['up'])} spin orbitals, but a configuration has {n}.")
        sizes = [n, *[check_count("width", self.width)] * check_count("depth", self.depth), n * _order(fixed) + 1]
        spreads = [0.5, *[self.width**-0.5] * (self.depth - 1), _START * self.width**-0.5]
        for number, spread in enumerate(spreads):
            shape = sizes[number + 1], sizes[number] + 1  # The last column is the bias.
            self.param(
                f"layer_{number}",
                lambda key, s=spread, shape=shape: s * random_array(jax.random.normal, key, shape, dtype),
            )
        occupied = occupations(self.variables, jnp.reshape(x, (-1, n)))
        found = network(self.variables, occupied)
        logs = jnp.where(is_barred(self.variables, occupied), -jnp.inf, found.sizes)
        return jax.lax.complex(logs, jnp.pi / 2 * (1 - found.signs)).reshape(jnp.shape(x)[:-1])

    def _reference(self, n: int) -> dict[str, jax.Array]:
        if self.electrons is None or n % 2 or max(self.electrons) > n // 2:
            raise InputError(
                f"`electrons` must say how many each half of the {n} sites holds, but is {self.electrons}."
            )
        orbitals = np.eye(n // 2) if self.orbitals is None else np.array(self.orbitals)
        if orbitals.shape[-1] != n // 2:
            raise InputError(f"{n} sites need {n // 2} `orbitals` for each spin, but there are {orbitals.shape[-1]}.")
        return reference(np.broadcast_to(orbitals, (2, n // 2, n // 2)), self.electrons, np.zeros((0, n)))


def _checked(orbitals: np.ndarray) -> Any:
    check_finite("orbitals", orbitals)
    m = orbitals.shape[-1] if orbitals.ndim else 0
    square = orbitals.shape in ((m, m), (2, m, m)) and not np.iscomplexobj(orbitals)
    if not square or not np.allclose(orbitals.mT @ orbitals, np.eye(m), atol=1e-4):
        raise InputError("`orbitals` must be a real orthogonal matrix, or one for each spin, such as `eigh` returns.")
    return tuple(tuple(map(tuple, matrix)) for matrix in np.broadcast_to(orbitals, (2, m, m)).tolist())


def reference(orbitals: Any, electrons: Sequence[int], parities: Any) -> dict[str, jax.Array]:
    """The variables that are not trained, from orbitals of shape (2, m, m).

    ψ is zero unless each set of sites in `parities` (sets, n) is as even as in the reference's typical configuration.
    """
    parts, typical = {"parities": parities}, np.zeros(orbitals.shape[:2])
    for spin, matrix, count, row in zip(("up", "down"), orbitals, electrons, typical, strict=True):
        parts |= {spin: matrix[:, :count], f"{spin}_holes": matrix[:, count:]}
        if not traced(matrix):  # Pivoting finds a large minor.
            row[linalg.qr(np.asarray(matrix)[:, :count].T, mode="r", pivoting=True)[1][:count]] = 1
    return {name: jnp.asarray(array, float) for name, array in (parts | {"typical": typical.ravel()}).items()}


def occupations(variables: Mapping[str, Any], x: jax.Array) -> jax.Array:
    """(batch, n) -> (n, batch). A row of ones is full as bits and empty as spins, so the reference decides."""
    full = not any(variables[COLLECTION][f"{spin}_holes"].size for spin in ("up", "down"))
    return jnp.where((x == 0).any(1, keepdims=True), x > 0, (x < 0) | full).T


def is_barred(variables: Mapping[str, Any], occupied: jax.Array) -> jax.Array:
    """Whether a configuration has other numbers of electrons than the reference, or another symmetry."""
    fixed = variables[COLLECTION]
    moved = occupied.astype(fixed["typical"].dtype) - fixed["typical"][:, None]
    barred = (matmul(fixed["parities"], moved) % 2 != 0).any(0)
    for spin, half in zip(("up", "down"), jnp.split(occupied, 2), strict=True):
        barred |= half.sum(0) != fixed[spin].shape[1]
    return barred


def _shell(fixed: Mapping[str, jax.Array], spin: str) -> jax.Array:
    """The orbitals of the particles, or of the holes if they are fewer."""
    return min(fixed[spin], fixed[f"{spin}_holes"], key=lambda orbitals: orbitals.shape[1])


def _order(fixed: Mapping[str, jax.Array]) -> int:
    """Of the larger determinant."""
    return max(1, *(_shell(fixed, spin).shape[1] for spin in ("up", "down")))


def network(variables: Mapping[str, Any], occupied: jax.Array, nudges: Sequence[jax.Array] | None = None) -> Pass:
    """ψ before any configuration is ruled out. `nudges` are added to the layers' outputs, to differentiate by."""
    fixed, layers = variables[COLLECTION], variables["params"]
    dtype, m, order = layers["layer_0"].dtype, len(occupied) // 2, _order(fixed)
    density = jnp.concatenate([jnp.sum(fixed[spin] ** 2, 1) for spin in ("up", "down")]).astype(dtype)
    h, inputs = occupied.astype(dtype) - density[:, None], []
    for number in range(len(layers)):
        inputs.append(h := nn.gelu(h) if number else h)
        layer = layers[f"layer_{number}"]
        h = matmul(layer[:, :-1], h) + layer[:, -1:] + (nudges[number] if nudges else 0)

    shells = [jnp.pad(x := _shell(fixed, spin), ((0, 0), (0, order - x.shape[1]))) for spin in ("up", "down")]
    changed = (h[:-1] + jnp.reshape(jnp.stack(shells), (-1, 1)).astype(dtype)).ravel()
    kind = np.int32 if changed.size < 2**31 else np.int64
    places, columns = np.arange(order, dtype=kind), jnp.arange(occupied.shape[1], dtype=kind)
    matrices, odd = [], jnp.zeros(len(columns), dtype)
    for number, spin in enumerate(("up", "down")):
        own = occupied[number * m : (number + 1) * m]
        if _shell(fixed, spin) is not fixed[spin]:  # By Jacobi's theorem, the complementary minor differs by this sign.
            own = ~own
            odd += matmul(jnp.arange(m, dtype=dtype), own.astype(dtype))
        passed = matmul(jnp.tri(m, dtype=dtype), own.astype(dtype))
        sites = jnp.sum(passed[None] <= places.astype(dtype)[:, None, None], 1, dtype=kind)
        # Single entries are gathered, since XLA would transpose everything to gather whole rows.
        entries = order * (number * m + sites.clip(max=m - 1))[:, None] + places[None, :, None]
        rows = gather(changed, entries * len(columns) + columns[None, None])
        padding = np.maximum.outer(places, places) >= _shell(fixed, spin).shape[1]
        matrices.append(jnp.where(padding[:, :, None], np.eye(order, dtype=dtype)[:, :, None], rows))
    signs, logs = (part.reshape(2, -1) for part in signed_log_det(jnp.concatenate(matrices, 2)))
    return Pass(logs[0] + logs[1] + h[-1], signs[0] * signs[1] * (1 - 2 * (odd % 2)), inputs)
