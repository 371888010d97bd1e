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
        >>> sampler = qs.netket.MetropolisQuantum(nk.hilbert.Spin(0.5, 8, total_sz=0))
        >>> state = nk.vqs.MCState(sampler, qs.RBM(alpha=2), n_samples=1024)
        >>> _ = state.sample()
        >>> qs.netket.diagnostics(state)["moved"]
        1.0
    """
    if not isinstance(state.sampler, SurrogateSampler):
        raise InputError("Diagnostics need a state sampled by `MetropolisSurrogate` or `MetropolisQuantum`.")
    figures = jax.device_get(state.sampler.core.diagnostics(state.sampler_state.rule_state.core))
    return {name: float(value) for name, value in figures._asdict().items()}


def log_diagnostics(step: int, log_data: dict[str, Any], driver: Any) -> bool:
    """A callback for `driver.run` that logs `diagnostics` under "surrogate".

    Args:
        step, log_data, driver: what NetKet passes to a callback.

    Returns:
        True, so that the run goes on.

    Example:
        >>> hilbert = nk.hilbert.Spin(0.5, 8, total_sz=0)
        >>> state = nk.vqs.MCState(qs.netket.MetropolisQuantum(hilbert), qs.RBM(alpha=2), n_samples=1024)
        >>> heisenberg, log = nk.operator.Heisenberg(hilbert, nk.graph.Chain(8)), nk.logging.RuntimeLog()
        >>> driver = nk.driver.VMC(heisenberg, nk.optimizer.Sgd(0.02), variational_state=state)
        >>> _ = driver.run(1, out=log, callback=qs.netket.log_diagnostics, show_progress=False)
        >>> "moved" in log.data["surrogate"]
        True
    """
    log_data["surrogate"] = diagnostics(driver.state)
    return True
