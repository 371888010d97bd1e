"""Other starts for a run: new parameters, changed at random so that not all descents take one path."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate.models import backflow
from qsurrogate.models.convnet import ConvNet
from qsurrogate.models.phases import phases_of
from qsurrogate.models.rbm import RBM
from qsurrogate.models.wavefunction import Plain, Wavefunction
from qsurrogate.vmc.measuring.spreads import probed_moves, probes
from qsurrogate.vmc.stepping import references
from qsurrogate.vmc.stepping.setup import Setup
from qsurrogate.vmc.stepping.steps import first_variables

_SCALES = np.geomspace(1e-5, 1, 40).tolist()  # of the noise in each parameter
_KICK = 0.15  # the spread that one adds to log ψ, over √n
_FLAT = 0.01  # the spread of log |ψ|, over √n, of a start that favours no state
_LEAST = 0.2  # kicks of such a start, so that its noise outweighs what is left of it

_evaluated = jax.jit(Wavefunction.__call__)


def rival_guesses(setup: Setup, variables: Any) -> list[np.ndarray]:
    """Guesses to try beside the Hamiltonian's own, for a model that has these `variables`.

    Wrong phases can put a start into a symmetry sector that no step leaves, and every restart with it.
    """
    hamiltonian = setup.hamiltonian
    free = type(setup.model) is RBM and not setup.model.symmetries and np.iscomplexobj(variables["params"]["a"])
    if setup.variables or not np.iscomplexobj(hamiltonian.guess) or not (free or _has_phases(setup, variables)):
        return []
    guess, (steps, elements) = np.asarray(hamiltonian.guess), probed_moves(hamiltonian)
    if np.allclose(elements * np.exp(2j * (steps @ guess.imag)), -abs(elements), 1e-3, 0):
        return []  # By Perron and Frobenius, these are the phases of a ground state.
    # With no phases at all a start lies at a maximum, from which a model that trains them falls to any side.
    return [*np.asarray([] if hamiltonian.rivals is None else hamiltonian.rivals), *[guess.real + 0j] * free]


def _has_phases(setup: Setup, variables: Any) -> bool:
    return isinstance(setup.model, RBM | ConvNet) and phases_of(variables) is not None


def another_start(
    key: jax.Array, setup: Setup, own: Any, like: Any, kicks: int, guess: Any = None, target: Any = None
) -> Any:
    """Random variables of the types of `like`, with as much more noise as makes so many `kicks`.

    A model that cannot make any takes those that it came with, or the run's `own`. They may be trained, so they
    are scaled down until ψ is nearly flat. If scaling does not flatten it, noise of their own size replaces them.
    A `guess` stands in for the Hamiltonian's. A `Backflow` starts at the configuration `target`, if there is one.
    """
    if setup.reference:
        fixed = like[backflow.COLLECTION] if target is None else references.at(like[backflow.COLLECTION], target)
        return first_variables(key, setup) | {backflow.COLLECTION: fixed}
    if guess is not None:
        hamiltonian = setup.hamiltonian.replace(guess=jnp.asarray(guess, setup.hamiltonian.guess.dtype))
        setup = setup.replace(hamiltonian=hamiltonian, table=setup.table)
        like = first_variables(key, setup) | {"params": like["params"]}
    plain, spins = isinstance(setup.model, Plain), probes(setup.hamiltonian.space)
    psi, start = setup.wavefunction(like), setup.wavefunction(own if plain else first_variables(key, setup))
    rng, root = np.random.default_rng(np.asarray(jax.random.key_data(key))), spins.shape[1] ** 0.5
    params = jax.tree.map(lambda new, old: _as(np.asarray(new), old), start.params, psi.params)
    noise = jax.tree.map(lambda leaf: _as(rng.normal(size=(*leaf.shape, 2)) @ [1, 1j], leaf), params)

    def mixed(share: float, scale: float) -> Wavefunction:
        return psi.with_params(jax.tree.map(lambda x, y: share * x + scale * y, params, noise))

    counted = np.isfinite(np.asarray(_evaluated(mixed(1, 0), spins)))

    def logs(share: float, scale: float) -> np.ndarray:
        return np.append(np.asarray(_evaluated(mixed(share, scale), spins))[counted], [0] * (not counted.any()))

    share, given = 1.0, bool(plain or setup.variables)
    if given and not (share := next((x for x in _SCALES[::-1] if np.std(logs(x, 0).real) <= _FLAT * root), 0)):
        sized = jax.tree.map(lambda x, y: (np.linalg.norm(x) / x.size**0.5).item() * y, params, noise)
        return psi.with_params(sized).variables
    before, most = logs(share, 0), _KICK * root * max(kicks, _LEAST * given)
    small = itertools.takewhile(lambda scale: np.std(logs(share, scale) - before) < most, _SCALES)
    return mixed(share, max(small, default=0)).variables


def _as(values: Any, like: Any) -> np.ndarray:
    return np.asarray(values if np.iscomplexobj(like) else values.real, like.dtype)
