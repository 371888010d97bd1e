"""Exact figures of merit of a chain, and how they scale."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qsurrogate._checks import check_finite, check_range
from qsurrogate._promotion import product
from qsurrogate.errors import InputError
from qsurrogate.ising import Ising
from qsurrogate.markov.matrices import transition_matrix
from qsurrogate.markov.spectra import gap
from qsurrogate.proposals import Proposal


def move_rate(proposal: Proposal, ising: Ising) -> jax.Array:
    """The acceptance rate in equilibrium, where proposing the present state counts as a rejection.

    Args:
        proposal, ising: as for `transition_matrix`.

    Returns:
        An exact scalar, with derivatives.

    Example:
        >>> float(qs.markov.move_rate(qs.proposals.Uniform(), qs.Ising.zeros(2)))
        0.75
    """
    stays = jnp.diag(transition_matrix(proposal, ising))
    return jnp.sum(product(ising.probabilities(proposal.space(ising.n)), 1 - stays))


def mixing_time_bounds(proposal: Proposal, ising: Ising, distance: float = 0.01) -> tuple[jax.Array, jax.Array]:
    """Equation S11: bounds on the steps after which every start is close to φ.

    Args:
        proposal, ising: as for `gap`.
        distance: the total variation distance that counts as close.

    Returns:
        The lower bound and the upper one.

    Example:
        >>> [round(float(x)) for x in qs.markov.mixing_time_bounds(qs.proposals.Uniform(), qs.Ising.zeros(2))]
        [0, 6]
    """
    check_range("distance", distance, above=0, below=0.5)
    relaxation = 1 / gap(proposal, ising)
    rarest = jax.nn.log_softmax(-ising.energies(proposal.space(ising.n))).min()
    return -(relaxation - 1) * jnp.log(2 * distance), product(-relaxation, jnp.log(distance) + rarest)


class Scaling(NamedTuple):
    """mean gap ≈ prefactor · 2^(−exponent · n)."""

    exponent: float
    error: float
    prefactor: float


def scaling(sizes: Any, gaps: Any) -> Scaling:
    """Fits a line to log₂ of the mean gap. The error counts the noise of the means and their scatter about it.

    Args:
        sizes: two or more values of n.
        gaps: of shape (sizes, instances).

    Returns:
        `exponent`, its `error` and `prefactor` in: mean gap ≈ prefactor · 2^(−exponent · n).

    Example:
        >>> round(qs.markov.scaling([2, 4, 6], [[0.4], [0.2], [0.1]]).exponent, 6)
        0.5
    """
    sizes, gaps = np.asarray(sizes, float), np.asarray(gaps, float)
    check_finite("gaps", gaps)
    if gaps.ndim != 2 or sizes.shape != gaps.shape[:1] or len({*sizes}) < 2 or not (gaps.mean(1) > 0).all():
        raise InputError("`gaps` needs a row with a positive mean for each of two or more different `sizes`.")
    logs, lever = np.log2(gaps.mean(1)), (sizes - sizes.mean()) / (len(sizes) * sizes.var())
    slope, intercept = np.polyfit(sizes, logs, 1)
    noise = gaps.var(1) / max(1, gaps.shape[1] - 1) / (gaps.mean(1) * np.log(2)) ** 2
    scatter = np.sum((logs - slope * sizes - intercept) ** 2) / max(1, len(sizes) - 2)
    return Scaling(float(-slope), float(np.sqrt(lever**2 @ np.maximum(noise, scatter))), float(2**intercept))


class Profile(NamedTuple):
    """Where one step leads, as in the paper's figures S9 to S12."""

    energies: np.ndarray  # (size,), ascending
    transitions: np.ndarray  # (size, size), in that order
    hamming: np.ndarray  # (n + 1, 5): least, quartiles and greatest T at each Hamming distance; NaN if none occurs


def profile(proposal: Proposal, ising: Ising) -> Profile:
    """The transition probabilities by energy and by Hamming distance, as in the paper's figures S9 to S12.

    Args:
        proposal, ising: as for `transition_matrix`.

    Returns:
        The ascending `energies`, of shape (size,), and the `transitions` in that order. Then `hamming`, of shape
        (n + 1, 5), with the least, the quartiles and the greatest T at each distance, or NaN if none occurs.

    Example:
        >>> qs.markov.profile(qs.proposals.Uniform(), qs.Ising.zeros(2)).hamming[:, 2].tolist()
        [0.25, 0.25, 0.25]
    """
    transitions, space = np.asarray(transition_matrix(proposal, ising)), proposal.space(ising.n)
    energies, states = np.asarray(ising.energies(space)), np.asarray(space.states(), np.float32)
    distances, order = (ising.n - states @ states.T) / 2, np.argsort(energies)
    groups = [transitions[distances == distance] for distance in range(ising.n + 1)]
    hamming = [np.quantile(group, np.linspace(0, 1, 5)) if group.size else np.full(5, np.nan) for group in groups]
    return Profile(energies[order], transitions[np.ix_(order, order)], np.array(hamming))
