"""What a sampler keeps and returns."""

from typing import NamedTuple

import jax

from qsurrogate.ising import Ising
from qsurrogate.proposals.base import Progress
from qsurrogate.sampling.chains import Positions, Tally
from qsurrogate.sampling.changes import Trail
from qsurrogate.sampling.survey import Survey
from qsurrogate.spins import Space


class Diagnostics(NamedTuple):
    """Figures about a batch, each a scalar.

    Attributes:
        log_kappa_spread: the standard deviation of log κ at the scouts; below 1 is good.
        first_acceptance: the share of runs on φ that ended elsewhere.
        second_acceptance: the share of those that the network accepted.
        moved: the share of chains that moved. Near 0, error bars mean nothing.
        sweeps: the length of a run on φ.
        passes: of the network in a sample, on average.
        plain: whether the sampler has handed over, so that a sample holds n/2 plain moves or more.
        plain_moves, bridges: how many of the passes each kind took. Any plain moves mean that holes were noticed.
        peaks: how many are listed. With `bridges` above 0, the sampler uses what it learnt.
        restarted: whether the batch followed an abrupt change.

    Example:
        >>> sampler = qs.Sampler.of(lambda field, spins: field * spins.sum(1), qs.spins.FullSpace(6))
        >>> batch, _ = sampler.sample(jax.random.key(1), sampler.init(jax.random.key(0), 0.25), 0.25, 16384)
        >>> bool(batch.diagnostics.log_kappa_spread < 0.1), bool(batch.diagnostics.restarted)
        (True, True)
    """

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
    """Samples. The mean of f in |ψ|² is estimated by the sum of softmax(log_weights) · f(spins).

    Attributes:
        spins: of shape (chains, steps, n), in the space's type.
        log_weights: of shape (chains, steps).
        diagnostics: from the sampler.
        space: outside it ψ is zero, whatever the model returns.

    Example:
        >>> spins = qs.spins.FullSpace(1).states()  # A batch may be your own, such as a full summation.
        >>> batch = qs.sampling.Batch(spins[:, None], log_weights=jnp.log(jnp.array([[3.0], [1.0]])))
        >>> round(float(jnp.sum(jax.nn.softmax(batch.log_weights, axis=None) * batch.spins[..., 0])), 4)
        0.5
    """

    spins: jax.Array
    log_weights: jax.Array
    diagnostics: Diagnostics | None = None
    space: Space | None = None


class State(NamedTuple):
    """A sampler between two batches: arrays of fixed shapes. Its property `ising` is the present surrogate.

    Attributes:
        chains: their `spins`, of shape (chains, n), and their `log_density`.
        survey: the scouts, the explorers, and what they have learnt.
        trail: where the parameters were, and how far they usually move.
        tally: counts of the present batch's moves.
        steps: taken in that batch; negative while burn-in is owed.
        restarted: whether it followed an abrupt change.
        progress: of the whole run, for a proposal on hardware.

    Example:
        >>> sampler = qs.Sampler.of(lambda field, spins: field * spins.sum(1), qs.spins.FullSpace(6))
        >>> sampler.init(jax.random.key(0), 0.25).ising.couplings.shape
        (6, 6)
    """

    chains: Positions
    survey: Survey
    trail: Trail
    tally: Tally
    steps: jax.Array
    restarted: jax.Array
    progress: Progress | None = None

    def resting(self, resting: bool) -> State:
        """For batches that only measure, or that no longer do."""
        if not (progress := self.progress):
            return self
        return self._replace(progress=progress._replace(resting=progress.resting & False | resting))

    @property
    def ising(self) -> Ising:
        """The present surrogate."""
        return self.survey.guide.ising
