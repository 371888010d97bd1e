"""A Flax model, linen or nnx, as a function of spins."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen, nnx

from qsurrogate._pytree import Pytree, static
from qsurrogate.errors import InputError
from qsurrogate.models.rbm import RBM, visible_units
from qsurrogate.vmc.operators import Operator


@dataclasses.dataclass(frozen=True)
class _Functional:
    """An nnx module behind linen's `apply`."""

    graph: Any

    def apply(self, variables: Any, x: jax.Array) -> jax.Array:
        return nnx.merge(self.graph, variables["params"], variables["others"])(x)


def functional(model: Any) -> tuple[Any, Any]:
    """A hashable model with `apply`, and the variables that came with it, if any."""
    if isinstance(model, linen.Module | _Functional):
        return model, None
    if not isinstance(model, nnx.Module):
        raise InputError(f"`model` must be a Flax linen or nnx module, such as `qs.RBM()`, but is {model!r}.")
    graph, params, *others = nnx.split(model, nnx.Param, ...)
    return _Functional(graph), {"params": nnx.to_pure_dict(params), "others": nnx.to_pure_dict(others[0])}


def initial_variables(key: jax.Array, model: Any, hamiltonian: Operator) -> Any:
    """Random variables. An RBM's visible biases also take the Hamiltonian's guess."""
    up = jnp.full((1, hamiltonian.n), hamiltonian.levels[0], jnp.float32)
    variables = model.init(key, up)
    if type(model) is RBM and hamiltonian.guess is not None:
        a = variables["params"]["a"]
        change = hamiltonian.guess * visible_units(up[0]) / model.beta
        variables["params"]["a"] = a - (change if jnp.iscomplexobj(a) else change.real).astype(a.dtype)
    return variables


class Wavefunction(Pytree):
    """log ψ of spins, of shape (..., n), for a model that takes the two `levels` in their place."""

    variables: Any
    model: Any = static()
    levels: tuple[int, int] = static()

    def inputs(self, spins: jax.Array) -> jax.Array:
        return jnp.where(spins > 0, *self.levels).astype(jnp.float32)

    def __call__(self, spins: jax.Array) -> jax.Array:
        rows = spins.reshape(-1, spins.shape[-1])
        log_psi = self.model.apply(self.variables, self.inputs(rows))
        if log_psi.shape != rows.shape[:1]:
            raise InputError(
                f"The model must return one log ψ for each configuration, of shape {rows.shape[:1]}, "
                f"but returned shape {log_psi.shape}."
            )
        return log_psi.reshape(spins.shape[:-1])

    @property
    def params(self) -> Any:
        return self.variables["params"]

    def with_params(self, params: Any) -> "Wavefunction":
        return self.replace(variables={**self.variables, "params": params})
