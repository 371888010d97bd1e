"""Everything about a training run that does not change during it."""

from typing import Any

import optax

from qsurrogate._checks import check_count
from qsurrogate._pytree import Pytree, static
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.ising import Ising
from qsurrogate.markov import Palindrome
from qsurrogate.markov.metropolis import check_arguments
from qsurrogate.markov.sharding import device_count
from qsurrogate.proposals import Proposal
from qsurrogate.proposals.block import sized
from qsurrogate.proposals.sweep import CIRCUIT_SWEEPS
from qsurrogate.surrogate import Structure
from qsurrogate.vmc.local import Table
from qsurrogate.vmc.operators import Operator
from qsurrogate.vmc.optimizers import FromOptax, NaturalGradient
from qsurrogate.vmc.targets import Target
from qsurrogate.vmc.wavefunction import Wavefunction, functional

MAX_SAMPLES = 2**22


def check_samples(n_samples: int) -> None:
    if check_count("n_samples", n_samples, minimum=8) > MAX_SAMPLES:
        raise TooLargeError(f"`n_samples` may be {MAX_SAMPLES} at most, but is {n_samples}.")


class Setup(Pytree):
    """A Hamiltonian, a model and a way to train it. Build it with `Setup.of`."""

    hamiltonian: Operator
    proposal: Proposal
    optimizer: NaturalGradient | FromOptax
    target: Target
    structure: Structure | None
    table: Table | None
    variables: Any
    model: Any = static()
    n_chains: int = static()
    chain_length: int = static()

    @classmethod
    def of(
        cls,
        hamiltonian: Operator,
        model: Any,
        proposal: Proposal | None = None,
        *,
        sweeps: int | None = None,
        block_size: int | None = None,
        n_samples: int = 1024,
        n_chains: int | None = None,
        optimizer: Any = None,
        target: Target | None = None,
        structure: Structure | None = None,
    ) -> "Setup":
        """Checks and prepares a run.

        Args:
            hamiltonian: a `PauliSum`, a preset, or what an adapter's `operator` returns.
            model: a Flax linen or nnx module that maps configurations (batch, n) to log ψ (batch,).
            proposal: a step of it, such as a circuit, goes into each sample.
            sweeps: classical sweeps on φ on either side of that step: by default 3, or 1 if there is no proposal.
                With 0 the proposal works alone.
            block_size: how many spins a simulated circuit acts on. By default all up to 512 states, and else 8.
            n_samples: for each step of training, rounded up to a multiple of `n_chains`.
            n_chains: by default one for every four samples.
            optimizer: a `NaturalGradient`, which is the default, or any Optax optimiser.
            target: what φ is fitted to.
            structure: sparse, tied or higher-order coefficients for φ.
        """
        if not isinstance(hamiltonian, Operator):
            raise InputError(
                f"`hamiltonian` must be a `qs.vmc.Operator`, not a {type(hamiltonian).__name__}. Convert it with "
                "`qs.netket.operator`, `qs.qiskit.operator` or `qs.chemistry.operator`."
            )
        check_samples(n_samples)
        n_chains = max(8, n_samples // 4) if n_chains is None else check_count("n_chains", n_chains, minimum=8)
        if n_chains > n_samples:
            raise InputError(f"{n_chains} chains are more than the {n_samples} samples.")
        n_chains = -(-n_chains // device_count()) * device_count()
        optimizer = NaturalGradient() if optimizer is None else optimizer
        if isinstance(optimizer, optax.GradientTransformation):
            optimizer = FromOptax(optimizer)
        if not isinstance(optimizer, NaturalGradient | FromOptax):
            raise InputError(f"`optimizer` must be a `qs.vmc.NaturalGradient` or from Optax, but is {optimizer!r}.")
        model, variables = functional(model)
        return cls(
            hamiltonian,
            _kernel(hamiltonian, proposal, sweeps, block_size),
            optimizer,
            target or Target(),
            structure,
            Table.of(hamiltonian, n_samples),
            variables,
            model,
            n_chains,
            -(-n_samples // n_chains),
        )

    @property
    def n_samples(self) -> int:
        return self.n_chains * self.chain_length

    def wavefunction(self, variables: Any) -> Wavefunction:
        return Wavefunction(variables, self.model, self.hamiltonian.levels)


def _kernel(hamiltonian: Operator, proposal: Proposal | None, sweeps: int | None, block_size: int | None) -> Proposal:
    if proposal is None:
        return hamiltonian.moves(2 * (1 if sweeps is None else check_count("sweeps", sweeps)))
    sweeps = CIRCUIT_SWEEPS if sweeps is None else check_count("sweeps", sweeps, minimum=0)
    proposal = sized(proposal, hamiltonian.n, hamiltonian.sector, block_size)
    check_arguments(proposal, Ising.zeros(hamiltonian.n))
    if proposal.sector != hamiltonian.sector:
        raise InputError(f"For this Hamiltonian the proposal needs `sector={hamiltonian.sector}`.")
    proposal = hamiltonian.inside(proposal)
    return Palindrome([hamiltonian.moves(sweeps), proposal]) if sweeps else proposal
