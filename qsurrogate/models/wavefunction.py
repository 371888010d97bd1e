"""A Flax model, linen or nnx, as a function of spins."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen, nnx

from qsurrogate._checks import checked_log_psi
from qsurrogate._pytree import Pytree, static
from qsurrogate.errors import InputError


@dataclasses.dataclass(frozen=True)
class _Functional:
    """An nnx module behind linen's `apply`."""

    graph: Any

    def apply(self, variables: Any, x: jax.Array) -> jax.Array:
        return nnx.merge(self.graph, variables["params"], variables.get("others", {}))(x)


def functional(model: Any) -> tuple[Any, Any]:
    """A hashable model with `apply`, and the variables that came with it, if any."""
    if isinstance(model, linen.Module | _Functional):
        return model, None
    if not isinstance(model, nnx.Module):
        raise InputError(f"`model` must be a Flax linen or nnx module, such as `qs.RBM()`, but is {model!r}.")
    graph, params, *others = nnx.split(model, nnx.Param, ...)
    return _Functional(graph), {"params": nnx.to_pure_dict(params), "others": nnx.to_pure_dict(others[0])}


class Wavefunction(Pytree):
    """log ψ of spins, of shape (..., n), for a model that takes the two `levels` in their place."""

    variables: Any
    model: Any = static()
    levels: tuple[int, int] = static()
    dtype: Any = static(default=jnp.float32)

    def inputs(self, spins: jax.Array) -> jax.Array:
        return jnp.where(spins > 0, *self.levels).astype(jax.dtypes.canonicalize_dtype(self.dtype))

    def __call__(self, spins: jax.Array) -> jax.Array:
        rows = spins.reshape(-1, spins.shape[-1])
        return checked_log_psi(self.model.apply(self.variables, self.inputs(rows)), rows).reshape(spins.shape[:-1])

    @property
    def params(self) -> Any:
        return self.variables["params"]

    def with_params(self, params: Any) -> Wavefunction:
        return self.replace(variables={**self.variables, "params": params})
