"""Tuning a proposal by the gradient of its gap."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from qsurrogate._checks import check_count, check_finite
from qsurrogate._promotion import standard_promotion
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.markov.metropolis import check_arguments
from qsurrogate.markov.spectra import gap
from qsurrogate.proposals import Proposal


def tune(
    proposal: Proposal,
    models: Sequence[Ising],
    *,
    steps: int = 100,
    optimizer: optax.GradientTransformation | None = None,
    objective: Callable[[Proposal, Ising], jax.Array] = gap,
) -> tuple[Proposal, np.ndarray]:
    """Raises a proposal's gap, or another figure, by gradient ascent.

    Every real number in the proposal's pytree is free, such as a `Schedule`'s angles or a `Quench`'s time.

    Args:
        proposal: where to start.
        models: Ising models of one size.
        steps: of the optimiser.
        optimizer: by default Adam, with a step that falls from 0.03 to 0.
        objective: a positive figure to raise.

    Returns:
        The best proposal found, and the geometric mean of `objective` at each step, of shape (steps,).

    Example:
        >>> start = qs.proposals.Schedule.like(qs.proposals.Trotter(time=3.2))
        >>> tuned, gaps = qs.markov.tune(start, [qs.Ising.random(jax.random.key(0), 3)], steps=20)
        >>> bool(gaps.max() > gaps[0])
        True
    """
    if isinstance(models, Ising) or len({model.n for model in models}) != 1:
        raise InputError("`models` must be a list of one or more Ising models of one size.")
    check_arguments(proposal, models[0])
    leaves = jax.tree.leaves(proposal)
    free = {at: jnp.asarray(leaf, float) for at, leaf in enumerate(leaves) if jnp.result_type(leaf).kind == "f"}
    if not free:
        raise InputError(f"`{type(proposal).__name__}` has no real parameter to tune.")
    check_count("steps", steps)
    optimizer = optimizer or _adam(steps)
    batch, state, visited, scores = jax.tree.map(lambda *parts: jnp.stack(parts), *models), optimizer.init(free), [], []
    for _ in range(steps):
        visited.append(free)
        moved, state, score = _improve(proposal, free, state, batch, optimizer, objective)
        for at, leaf in moved.items():  # A number stays where it is if it would pass a bound, such as γ ≤ 1.
            free = trial if _is_valid(_with(proposal, trial := free | {at: leaf})) else free
        scores.append(float(score))
    check_finite("objective", scores[0])
    return _with(proposal, visited[np.nanargmax(scores)]), np.array(scores)


def _is_valid(tree: Any) -> bool:
    """Whether each proposal in it passes its own checks."""
    if not isinstance(tree, Proposal):
        return not isinstance(tree, tuple) or all(map(_is_valid, tree))
    try:
        return all(map(_is_valid, vars(tree.replace()).values()))
    except InputError:
        return False


@functools.cache
def _adam(steps: int) -> optax.GradientTransformation:
    """The same object each time, so that a second tuning does not compile."""
    return optax.adam(optax.cosine_decay_schedule(0.03, steps))


def _with(proposal: Proposal, values: dict[int, jax.Array]) -> Proposal:
    leaves, tree = jax.tree.flatten(proposal)
    return jax.tree.unflatten(tree, [values.get(at, leaf) for at, leaf in enumerate(leaves)])


@jax.jit(static_argnums=(4, 5))
def _improve(proposal: Proposal, values: Any, state: Any, batch: Ising, optimizer: Any, objective: Any) -> Any:
    def loss(values: dict[int, jax.Array], model: Ising) -> jax.Array:
        return -jnp.log(objective(_with(proposal, values), model) + 1e-12)

    each = jax.lax.map(lambda model: jax.value_and_grad(loss)(values, model), batch)
    value, slope = jax.tree.map(lambda leaf: leaf.mean(0), each)
    with standard_promotion():
        updates, state = optimizer.update(slope, state, values)
    return optax.apply_updates(values, updates), state, jnp.exp(-value)
