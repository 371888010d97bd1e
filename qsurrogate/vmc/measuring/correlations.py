"""Two-point functions of all pairs of sites from one batch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate import sampling
from qsurrogate._arrays import matmul
from qsurrogate._checks import check_finite, real_array
from qsurrogate.errors import InputError
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.vmc.measuring.averages import LogPsi
from qsurrogate.vmc.measuring.estimates import Estimate
from qsurrogate.vmc.measuring.local import Row
from qsurrogate.vmc.measuring.samples import LocalValues, Samples, checked_batch


def correlations(log_psi: LogPsi, params: Any, batch: sampling.Batch, axes: str = "Z") -> Estimate:
    """Estimates ⟨σᵢσⱼ⟩ for every pair of sites, in Pauli matrices and with no mean taken off.

    Args:
        log_psi, params, batch: as for `average`.
        axes: the components that are summed: "Z" gives ⟨ZᵢZⱼ⟩, and "XYZ" the scalar product. With X or Y, the model
            is evaluated n²/2 times for each sample.

    Returns:
        An `Estimate` of real arrays of shape (n, n). It can be differentiated as that of `average` can.

    Example:
        >>> def uniform(params, spins):
        ...     return jnp.zeros(len(spins))
        >>> space = qs.Sector(4, 2)
        >>> batch = qs.sampling.Batch(space.states()[:, None], jnp.zeros((6, 1)), space=space)  # a full summation
        >>> qs.vmc.correlations(uniform, None, batch, "XYZ").mean[0].round(3).tolist()
        [3.0, 1.0, 1.0, 1.0]
    """
    return _correlations(Wavefunction.of(log_psi, params), _of_qubits(batch), _checked(axes))


def structure_factor(
    log_psi: LogPsi, params: Any, batch: sampling.Batch, wavevectors: Any, positions: Any = None, axes: str = "Z"
) -> Estimate:
    """Estimates S(q) = Σᵢⱼ exp(iq·(rᵢ − rⱼ)) ⟨σᵢσⱼ⟩ / n, in Pauli matrices.

    Args:
        log_psi, params, batch: as for `average`.
        wavevectors: of shape (..., d), or of any shape if the positions are numbers.
        positions: of the sites, of shape (n, d) or (n,). By default a chain with unit spacing.
        axes: as for `correlations`.

    Returns:
        An `Estimate` of real arrays, with one entry for each wavevector.

    Example:
        >>> def uniform(params, spins):
        ...     return jnp.zeros(len(spins))
        >>> space = qs.Sector(4, 2)
        >>> batch = qs.sampling.Batch(space.states()[:, None], jnp.zeros((6, 1)), space=space)  # a full summation
        >>> qs.vmc.structure_factor(uniform, None, batch, [0, jnp.pi], axes="XYZ").mean.round(3).tolist()
        [6.0, 2.0]
    """
    batch = _of_qubits(batch)
    n = batch.spins.shape[2]
    waves = real_array("wavevectors", wavevectors).astype(float)
    places = real_array("positions", np.arange(n) if positions is None else positions).astype(float)
    check_finite("geometry", {"wavevectors": waves, "positions": places})
    if places.ndim == 1:
        waves, places = waves[..., None], places[:, None]
    if places.shape != (n, *waves.shape[-1:]):
        raise InputError(
            f"`positions` must have shape ({n}, d) and `wavevectors` (..., d), unlike {places.shape} and {waves.shape}."
        )
    angles = matmul(places, waves.reshape(-1, places.shape[1]).T)
    found = _structure_factor(Wavefunction.of(log_psi, params), batch, angles, _checked(axes))
    return Estimate(*(field.reshape(waves.shape[:-1]) for field in found))


def _of_qubits(batch: Any) -> sampling.Batch:
    batch = checked_batch("batch", batch)
    if batch.space.qudits and set(batch.space.qudits.counts) != {2}:
        raise InputError("Pauli matrices need two levels on every site. Give `average` a list of operators instead.")
    return batch


def _checked(axes: str) -> str:
    if not isinstance(axes, str) or not axes or not set(axes) <= set("XYZ") or len(set(axes)) < len(axes):
        raise InputError(f'`axes` must name some of X, Y and Z once each, as "Z" and "XYZ" do, but is {axes!r}.')
    return axes


def _pairs(psi: Wavefunction, samples: Samples, batch: Any, axes: str) -> Callable[[jax.Array], LocalValues]:
    """From a shift d to the local values of the pairs (i, i + d), of shape (rows, n)."""
    n = batch.space.n

    @jax.checkpoint
    def shifted(shift: jax.Array) -> LocalValues:
        flipped = jnp.eye(n, dtype=bool) ^ jnp.roll(jnp.eye(n, dtype=bool), shift, 1)

        def some(spins: jax.Array, logs: jax.Array) -> LocalValues:
            zz = (spins * jnp.roll(spins, -shift, 1)).astype(float)
            elements = ratios = jnp.zeros((zz.size, 0))
            if axes != "Z":
                others = jnp.where(flipped[None], -spins[:, None], spins[:, None])
                inside = batch.space.contains(others)
                others = jnp.where(inside[..., None], others, spins[:, None])
                ratios = jnp.exp(psi(others) - logs[:, None]).reshape(-1, 1)
                elements = jnp.where(inside, int("X" in axes) - int("Y" in axes) * zz, 0).reshape(-1, 1)
            local = LocalValues.of(Row.of(int("Z" in axes) * zz.ravel(), elements, ratios))
            return LocalValues(*(column.reshape(zz.shape) for column in local))

        return samples.distinct.map(some, max(1, 2**14 // n), samples.logs)

    return shifted


def _means(samples: Samples, local: LocalValues, reach: Any) -> Estimate:
    return jax.vmap(lambda column: samples.mean(column, True, 2 * reach / samples.log_weights.size), 1)(local)


@jax.jit(static_argnums=2)
def _correlations(psi: Wavefunction, batch: Any, axes: str) -> Estimate:
    samples, n = Samples.of(psi, batch), batch.space.n
    pairs = _pairs(psi, samples, batch, axes)
    found = jax.lax.map(jax.checkpoint(lambda shift: _means(samples, pairs(shift), 1)), 1 + jnp.arange(n // 2))
    i, j = np.indices((n, n))
    forward = (j - i) % n <= n // 2
    where = np.where(forward, j - i, i - j) % n, np.where(forward, i, j)
    own = Estimate(len(axes), 0, 0, samples.log_weights.size)
    return jax.tree.map(lambda rows, first: jnp.vstack([jnp.full(n, first, rows.dtype), rows])[where], found, own)


@jax.jit(static_argnums=3)
def _structure_factor(psi: Wavefunction, batch: Any, angles: jax.Array, axes: str) -> Estimate:
    samples, n = Samples.of(psi, batch), batch.space.n
    pairs = _pairs(psi, samples, batch, axes)

    def add(total: LocalValues, shift: jax.Array) -> tuple[LocalValues, None]:
        # Half-way round, each pair comes twice.
        factors = jnp.cos(angles - jnp.roll(angles, -shift, 0)) * jnp.where(2 * shift == n, 1.0, 2.0) / n
        scales = LocalValues(factors, factors, factors, abs(factors))
        parts = jax.tree.map(lambda x, y: matmul(x, y.astype(x.dtype)), pairs(shift), scales)
        return jax.tree.map(jnp.add, total, parts), None

    own = jnp.full((len(samples.logs), angles.shape[1]), len(axes), float)
    start = LocalValues(own.astype(complex), own.astype(complex), 0 * own, own)
    return _means(samples, jax.lax.scan(add, start, 1 + jnp.arange(n // 2))[0], 2)
