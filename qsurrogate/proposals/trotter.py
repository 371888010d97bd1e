"""Layered circuits: the paper's proposal H, and schedules."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from qsurrogate._checks import check_count, check_finite, check_shape, concrete, real_array
from qsurrogate._promotion import product
from qsurrogate._pytree import static
from qsurrogate.circuits import Circuit, Simulator
from qsurrogate.circuits.rows import RowTable
from qsurrogate.circuits.simulator import check_simulable
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.ising import Ising
from qsurrogate.proposals.base import Proposal
from qsurrogate.spins import Sector

MAX_LAYERS = 10**6


def strength(ising: Ising, normalize: bool) -> Any:
    """α: 1, or else the factor that gives the Ising model the norm of ΣX."""
    if not normalize:
        return 1
    norm = ising.squared_norm()
    return math.sqrt(ising.n) / jnp.sqrt(jnp.where(norm > 0, norm, 1))


class Layered(Proposal):
    """Start in |v⟩, run `circuit`, and measure. Moves, matrix and Qiskit export all come from `circuit`."""

    def circuit(self, ising: Ising) -> Circuit:
        raise NotImplementedError

    takes_sector = True

    def check(self, n: int) -> None:
        check_simulable(self.space(n))

    def prepare(self, ising: Ising, n_chains: int, n_steps: int) -> Simulator | RowTable:
        simulator = Simulator.of(self.circuit(ising))
        return RowTable.empty(simulator, -ising.energies(self.space(ising.n)), n_chains, n_steps) or simulator

    def move(
        self, key: jax.Array, ising: Ising, spins: jax.Array, memory: Simulator | RowTable
    ) -> tuple[jax.Array, Any]:
        space = self.space(ising.n)
        if isinstance(memory, RowTable):
            outcomes, memory = memory.measure(key, space.index(spins))
        else:
            outcomes = memory.measure(key, space.index(spins))
        return space.spins(outcomes).astype(spins.dtype), memory

    def matrix(self, ising: Ising) -> jax.Array:
        simulator = Simulator.of(self.circuit(ising), ising.dtype)
        return simulator.probabilities(jnp.arange(simulator.size))


class Trotter(Layered):
    """Start in |v⟩, apply round(time/dt) layers exp(−i(1−γ) dt ΣX) · exp(−iγ α dt E), and measure.

    The paper's H is `Trotter(time=11, gamma=0.425, dt=0.2, normalize=False)`. Sampling simulates in single
    precision; `matrix` uses the precision of the Ising model.

    Args:
        time, dt: the length of the evolution and of one layer.
        gamma: γ, the weight of the Ising model against the mixer. It may be traced.
        normalize: whether α = √(n / (Σl² + Σ_{i<j}J²)) or α = 1.
        sector: if given, the exchange mixer of `qs.circuits.exchange_gates` replaces ΣX. It conserves the
            sector, and only the sector is simulated.

    Example:
        >>> half_turn = qs.proposals.Trotter(time=jnp.pi / 2, gamma=0.0, dt=jnp.pi / 8)
        >>> qs.markov.proposal_matrix(half_turn, qs.Ising.zeros(2))[0].round(2).tolist()
        [0.0, 0.0, 0.0, 1.0]
    """

    time: float = static(default=8.4)
    gamma: Any = 0.55
    dt: float = static(default=0.6)
    normalize: bool = static(default=True)

    def __post_init__(self) -> None:
        if concrete(self.time) is None or concrete(self.dt) is None:
            raise InputError("`time` and `dt` fix the number of layers, so they cannot be traced.")
        check_shape("gamma", self.gamma, ())
        check_finite("Trotter", {"time": self.time, "gamma": self.gamma, "dt": self.dt})
        self._set(time=float(self.time), dt=float(self.dt))._make_real("gamma")
        if self.dt <= 0 or self.time / self.dt <= 0.5:
            raise InputError(f"time={self.time} and dt={self.dt} give no layer. Choose 0 < dt ≤ time.")
        if self.time / self.dt > MAX_LAYERS:
            raise TooLargeError(f"time/dt may be {MAX_LAYERS} at most, but is {self.time / self.dt:g}.")
        if (gamma := concrete(self.gamma)) is not None and not 0 <= gamma <= 1:
            raise InputError(f"`gamma` is a weight and must lie between 0 and 1, but is {gamma}.")

    def circuit(self, ising: Ising) -> Circuit:
        """The `qs.circuits.Circuit` that it runs on the model `ising`."""
        phases = ising.scaled(product(self.gamma * self.dt, strength(ising, self.normalize)))
        return Circuit(phases, (1 - self.gamma) * self.dt, round(self.time / self.dt), self.sector)


class Schedule(Layered):
    """A circuit whose angles change from layer to layer, in a palindrome so that the proposal is symmetric.

    Mixers exp(−i b ΣX) alternate with exp(−i a α E).

    Args:
        angles: the first half of b₁, a₁, b₂, a₂, …, up to and including the middle one, of shape (layers,). They may be
            traced, and `qs.markov.tune` optimises them.
        normalize: as for `Trotter`.

    Example:
        >>> qs.proposals.Schedule([0.25, 0.5, 0.75]).circuit(qs.Ising.zeros(2)).mixer_angle.tolist()
        [0.25, 0.75, 0.25]
    """

    angles: jax.Array
    normalize: bool = static(default=True)

    def __post_init__(self) -> None:
        self._set(angles=real_array("angles", self.angles))
        check_shape("angles", self.angles, ("layers",))
        check_finite("angles", self.angles)

    @classmethod
    def like(cls, trotter: Trotter) -> Schedule:
        """The constant schedule that equals a Trotter circuit.

        Args:
            trotter: a `Trotter`.

        Returns:
            A schedule with as many layers.

        Example:
            >>> qs.proposals.Schedule.like(qs.proposals.Trotter(time=2, gamma=0.75, dt=0.5)).angles.tolist()
            [0.125, 0.375, 0.125, 0.375]
        """
        odd = jnp.arange(round(trotter.time / trotter.dt)) % 2
        angles = trotter.dt * jnp.where(odd, trotter.gamma, 1 - trotter.gamma)
        return cls(angles, trotter.normalize, sector=trotter.sector)

    @classmethod
    def ramp(cls, layers: int, normalize: bool = True, *, sector: Sector | None = None) -> Schedule:
        """The mixer grows toward the middle, as in reverse annealing. The angles round off those tuned at n = 6.

        Args:
            layers: how many mixers there are.
            normalize, sector: as for `Trotter`.

        Returns:
            A start for `qs.markov.tune`.

        Example:
            >>> qs.proposals.Schedule.ramp(5).angles.shape
            (5,)
        """
        places = jnp.arange(check_count("layers", layers), dtype=float)
        angles = jnp.where(places % 2, 0.45 if normalize else 0.19, 0.08 + 0.42 * (places + 1) / (layers + 1))
        return cls(angles, normalize, sector=sector)

    def circuit(self, ising: Ising) -> Circuit:
        whole = jnp.concatenate([self.angles, self.angles[-2::-1]])[: 2 * len(self.angles) - 1]
        phases = ising.scaled(strength(ising, self.normalize))
        return Circuit(phases, whole[::2], len(self.angles), self.sector, whole[1::2])


class GivenCircuit(Layered):
    """The simulation of a circuit that is given."""

    own: Circuit

    def circuit(self, ising: Ising) -> Circuit:
        return self.own
