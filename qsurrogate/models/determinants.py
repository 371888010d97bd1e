"""Many small determinants at once. LAPACK would take them one by one."""

from typing import Any

import jax
import jax.numpy as jnp


@jax.custom_jvp
def signed_log_det(matrices: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The sign and log |det| of real matrices of shape (k, k, batch), by Householder reflections."""

    def reflect(_: jax.Array, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        rest, signs, logs = carry
        column, others = rest[:, 0], rest[:, 1:]
        length, sign = jnp.sqrt(sum(jnp.unstack(column**2))), jnp.where(column[0] < 0, -1, 1).astype(rest.dtype)
        first = column[0] + sign * length
        overlaps = sum((x[None] * row for x, row in zip(column[1:], others[1:], strict=True)), first[None] * others[0])
        shares = overlaps / jnp.maximum(length * abs(first), jnp.finfo(rest.dtype).tiny)[None]
        # Zeros take the place of the finished row and column, and later reflections leave them as they are.
        rest = jnp.pad(others[1:] - column[1:, None] * shares[None], ((0, 1), (0, 1), (0, 0)))
        return rest, signs * sign, logs + jnp.log(length)

    ones = jnp.ones_like(matrices[0, 0])  # Under `shard_map`, these must vary over devices as the matrices do.
    return jax.lax.fori_loop(0, len(matrices), reflect, (matrices, ones, 0 * ones))[1:]


@signed_log_det.defjvp
def _derivative(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> Any:
    signs, logs = signed_log_det(*primals)
    inverses = jnp.linalg.inv(jnp.moveaxis(primals[0], 2, 0)).T
    inverses = jnp.where(jnp.isfinite(inverses), inverses, 0)  # A singular matrix has an amplitude of zero.
    return (signs, logs), (jnp.zeros_like(signs), jnp.sum(inverses * tangents[0], (0, 1)))
