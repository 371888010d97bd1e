"""Argument checks. Shapes are always checked; values only where they are concrete."""

import numbers
from collections.abc import Iterable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate.errors import InputError, NonFiniteError


def traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def concrete(value: Any) -> np.ndarray | None:
    """The value on the host, or None if it is traced or spread over several processes."""
    if isinstance(value, jax.core.Tracer) or not getattr(value, "is_fully_addressable", True):
        return None
    return np.asarray(value)


def real_array(name: str, value: Any) -> jax.Array:
    array = jnp.asarray(value)
    if jnp.iscomplexobj(array):
        raise InputError(f"`{name}` must be real, but has dtype {array.dtype}.")
    return array.astype(array.dtype if jnp.issubdtype(array.dtype, jnp.floating) else float)


def check_shape(name: str, array: Any, shape: tuple[Any, ...]) -> None:
    """Each entry of `shape` is a length, `...` for any number of axes, or a name for a length that is not zero."""
    actual = jax.ShapeDtypeStruct(np.shape(array), np.int8)
    try:
        chex.assert_shape(actual, [None if isinstance(length, str) else length for length in shape])
        if any(isinstance(length, str) for length in shape):
            chex.assert_scalar_positive(actual.size)
    except AssertionError:
        wanted = str(shape).replace("'", "").replace("Ellipsis", "...")
        raise InputError(f"`{name}` must have shape {wanted}, but has shape {actual.shape}.") from None


def checked_log_psi(log_psi: Any, spins: jax.Array) -> jax.Array:
    if jnp.shape(log_psi) != spins.shape[:1]:
        raise InputError(
            f"The model must return one log ψ for each configuration, of shape {spins.shape[:1]}, "
            f"but returned shape {jnp.shape(log_psi)}."
        )
    return log_psi


def check_finite(name: str, tree: Any) -> None:
    for path, leaf in jax.tree.leaves_with_path(tree):
        values = concrete(leaf) if jnp.issubdtype(getattr(leaf, "dtype", float), jnp.inexact) else None
        if values is not None and not np.isfinite(values).all():
            raise NonFiniteError(
                f"`{name}{jax.tree_util.keystr(path)}` contains NaN or infinity. Pass finite values; "
                "if they come from an optimiser, lower its step size."
            )


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < minimum:
        raise InputError(f"`{name}` must be an integer of at least {minimum}, but is {value!r}.")
    return int(value)


def spin_array(name: str, value: Any, n: int | None = None) -> jax.Array:
    """A batch of configurations, of shape (batch, n), with entries ±1."""
    spins = jnp.asarray(value)
    if spins.ndim != 2 or 0 in spins.shape or n not in (None, spins.shape[1]):
        raise InputError(
            f"`{name}` must have shape (batch, {n or 'n'}), one configuration to a row, but has shape {spins.shape}."
        )
    values = concrete(spins)
    if spins.dtype.kind in "buc" or (values is not None and not (np.abs(values) == 1).all()):
        raise InputError(f"`{name}` must hold signed +1 and -1 only. Convert bits with `1 - 2 * bits`.")
    return spins


def site_numbers(sites: Iterable[Any]) -> tuple[int, ...]:
    sites = tuple(sites)
    if any(site != int(site) for site in sites):
        raise InputError(f"Sites have whole numbers, unlike {sites}.")
    return tuple(map(int, sites))


def checked_edges(edges: Iterable[Any], n: int) -> list[tuple[int, ...]]:
    pairs = [site_numbers(edge) for edge in edges]
    for pair in pairs:
        if len(pair) != 2 or pair[0] == pair[1] or min(pair) < 0 or max(pair) >= n:
            raise InputError(f"An edge joins two different sites below {n}, unlike {pair}.")
    return pairs


def check_range(name: str, value: Any, *, optional: bool = False, **bounds: float) -> None:
    """A finite number, unless it is traced. Bounds are named `above`, `least`, `most` and `below`."""
    if (optional and value is None) or (number := concrete(value)) is None:
        return
    tests = {"above": np.greater, "least": np.greater_equal, "most": np.less_equal, "below": np.less}
    real = number.shape == () and number.dtype.kind in "iuf" and np.isfinite(number)
    if not (real and all(tests[kind](number, bound) for kind, bound in bounds.items())):
        words = [f" {'at ' * (kind in ('least', 'most'))}{kind} {bound:g}" for kind, bound in bounds.items()]
        raise InputError(f"`{name}` must be a finite number{' and'.join(words)}, but is {value}.")
