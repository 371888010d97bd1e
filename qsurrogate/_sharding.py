"""Chains split over axis "S" of the current mesh of devices. Importing NetKet installs such a mesh."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import PartitionSpec

_AXIS = "S"


def use_devices() -> int:
    """Splits the chains and samples of all later work over every device, as importing NetKet does.

    Call it before building a sampler or a `Setup`. A mesh that is already set stays as it is.

    Returns:
        The number of devices that share the work.

    Example:
        >>> qs.use_devices() == jax.device_count()
        True
    """
    if jax.sharding.get_abstract_mesh().empty and jax.device_count() > 1:
        jax.set_mesh(jax.make_mesh((jax.device_count(),), (_AXIS,), (jax.sharding.AxisType.Auto,)))
    return device_count()


def device_count() -> int:
    """Over which rows are split. Within `on_each_device` there is one."""
    mesh = jax.sharding.get_abstract_mesh()
    return 1 if _AXIS in mesh.manual_axes else mesh.shape.get(_AXIS, 1)


def whole_shares(count: int) -> int:
    """`count`, rounded up so that every device gets as many."""
    return -(-count // device_count()) * device_count()


def shard(array: jax.Array) -> jax.Array:
    """Splits the first axis over the devices."""
    return jax.lax.with_sharding_constraint(array, PartitionSpec(_AXIS)) if device_count() > 1 else array


def replicated(tree: Any) -> Any:
    """Gives every device the whole of each array."""
    return jax.lax.with_sharding_constraint(tree, PartitionSpec()) if device_count() > 1 else tree


def on_each_device(function: Callable[[Any, Any, Any], Any], key: Any, split: Any, whole: Any) -> Any:
    """`function(key, split, whole)` on each device's own rows of `split`, with a key of its own if one is given.

    Devices do not communicate. All results are split along their first axis.
    """
    if device_count() == 1:
        return function(key, split, whole)
    rows, everything = PartitionSpec(_AXIS), PartitionSpec()
    return jax.shard_map(
        lambda key, *rest: function(None if key is None else jax.random.fold_in(key, jax.lax.axis_index(_AXIS)), *rest),
        in_specs=(everything, rows, everything),
        out_specs=rows,
        check_vma=False,
    )(key, split, whole)


def placed_like(like: jax.Array, values: Any) -> jax.Array:
    """`values` from the host, laid out as `like` is. JAX would compile anew for another layout."""
    return jax.device_put(values, like.sharding if like.committed else None)


def on_mesh(tree: Any) -> Any:
    """Copies to every device the leaves that are not on the mesh yet. JAX would compile anew for those."""

    def placed(leaf: Any) -> Any:
        if mesh.empty or not jax.typeof(leaf).sharding.mesh.empty or isinstance(leaf, jax.core.Tracer):
            return leaf
        return jax.device_put(leaf, PartitionSpec())

    mesh = jax.sharding.get_abstract_mesh()
    return jax.tree.map(placed, tree)
