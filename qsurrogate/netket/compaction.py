"""An operator for NetKet's own drivers, whose local energies are those of `qs.vmc`."""

from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np

from qsurrogate._promotion import common_type
from qsurrogate.models.rbm import RBM
from qsurrogate.models.wavefunction import Plain, Wavefunction
from qsurrogate.netket import spaces
from qsurrogate.netket.operators import unconstrained
from qsurrogate.vmc.measuring.distinct import Distinct
from qsurrogate.vmc.measuring.local import local_values
from qsurrogate.vmc.operators.base import Operator


@jax.tree_util.register_pytree_node_class
class Compact(nk.operator.DiscreteJaxOperator):
    """What `compact` returns."""

    def __init__(self, hilbert: Any, dtype: Any, operator: Operator) -> None:
        super().__init__(hilbert)
        self._dtype, self.operator = dtype, operator

    @property
    def dtype(self) -> Any:
        return self._dtype

    @property
    def is_hermitian(self) -> bool:
        return bool(self.operator.hermitian)

    @property
    def max_conn_size(self) -> int:
        return self.operator.width

    @jax.jit
    def get_conn_padded(self, x: Any) -> tuple[Any, Any]:
        spins = spaces.to_spins(self.hilbert, x.reshape(-1, x.shape[-1]))
        others, elements = self.operator.connections(spins)
        states = spaces.to_states(self.hilbert, jnp.where(elements[..., None] != 0, others, spins[:, None]), x.dtype)
        return states.reshape(*x.shape[:-1], *states.shape[1:]), _as(elements, self.dtype).reshape(*x.shape[:-1], -1)

    def tree_flatten(self) -> tuple[tuple[Operator], tuple[Any, Any]]:
        return (self.operator,), (self.hilbert, self.dtype)

    @classmethod
    def tree_unflatten(cls, fixed: tuple[Any, Any], leaves: tuple[Operator]) -> Compact:
        return cls(*fixed, *leaves)


def compact(source: Any) -> Compact:
    """The same operator, whose local energies evaluate the model once on each distinct partner, and on no padding.

    For a `qs.RBM` and an operator that flips one or two spins at a time, they do not evaluate it on partners at all.

    Args:
        source: a discrete operator of NetKet. Do any arithmetic on it first.

    Returns:
        A `DiscreteJaxOperator` for NetKet's drivers, `expect` and the rest. `SteadyState` needs the original.

    Example:
        >>> ising = nk.operator.Ising(hilbert := nk.hilbert.Spin(0.5, 4), nk.graph.Chain(4), h=1.0)
        >>> state = nk.vqs.MCState(nk.sampler.MetropolisLocal(hilbert), nk.models.Jastrow(), seed=0)
        >>> bool(jnp.isclose(state.expect(qs.netket.compact(ising)).mean, state.expect(ising).mean))
        True
    """
    if isinstance(source, Compact):
        return source
    operator = unconstrained(source)
    return Compact(source.hilbert, np.dtype(source.dtype), operator)


def _as(values: jax.Array, dtype: Any) -> jax.Array:
    return (values if jnp.issubdtype(dtype, jnp.complexfloating) else values.real).astype(dtype)


def _local_energies(
    apply: Any, variables: Any, x: jax.Array, source: Compact, *, rbm: RBM | None, chunk_size: int | None = None
) -> jax.Array:
    hilbert, states = source.hilbert, x.reshape(-1, x.shape[-1])

    def log_psi(variables: Any, spins: jax.Array) -> jax.Array:
        rows = Distinct.all(spaces.to_states(hilbert, spins, x.dtype))
        return rows.map(lambda some: apply(variables, some).reshape(len(some)), chunk_size or len(spins))

    psi = Wavefunction(variables, Plain(log_psi), dtype=None)
    if rbm:
        psi = Wavefunction(variables, rbm, spaces.input_values(hilbert))
    distinct = Distinct.of(spaces.to_spins(hilbert, states), source.operator.space)
    logs, values = local_values(source.operator, psi, distinct)
    return _as(values[distinct.places], common_type(source.dtype, logs)).reshape(x.shape[:-1])


def _kernel(state: Any) -> Any:
    """Equal ones share their compiled code."""
    return nk.jax.HashablePartial(_local_energies, rbm=state.model if type(state.model) is RBM else None)


@nk.vqs.get_local_kernel.dispatch
def _whole(state: nk.vqs.MCState, source: Compact) -> Any:
    return _kernel(state)


@nk.vqs.get_local_kernel.dispatch
def _chunked(state: nk.vqs.MCState, source: Compact, chunk_size: int) -> Any:
    return _kernel(state)


# A density matrix keeps NetKet's kernels, which read the connections.
@nk.vqs.get_local_kernel.dispatch
def _mixed(state: nk.vqs.MCMixedState, source: Compact) -> Any:
    return nk.vqs.get_local_kernel.invoke(type(state), nk.operator.DiscreteJaxOperator)(state, source)


@nk.vqs.get_local_kernel.dispatch
def _mixed_chunked(state: nk.vqs.MCMixedState, source: Compact, chunk_size: int) -> Any:
    return nk.vqs.get_local_kernel.invoke(type(state), nk.operator.DiscreteJaxOperator, int)(state, source, chunk_size)
