"""Other starts for a run: new parameters, changed at random so that not all descents take one path."""

from typing import Any

import jax
import numpy as np

from qsurrogate.models.wavefunction import Plain, Wavefunction
from qsurrogate.vmc.setup import Setup
from qsurrogate.vmc.spreads import probes
from qsurrogate.vmc.steps import first_variables

_SCALES = np.geomspace(1e-5, 1, 40).tolist()  # of the noise in each parameter

_evaluated = jax.jit(Wavefunction.__call__)


def another_start(key: jax.Array, setup: Setup, own: Any, like: Any, kick: float) -> Any:
    """Variables of the types of `like`, with as much noise as changes log ψ by `kick` √n.

    Beneath the noise they are random ones, or the run's `own` start if the model cannot make any.
    """
    fixed = own is not None and (isinstance(setup.model, Plain) or setup.variables)
    psi, start = setup.wavefunction(like), setup.wavefunction(own if fixed else first_variables(key, setup))
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    params = jax.tree.map(lambda new, old: _as(np.asarray(new), old), start.params, psi.params)
    noise = jax.tree.map(lambda leaf: _as(rng.normal(size=(*leaf.shape, 2)) @ [1, 1j], leaf), params)
    spins, chosen = probes(setup.hamiltonian.space), psi.with_params(params)
    before = np.asarray(_evaluated(chosen, spins))
    counted = np.isfinite(before)
    for scale in _SCALES if kick and counted.any() else ():
        trial = psi.with_params(jax.tree.map(lambda x, y, scale=scale: x + scale * y, params, noise))
        if not np.std(np.asarray(_evaluated(trial, spins))[counted] - before[counted]) <= kick * spins.shape[1] ** 0.5:
            break
        chosen = trial
    return chosen.variables


def _as(values: Any, like: Any) -> np.ndarray:
    return np.asarray(values if np.iscomplexobj(like) else values.real, like.dtype)
