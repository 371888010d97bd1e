"""What a circuit is, apart from how it is run."""

from typing import Any

from qsurrogate._pytree import Pytree, static
from qsurrogate.ising import Ising
from qsurrogate.spins import Sector, Space, space_of

HOP = 2  # ⟨01|XX + YY|10⟩, and so the angle by which an exchange gate turns a pair of states, over its own


class Circuit(Pytree):
    """`layers` repeats of M · exp(−i E), where M is the mixer and E is the energy of `phases`.

    With no sector, M = exp(−i `mixer_angle` ΣX). With one, M applies `exchange_gates` to each of the
    sector's groups. Either M is a symmetric matrix, and so is the matrix of outcome probabilities.

    Args:
        phases: an Ising model. Its arrays may carry a leading axis, with one model for each start state.
        mixer_angle: a number or, in a schedule, one for each layer.
        layers: how many mixers there are.
        sector: the configurations that the mixer keeps to, or None.
        scales: in a schedule, the factor of E between each two mixers, of shape (layers − 1,). The first E is only a
            global phase.

    Example:
        >>> qs.proposals.Trotter(time=3, dt=0.5).circuit(qs.Ising.zeros(2)).layers
        6
    """

    phases: Ising
    mixer_angle: Any
    layers: int = static()
    sector: Sector | None = static(default=None)
    scales: Any = None

    @property
    def space(self) -> Space:
        return space_of(self.sector, self.phases.n)


def exchange_gates(sites: int) -> list[tuple[int, float]]:
    """The exchange mixer on a line, as pairs (i, share) in order of time.

    A pair is the gate exp(−i share · angle · (XᵢXᵢ₊₁ + YᵢYᵢ₊₁)). Half a step on the even bonds stands
    on either side of a whole step on the odd ones: only a palindrome gives a symmetric proposal.

    Args:
        sites: the length of the line.

    Returns:
        The pairs.

    Example:
        >>> qs.circuits.exchange_gates(4)
        [(0, 0.5), (2, 0.5), (1, 1.0), (2, 0.5), (0, 0.5)]
    """
    even = [(site, 0.5) for site in range(0, sites - 1, 2)]
    return even + [(site, 1.0) for site in range(1, sites - 1, 2)] + even[::-1]
