"""The pure functions of training: `init` and `step`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from qsurrogate import sampling
from qsurrogate._checks import check_count, check_finite, traced
from qsurrogate._compiling import LeanJit, meanwhile
from qsurrogate._random import quick_key
from qsurrogate._sharding import replicated
from qsurrogate.errors import TooLargeError
from qsurrogate.vmc.measuring.thinning import Memory, blank_memory
from qsurrogate.vmc.stepping import watch
from qsurrogate.vmc.stepping.batches import MeasuredBatch, chains, joined, measured, next_batches
from qsurrogate.vmc.stepping.setup import Setup
from qsurrogate.vmc.stepping.targets import LOWEST_POWER

MAX_PARAMETERS = 2**24


class State(NamedTuple):
    """A run between two steps.

    Attributes:
        variables: of the model.
        optimizer: its state.
        sampler: its state, which holds φ.
        fallback: those three, where the energy was last found to be sound. Checkpoints rely on their order.
        ceiling: an energy above this means that the last step went wrong.
        caution: scales the step. An undo halves it, and then it is regained.
        power: of |ψ|, that is sampled.
        watched: configurations where a step could make ψ grow unseen.
        memory: recent amplitudes, by which partners are chosen if local energies are thinned; else None.

    Example:
        >>> state = qs.vmc.init(jax.random.key(0), qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM()))
        >>> state.sampler.ising.couplings.shape
        (4, 4)
    """

    variables: Any
    optimizer: Any
    sampler: sampling.State
    fallback: tuple[Any, Any, sampling.State]
    ceiling: jax.Array
    caution: jax.Array
    power: jax.Array
    watched: jax.Array
    memory: Memory | None


class Info(NamedTuple):
    """What a step measured before it changed the parameters. All are scalars.

    Attributes:
        energy, error, variance, effective_samples: as in an `Estimate` of the Hamiltonian.
        distinct: the different configurations in the batch.
        power: of |ψ|, that was sampled.
        undone: whether the run went back a step. It does if the energy leaps, if one sample has most of the weight,
            or if anything is not finite.

    Example:
        >>> setup, key = qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM()), jax.random.key(0)
        >>> _, info = qs.vmc.step(key, setup, qs.vmc.init(key, setup))
        >>> int(info.distinct), bool(info.undone)
        (6, False)
    """

    energy: jax.Array
    error: jax.Array
    variance: jax.Array
    effective_samples: jax.Array
    distinct: jax.Array
    power: jax.Array
    undone: jax.Array


def history(infos: list[list[Any]]) -> dict[str, np.ndarray]:
    """Each field of `Info`, from a row of them for each step."""
    return {name: np.array([row[column] for row in infos]) for column, name in enumerate(Info._fields)}


def init(key: jax.Array, setup: Setup, variables: Any = None) -> State:
    """The first state of a run, with φ fitted to it.

    Args:
        key: a random key.
        setup: from `Setup.of`.
        variables: where to start; by default at random.

    Returns:
        The `State` for `step`.

    Example:
        >>> state = qs.vmc.init(jax.random.key(0), qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM()))
        >>> state.variables["params"]["W"].shape
        (4, 4)
    """
    check_finite("variables", variables)
    parameter_count(key, setup, variables)
    # Tracing a step refuses one that is too large before anything is allocated.
    shapes = jax.eval_shape(unsettled, key, setup, variables)
    batch = batch_shapes(setup, shapes)
    jax.eval_shape(_update, key, setup, shapes, batch, shapes.sampler, 1.0)
    state = unsettled(key, setup, variables)
    with meanwhile(*([] if traced((key, setup, state)) else _later_parts(key, setup, state, batch))):
        _, sampler = next(next_batches(jax.random.fold_in(key, 2), setup, state, 1))
    return state._replace(sampler=sampler, fallback=(*state.fallback[:2], sampler))


def parameter_count(key: jax.Array, setup: Setup, variables: Any) -> int:
    """How many are trained. A model that is too large is refused before it is allocated."""
    variables = jax.eval_shape(first_variables, key, setup) if variables is None else variables
    if (count := sum(map(np.size, jax.tree.leaves(variables)))) > MAX_PARAMETERS:
        raise TooLargeError(f"The model has {count} parameters, and the limit is 2^24. Use a smaller one.")
    return sum(map(np.size, jax.tree.leaves(setup.wavefunction(variables).params)))


def batch_shapes(setup: Setup, state: State) -> MeasuredBatch:
    return jax.eval_shape(lambda state: next(next_batches(jax.random.key(0), setup, state, 1))[0], state)


def _later_parts(key: jax.Array, setup: Setup, state: State, batch: MeasuredBatch) -> list[Any]:
    found = chains.eval_shape(key, setup.for_sampling(), state.variables, state.sampler, state.power, True)[0]
    return [
        measured.lower(
            key, setup.for_sampling(), state.variables, found, state.power, state.sampler.ising, state.memory
        ),
        _update.lower(key, setup, state, batch, state.sampler, 1.0),
    ]


def unsettled(key: jax.Array, setup: Setup, variables: Any) -> State:
    """A state whose φ is still uniform."""
    return _blank(key, setup, first_variables(key, setup) if variables is None else variables)


@LeanJit
def first_variables(key: jax.Array, setup: Setup) -> Any:
    return setup.initial_variables(jax.random.split(key)[0])


@LeanJit
def _blank(key: jax.Array, setup: Setup, variables: Any) -> State:
    chain_key = jax.random.split(key)[1]
    variables = jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), variables)  # A Python number is weakly typed.
    psi, crowded = setup.wavefunction(variables), setup.hamiltonian.space.size <= 16 * setup.n_samples
    power = (LOWEST_POWER if crowded or setup.thins else 2) if setup.target.power is None else setup.target.power
    start = (variables, setup.optimizer.init(psi), _named(setup, setup.sampler.init(chain_key, psi)))
    watched = replicated(start[2].chains.spins[np.arange(watch.PLACES) % setup.n_chains])
    return State(
        *start,
        start,
        jnp.asarray(jnp.inf, float),
        jnp.float32(1),
        jnp.asarray(power, jnp.float32),
        watched,
        blank_memory(setup.hamiltonian) if setup.thins else None,
    )


def _named(setup: Setup, sampler: sampling.State) -> sampling.State:
    """Runs with one key share a device's shots only if their Hamiltonians agree to three digits."""
    if not (progress := sampler.progress):
        return sampler
    diagonal, _, elements = setup.hamiltonian.split(sampler.chains.spins[:8])
    sizes = jnp.stack([jnp.std(diagonal) + abs(diagonal).mean(), abs(elements).sum()]).astype(jnp.float32)
    # An irrational factor keeps round numbers away from the edges of the rounding.
    return sampler._replace(progress=progress._replace(name=progress.name ^ ((sizes * np.e).view(jnp.uint32) >> 12)))


def step(key: jax.Array, setup: Setup, state: State, scale: Any = 1.0, *, batches: int = 1) -> tuple[State, Info]:
    """Samples and one update of the parameters, times `scale`. It can be called under `jit` and `scan`.

    Args:
        key: a new random key for each step.
        setup, state: from `Setup.of`, and from `init` or the last step.
        scale: multiplies the update.
        batches: how many times `setup.n_samples` are drawn for it. Each number compiles the update anew.

    Returns:
        The next state, and an `Info` of scalars about the one that was given.

    Example:
        >>> setup = qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM())
        >>> state = qs.vmc.init(jax.random.key(0), setup)
        >>> for key in jax.random.split(jax.random.key(1), 100):
        ...     state, info = qs.vmc.step(key, setup, state)
        >>> round(float(info.energy), 2)
        -8.0
    """
    parts, samplers = zip(*next_batches(key, setup, state, check_count("batches", batches), training=True), strict=True)
    return _update(
        key, setup, state, joined(parts, setup.hamiltonian.space) if batches > 1 else parts[0], samplers[-1], scale
    )


@LeanJit
def _update(
    key: jax.Array, setup: Setup, state: State, batch: MeasuredBatch, sampler: sampling.State, scale: Any
) -> tuple[State, Info]:
    psi = setup.wavefunction(state.variables)
    if setup.pull:
        batch = batch._replace(local_energies=batch.local_energies + setup.pull(batch.distinct.spins).astype(complex))
    energy, scale = batch.energy(), jnp.asarray(scale, jnp.float32)
    watched = watch.renewed(jax.random.fold_in(quick_key(key), 1), setup, state, psi, batch)
    params, optimizer = setup.optimizer.update(state.optimizer, psi, batch, watched, scale * state.caution)

    here = (state.variables, state.optimizer, state.sampler)
    ahead = (psi.with_params(params).variables, optimizer, sampler)
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves((ahead[:2], energy))]).all()
    # One sample with most of the weight means that ψ has grown where the chains had not been.
    heaviest = jax.nn.softmax(batch.log_weights, axis=None).max()
    collapsed = (energy.mean > state.ceiling) | ((heaviest > 0.5) & jnp.isfinite(state.ceiling))
    sound = finite & ~collapsed
    # A step of Fubini-Study length d changes the energy by about 2d standard deviations at most.
    ceiling = energy.mean + 2 * jnp.sqrt(energy.variance) + 5 * energy.error + 1e-6 * jnp.abs(energy.mean)
    # A choice for each leaf would be a kernel to compile.
    (variables, optimizer, sampler), fallback = jax.lax.cond(
        sound, lambda: (optax.tree.cast_like(ahead, here), here), lambda: (state.fallback, state.fallback)
    )
    sampler = sampler._replace(progress=ahead[2].progress)
    variables, optimizer = replicated((variables, optimizer))  # so that one process can save them
    # After a collapse, the samples show where it was.
    culprits = batch.distinct.spins[batch.distinct.places.ravel()[np.arange(watch.PLACES // 2) % setup.n_samples]]
    power = setup.target.next_power(state.power, batch.distinct.used.astype(float) / batch.log_weights.size)
    listed = watched.spins[: watch.PLACES] if len(watched.spins) else state.watched
    listed = jnp.where(sound, listed, state.watched.at[watch.PLACES // 2 :].set(culprits))
    new = State(
        variables,
        optimizer,
        sampler,
        fallback,
        jnp.where(sound, ceiling, jnp.inf).astype(state.ceiling.dtype),
        jnp.where(sound, jnp.minimum(1.05 * state.caution, 1), state.caution / 2),
        jnp.where(sound, power, state.power),
        replicated(listed),
        batch.memory,
    )
    return new, Info(*energy, batch.distinct.used, state.power, ~sound)
