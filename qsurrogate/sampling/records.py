"""What a sampler keeps and returns."""

from typing import NamedTuple

import jax

from qsurrogate.ising import Ising
from qsurrogate.proposals.base import Progress
from qsurrogate.sampling.chains import Chains, Tally
from qsurrogate.sampling.changes import Trail
from qsurrogate.sampling.survey import Survey
from qsurrogate.spins import Space


class Diagnostics(NamedTuple):
    """Figures about a batch, each a scalar. docs/sampling.md says how to read them."""

    log_kappa_spread: jax.Array
    first_acceptance: jax.Array
    second_acceptance: jax.Array
    moved: jax.Array
    sweeps: jax.Array
    passes: jax.Array
    plain: jax.Array
    plain_moves: jax.Array
    bridges: jax.Array
    peaks: jax.Array
    restarted: jax.Array


class Batch(NamedTuple):
    """Samples. The mean of f in |ψ|² is estimated by the sum of softmax(log_weights) · f(spins)."""

    spins: jax.Array  # (chains, steps, n), in the space's type
    log_weights: jax.Array  # (chains, steps)
    diagnostics: Diagnostics | None = None
    space: Space | None = None  # outside it ψ is zero, whatever the model returns


class State(NamedTuple):
    """A sampler between two batches: arrays of fixed shapes."""

    chains: Chains
    survey: Survey
    trail: Trail
    tally: Tally  # of the present batch
    steps: jax.Array  # taken in it; negative while burn-in is owed
    restarted: jax.Array  # whether it followed an abrupt change
    progress: Progress | None = None  # for a `Pooled` proposal

    def resting(self, resting: bool) -> State:
        """For batches that only measure, or that no longer do."""
        if not (progress := self.progress):
            return self
        return self._replace(progress=progress._replace(resting=progress.resting & False | resting))

    @property
    def ising(self) -> Ising:
        """The present surrogate."""
        return self.survey.guide.ising
