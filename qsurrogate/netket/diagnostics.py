"""What the sampler reports about itself."""

from typing import Any

import jax
import jax.numpy as jnp

from qsurrogate.errors import InputError
from qsurrogate.netket.sampler import SurrogateSampler


def diagnostics(state: Any) -> dict[str, float]:
    """Figures about the last batch of an `MCState`.

    Returns:
        log_kappa_spread: the standard deviation of log κ; below 1 is good.
        first_acceptance: the share of runs on φ that ended in a different state.
        second_acceptance: the share of those that the second test accepted.
        moved: the share of chains that moved at all. Near 0, error bars mean nothing.
        sweeps: the length of a run on φ.
        passes: network passes for each sample.
        plain: 1 if plain moves on ρ have taken over, and else 0.
    """
    if not isinstance(state.sampler, SurrogateSampler):
        raise InputError("Diagnostics need a state sampled by `MetropolisSurrogate` or `MetropolisQuantum`.")
    figures = jax.device_get(_figures(state.sampler, state.sampler_state))
    return {name: float(value) for name, value in figures.items()}


@jax.jit
def _figures(sampler: SurrogateSampler, state: Any) -> dict[str, Any]:
    rule, tuning, offered = sampler.rule, state.rule_state.tuning, state.rule_state.offered.sum()
    runs, plain = rule.passes(state.rule_state)
    return {
        "log_kappa_spread": tuning.spread,
        "first_acceptance": offered / jnp.maximum(state.n_steps, 1),
        "second_acceptance": state.n_accepted / jnp.maximum(offered, 1),
        "moved": jnp.mean(state.n_accepted_proc > 0),
        "sweeps": jnp.ceil(rule.length(state.rule_state)) / rule.moves.sweep.blocks_per_sweep,
        "passes": (runs + plain) * sampler.sweep_size,
        "plain": runs == 0,
    }


def log_diagnostics(step: int, log_data: dict[str, Any], driver: Any) -> bool:
    """A callback for `driver.run` that logs `diagnostics` under "surrogate"."""
    log_data["surrogate"] = diagnostics(driver.state)
    return True
