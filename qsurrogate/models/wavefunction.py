"""A model, from Flax or a plain function, as a function of spins."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen, nnx

from qsurrogate._checks import checked_log_psi, concrete
from qsurrogate._pytree import Pytree, static
from qsurrogate.errors import InputError
from qsurrogate.models import phases
from qsurrogate.models.backflow import Backflow
from qsurrogate.models.convnet import ConvNet
from qsurrogate.models.rbm import RBM, visible_units
from qsurrogate.spins import InputValues, Space, valued


@dataclasses.dataclass(frozen=True)
class _Functional:
    """An nnx module behind linen's `apply`. Its random keys and their counters never change, so they are kept here."""

    graph: Any
    fixed: tuple[tuple[Any, str | None, tuple[int, ...], tuple[int, ...]], ...] = ()  # path, generator, shape and data

    def apply(self, variables: Any, x: jax.Array) -> jax.Array:
        arrays = {}
        for path, generator, shape, data in self.fixed:
            array = jnp.array(data, jnp.uint32).reshape(shape)
            arrays[path] = jax.random.wrap_key_data(array, impl=generator) if generator else array
        others = variables.get("others", {})
        return nnx.merge(self.graph, variables["params"], others, nnx.traversals.unflatten_mapping(arrays))(x)


@dataclasses.dataclass(frozen=True)
class Plain:
    """A function log_psi(params, spins). All of its first argument is trained."""

    apply: Callable[[Any, jax.Array], jax.Array]


def functional(model: Any) -> tuple[Any, Any]:
    """A hashable model with `apply`, and the variables that came with it, if any."""
    if isinstance(model, linen.Module | _Functional | Plain):
        return model, None
    if isinstance(model, type) or not callable(model):
        raise InputError(
            f"`model` must be a Flax module such as `qs.RBM()`, or a function log_psi(params, spins), but is {model!r}."
        )
    if not isinstance(model, nnx.Module):
        return Plain(model), None
    # Dropout or a batch's own statistics would make ψ depend on more than the configuration.
    (model := nnx.clone(model)).eval()
    graph, *parts = nnx.split(model, nnx.Param, (nnx.RngState, lambda _, leaf: _is_key(leaf)), ...)
    params, random, others = map(nnx.to_pure_dict, parts)
    fixed = []
    for path, leaf in nnx.traversals.flatten_mapping(random).items():
        generator, data = (str(jax.random.key_impl(leaf)), jax.random.key_data(leaf)) if _is_key(leaf) else (None, leaf)
        fixed.append((path, generator, data.shape, tuple(data.ravel().tolist())))
    return _Functional(graph, tuple(fixed)), {"params": params, "others": others}


def _is_key(leaf: Any) -> bool:
    return any(jnp.issubdtype(getattr(x, "dtype", float), jax.dtypes.prng_key) for x in jax.tree.leaves(leaf))


def input_type(model: Any, variables: Any, space: Space, levels: InputValues) -> Any:
    """What the model is given: a plain function integers, and a module floats, unless only integers suit it.

    Levels beyond two are integers wherever they can be, as in NetKet.
    """
    tops, (up, down) = space.qudits.tops if space.qudits else 1, np.array(levels, float)
    whole = not (np.any((up - down) % 1) or np.any((up + (tops - 1) * (up - down) / 2) % 1))
    if isinstance(model, RBM | ConvNet):
        steps = np.arange(np.max(tops) + 1)[:, None]
        values = (up + down) / 2 + (up - down) / 2 * (tops - 2 * steps)
        with jax.ensure_compile_time_eval():
            merged = np.diff(visible_units(values), axis=0) == 0
        if (merged & (steps[1:] <= tops)).any():
            raise InputError(
                f"`{type(model).__name__}` reads whole numbers, with 0 as −1, so it cannot tell these levels apart. "
                "Use another model."
            )
    if isinstance(model, Plain) and whole:
        return space.dtype
    if type(model) in (RBM, Backflow) or not whole:
        return jnp.float32

    def shapes(dtype: Any) -> Any:
        """Of the variables, or None if the model refuses this type."""
        x = jax.ShapeDtypeStruct((1, space.n), dtype)
        try:
            found = variables or jax.eval_shape(model.init, jax.random.key(0), x)
            jax.eval_shape(model.apply, found, x)
        except TypeError, ValueError, IndexError:
            return None
        return found

    if (not space.qudits and shapes(jnp.float32) is not None) or (layout := shapes(jnp.int32)) is None:
        return jnp.float32
    # As an index, −1 is the last row, which in a table of two is also that of +1.
    rng = np.random.default_rng(0)
    made_up = jax.tree.map(lambda leaf: np.asarray(rng.uniform(-0.5, 0.5, leaf.shape), leaf.dtype), layout)
    logs = concrete(
        jax.jit(model.apply)(made_up, valued(tops - 2 * rng.integers(tops + 1, size=(16, space.n)), levels, jnp.int32))
    )
    if logs is not None and (logs == logs[0]).all():
        raise InputError(
            f"The model gives the same log ψ for all spins, whose values are {levels}. An `Embed` of two rows needs "
            "the indices `(x + 1) // 2`."
        )
    return jnp.int32


class Wavefunction(Pytree):
    """log ψ of spins (..., n), for a model that takes their `valued` form. With no `dtype` they keep their own."""

    variables: Any
    model: Any = static()
    levels: InputValues = static(default=(1, -1))
    dtype: Any = static(default=jnp.float32)

    @classmethod
    def of(cls, log_psi: Any, params: Any) -> Wavefunction:
        """From the two arguments that `qs.Sampler` takes. An RBM's `apply` is recognised, for its quicker formulas."""
        if isinstance(log_psi, Bound):
            return log_psi.wavefunction(params)
        if type(owner := getattr(log_psi, "__self__", None)) is RBM and log_psi.__name__ == "apply":
            return cls(params, owner)
        if not callable(log_psi) or isinstance(log_psi, linen.Module | nnx.Module):
            raise InputError(
                f"`log_psi` must be a function of parameters and spins, such as `model.apply`, but is {log_psi!r}."
            )
        return cls(params, Plain(log_psi), dtype=None)

    def inputs(self, spins: jax.Array) -> jax.Array:
        return valued(spins, self.levels, spins.dtype if self.dtype is None else self.dtype)

    def __call__(self, spins: jax.Array) -> jax.Array:
        rows = spins.reshape(-1, spins.shape[-1])
        return checked_log_psi(self.model.apply(self.variables, self.inputs(rows)), rows).reshape(spins.shape[:-1])

    @property
    def params(self) -> Any:
        return self.variables if isinstance(self.model, Plain) else self.variables["params"]

    def unphased(self) -> Wavefunction:
        """Without a fixed phase, which changes neither |ψ| nor a derivative of log ψ."""
        if not isinstance(self.model, RBM | ConvNet):
            return self
        return self.replace(
            variables={name: part for name, part in self.variables.items() if name != phases.COLLECTION}
        )

    def with_params(self, params: Any) -> Wavefunction:
        return self.replace(variables=params if isinstance(self.model, Plain) else {**self.variables, "params": params})


@dataclasses.dataclass(frozen=True)
class Bound:
    """log_psi(variables, spins) of a model, with the form of its input. Equal ones share their compiled code."""

    model: Any
    levels: InputValues
    dtype: Any

    def wavefunction(self, variables: Any) -> Wavefunction:
        return Wavefunction(variables, self.model, self.levels, self.dtype)

    def __call__(self, variables: Any, spins: jax.Array) -> jax.Array:
        return self.wavefunction(variables)(spins)
