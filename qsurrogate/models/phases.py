"""A fixed phase exp(i Σ θᵢvᵢ), such as Marshall's sign, that our symmetric models carry among their variables.

Tied or real weights cannot hold it. It is not trained, so derivatives leave it out and stay real.
"""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from qsurrogate._arrays import matmul

COLLECTION = "sign_rule"


def with_phases(variables: Any, phases: Any) -> dict[str, Any]:
    return {**variables, COLLECTION: {"phases": phases}}


def phases_of(variables: Mapping[str, Any]) -> jax.Array | None:
    return variables.get(COLLECTION, {}).get("phases")


def phased(module: nn.Module, logs: jax.Array, v: jax.Array) -> jax.Array:
    """log ψ, with the module's phase if it has one."""
    if (phases := phases_of(module.variables)) is None:
        return logs
    angles = matmul(v.astype(phases.dtype), phases) % (2 * jnp.pi)
    return jax.lax.complex(logs.real, logs.imag + angles.astype(logs.real.dtype))
