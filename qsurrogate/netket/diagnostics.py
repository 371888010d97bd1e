"""What the sampler reports about itself."""

from typing import Any

import jax

from qsurrogate.errors import InputError
from qsurrogate.netket.sampler import SurrogateSampler


def diagnostics(state: Any) -> dict[str, float]:
    """Figures about the last batch.

    Args:
        state: an `MCState` whose sampler is one of ours.

    Returns:
        The fields of `qs.sampling.Diagnostics`, by name.

    Example:
        >>> import netket as nk, qsurrogate as qs
        >>> state = nk.vqs.MCState(qs.netket.MetropolisSurrogate(nk.hilbert.Spin(0.5, 6)), qs.RBM(), n_samples=1024)
        >>> _ = state.sample()
        >>> diagnostics(state)["moved"]
        1.0
    """
    if not isinstance(state.sampler, SurrogateSampler):
        raise InputError("Diagnostics need a state sampled by `MetropolisSurrogate` or `MetropolisQuantum`.")
    figures = jax.device_get(state.sampler.core.diagnostics(state.sampler_state.rule_state.core))
    return {name: float(value) for name, value in figures._asdict().items()}


def log_diagnostics(step: int, log_data: dict[str, Any], driver: Any) -> bool:
    """A callback for `driver.run` that logs `diagnostics` under "surrogate"."""
    log_data["surrogate"] = diagnostics(driver.state)
    return True
