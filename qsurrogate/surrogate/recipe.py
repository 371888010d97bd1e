"""The paper's way to fit a surrogate (its section S3), which needs no samples of ρ."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from qsurrogate._checks import check_count, spin_array
from qsurrogate._promotion import standard_promotion
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.spins import Sector, check_inside, flip_masks, pair_masks, space_of
from qsurrogate.surrogate.data import checked_data
from qsurrogate.surrogate.fitting import fit

LogDensity = Callable[[jax.Array], jax.Array]


@jax.jit(static_argnames="sector")
def rbm_seeds(params: Mapping[str, jax.Array], *, sector: Sector | None = None) -> jax.Array:
    """The configurations that each maximise one factor of an RBM.

    Args:
        params: its "a" and "W", of shapes (n,) and (n, m).
        sector: the one to stay in, if any.

    Returns:
        int8 spins of shape (2m + 1, n).

    Example:
        >>> qs.surrogate.rbm_seeds({"a": jnp.array([1.0, 1.0]), "W": jnp.array([[1.0], [-1.0]])}).tolist()
        [[-1, -1], [1, -1], [-1, 1]]
    """
    scores = jnp.concatenate([-params["a"][None], params["W"].T, -params["W"].T]).real
    if sector is None:
        return jnp.where(scores < 0, -1, 1).astype(jnp.int8)
    down = [scores[:, where].argsort().argsort() < group.down[0] for where, group in sector.groups()]
    return jnp.where(jnp.concatenate(down, axis=1), -1, 1).astype(jnp.int8)


def top_configurations(
    log_density: LogDensity, seeds: jax.Array, q: int, *, sector: Sector | None = None
) -> tuple[jax.Array, jax.Array]:
    """About the most probable configurations, by best-first search.

    Each of q rounds keeps the best candidate and adds its neighbours: single flips or, in a sector, exchanges.

    Args:
        log_density: maps spins of shape (batch, n) to log ρ.
        seeds: the first candidates, of shape (count, n), such as `rbm_seeds(params)`.
        q: how many to find.
        sector: the one to stay in, if any.

    Returns:
        Spins of shape (q, n) and their log ρ, largest first.

    Example:
        >>> qs.surrogate.top_configurations(lambda v: v @ jnp.array([1.0, 2.0]), jnp.ones((1, 2)), 2)[0].tolist()
        [[1, 1], [-1, 1]]
    """
    seeds = spin_array("seeds", seeds).astype(jnp.int8)
    n, space = seeds.shape[1], space_of(sector, seeds.shape[1])
    check_inside("seeds", seeds, sector)
    if check_count("q", q) > space.size:
        raise InputError(f"`q` is {q}, but there are only {space.size} configurations.")
    masks = pair_masks(n) if sector else flip_masks([(site,) for site in range(n)], n)

    def merge(pool: jax.Array, values: jax.Array, new: jax.Array, repeated: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The q best of both, where the value NaN marks an empty place."""
        fresh = space.contains(new) & ~repeated
        pool = jnp.concatenate([pool, jnp.where(fresh[:, None], new, 0)])
        values = jnp.concatenate([values, jnp.where(fresh, log_density(new), jnp.nan)])
        best = jnp.argsort(-values)[:q]
        return pool[best], values[best]

    def expand(number: jax.Array, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        found, found_values, pool, values = carry
        found, found_values = found.at[number].set(pool[0]), found_values.at[number].set(values[0])
        new = pool[:1] * masks
        repeated = _same(new, jnp.concatenate([found, pool])).any(1)
        return found, found_values, *merge(pool.at[0].set(0), values.at[0].set(jnp.nan), new, repeated)

    @jax.jit
    def search(seeds: jax.Array) -> tuple[jax.Array, jax.Array]:
        empty, unset = jnp.zeros((q, n), jnp.int8), jnp.full(q, jnp.nan, jax.eval_shape(log_density, seeds).dtype)
        pool, values = merge(empty, unset, seeds, jnp.tril(_same(seeds, seeds), -1).any(1))
        found, values = jax.lax.fori_loop(0, q, expand, (empty, unset, pool, values))[:2]
        order = jnp.argsort(-values)
        return found[order], values[order]

    return search(seeds)


def _same(left: jax.Array, right: jax.Array) -> jax.Array:
    return left.astype(jnp.float32) @ right.T.astype(jnp.float32) == left.shape[1]


def training_set(
    key: jax.Array,
    log_density: LogDensity,
    seeds: jax.Array,
    *,
    size: int | None = None,
    top_share: float = 0.25,
    sector: Sector | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Configurations to fit on: the most probable ones, then uniform draws.

    Args:
        key: a random key.
        log_density, seeds, sector: as for `top_configurations`.
        size: how many in all; by default 2n².
        top_share: the share that are the most probable ones.

    Returns:
        Spins of shape (size, n) and their log ρ.

    Example:
        >>> qs.surrogate.training_set(jax.random.key(0), lambda v: v @ jnp.array([1.0, 2.0]), jnp.ones((1, 2)))[0].shape
        (8, 2)
    """
    n = spin_array("seeds", seeds).shape[1]
    size, space = check_count("size", 2 * n * n if size is None else size), space_of(sector, n)
    if not 0 < top_share <= 1:
        raise InputError(f"`top_share` must be above 0 and at most 1, but is {top_share}.")
    q = min(max(1, round(top_share * size)), space.size)
    top, values = top_configurations(log_density, seeds, q, sector=sector)
    rest = space.random(key, size - q)
    return jnp.concatenate([top, rest]), jnp.concatenate([values, log_density(rest)])


def refine(ising: Ising, spins: jax.Array, log_density: jax.Array, *, steps: int = 50) -> Ising:
    """Lowers ‖exp(c − E) − ρ‖₂ over some configurations, where the constant c is free.

    Args:
        ising: where to start.
        spins: of shape (samples, n).
        log_density: log ρ of each.
        steps: of Optax's L-BFGS.

    Returns:
        A model that is never worse than `ising` by this measure.

    Example:
        >>> spins = jnp.tile(qs.spins.FullSpace(2).states(), (2, 1))
        >>> qs.surrogate.refine(qs.Ising.zeros(2), spins, spins @ jnp.array([0.5, 0.0])).fields[0].round(1).item()
        -0.5
    """
    spins, log_density, _ = checked_data(spins, log_density, None, ising)
    return _refine(ising, spins, log_density, check_count("steps", steps))


@jax.jit(static_argnames="steps")
def _refine(ising: Ising, spins: jax.Array, log_density: jax.Array, steps: int) -> Ising:
    def unit(logs: jax.Array) -> jax.Array:
        return jnp.exp(jax.nn.log_softmax(2 * logs) / 2)

    def loss(model: Ising) -> jax.Array:
        # With both vectors of unit length, the best exp(c) is their overlap.
        guess = unit(-model.energy(spins))
        return jnp.sum((jnp.sum(guess * target) * guess - target) ** 2)

    def improve(_: jax.Array, carry: tuple[Ising, Any, Ising, jax.Array]) -> tuple[Ising, Any, Ising, jax.Array]:
        model, state, best, lowest = carry
        value, slope = optax.value_and_grad_from_state(loss)(model, state=state)
        best = optax.tree.where(value < lowest, model, best)
        with standard_promotion():
            updates, state = optimiser.update(slope, state, model, value=value, grad=slope, value_fn=loss)
        return optax.tree.add(model, updates), state, best, jnp.fmin(value, lowest).astype(lowest.dtype)

    target, optimiser = unit(log_density).astype(ising.dtype), optax.lbfgs()
    best = jax.lax.fori_loop(0, steps + 1, improve, (ising, optimiser.init(ising), ising, loss(ising)))[2]
    return best.symmetrised()


def fit_recipe(
    key: jax.Array,
    log_density: LogDensity,
    seeds: jax.Array,
    *,
    size: int | None = None,
    sector: Sector | None = None,
) -> Ising:
    """The whole recipe: `training_set`, least squares weighted by ρ, then `refine`.

    Past a few dozen spins the top configurations are not typical of ρ, and `fit` on samples does far better.

    Args:
        key, log_density, seeds, size, sector: as for `training_set`.

    Returns:
        The `qs.Ising` model.

    Example:
        >>> model = qs.RBM()
        >>> variables = model.init(jax.random.key(0), jnp.ones(2))
        >>> def log_density(spins):
        ...     return model.apply(variables, spins, method="log_density")
        >>> qs.surrogate.fit_recipe(jax.random.key(1), log_density, qs.surrogate.rbm_seeds(variables["params"])).n
        2
    """
    spins, values = training_set(key, log_density, seeds, size=size, sector=sector)
    return refine(fit(spins, values, weights=jax.nn.softmax(values)), spins, values)
