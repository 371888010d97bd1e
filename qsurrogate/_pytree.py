"""Frozen dataclasses that are pytrees and validate only what a user constructs."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax


def static(**kwargs: Any) -> Any:
    """A field that is part of the tree's structure: hashable, and a change of it recompiles."""
    return dataclasses.field(metadata={"static": True}, **kwargs)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Pytree:
    """Subclasses become frozen dataclasses registered with JAX.

    JAX rebuilds trees around gradients, batches and placeholders, so rebuilding skips `__post_init__`.
    """

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False)(cls))  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        leaves = [field.name for field in fields if field.name not in fixed]

        def flatten(tree: Pytree) -> tuple[list[Any], tuple[Any, ...]]:
            children = [(jax.tree_util.GetAttrKey(name), getattr(tree, name)) for name in leaves]
            return children, tuple(getattr(tree, name) for name in fixed)

        def unflatten(structure: Any, children: Any) -> Pytree:
            return object.__new__(cls)._set(**dict(zip(fixed + leaves, (*structure, *children), strict=True)))

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def _set(self, **values: Any) -> Self:
        vars(self).update(values)
        return self

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def named_leaves(tree: Any) -> dict[str, Any]:
    """The leaves by their paths, which is how they are saved."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="-"): leaf for path, leaf in jax.tree.leaves_with_path(tree)
    }
