"""The sampler's state as NetKet holds it, and as Flax saves it."""

from typing import Any, NamedTuple

import jax
import netket as nk
import numpy as np
from flax import serialization
from jax.experimental.multihost_utils import process_allgather

from qsurrogate._pytree import named_leaves
from qsurrogate.sampling import State


class RuleState(NamedTuple):
    core: State
    memory: Any  # the proposal's, which is not saved
    ready: jax.Array  # whether a batch has begun since the state was made or loaded


class SurrogateState(nk.sampler.MetropolisSamplerState):
    """Its `rule_state` is a `RuleState`, and its `σ` overrules the chains in that."""


def _to_dict(state: SurrogateState) -> dict[str, Any]:
    """In the layout of NetKet's Metropolis samplers, so that those can load it too."""
    counts = {"n_steps_proc": state.n_steps_proc, "n_accepted_proc": state.n_accepted_proc}
    saved = {"σ": state.σ, "rng": jax.random.key_data(state.rng), "rule_state": named_leaves(state.rule_state.core)}
    return jax.tree.map(lambda x: x if x.is_fully_addressable else process_allgather(x, tiled=True), saved | counts)


def _from_dict(state: SurrogateState, saved: dict[str, Any]) -> SurrogateState:
    """Takes what fits from the state of any sampler. Whatever is missing is learnt again by the next batch."""

    def placed(array: Any, like: jax.Array) -> jax.Array:
        array = np.resize(array, like.shape).astype(like.dtype)
        return jax.device_put(array, like.sharding) if like.committed else jax.numpy.asarray(array)

    core, theirs = state.rule_state.core, saved.get("rule_state")
    ours = named_leaves(core)
    if isinstance(theirs, dict) and all(np.shape(theirs.get(name, [])) == leaf.shape for name, leaf in ours.items()):
        core = jax.tree.unflatten(jax.tree.structure(core), [placed(theirs[name], ours[name]) for name in ours])
    else:
        core = core._replace(trail=core.trail.blank())
    state = state.replace(rule_state=state.rule_state._replace(core=core, ready=state.rule_state.ready & False))
    if np.shape(saved.get("σ", ()))[1:] != state.σ.shape[1:]:
        return state
    rng = jax.random.wrap_key_data(placed(saved["rng"], jax.random.key_data(state.rng)))
    return state.replace(σ=placed(saved["σ"], state.σ), rng=rng)


serialization.register_serialization_state(SurrogateState, _to_dict, _from_dict, override=True)
