"""Everything about a training run that does not change during it."""

import operator
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax

from qsurrogate._checks import check_count
from qsurrogate._pytree import Pytree, static
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.lattices import Lattice
from qsurrogate.models import backflow
from qsurrogate.models.convnet import ConvNet
from qsurrogate.models.phases import with_phases
from qsurrogate.models.rbm import RBM, visible_units
from qsurrogate.models.wavefunction import Bound, Plain, Wavefunction, functional, input_type
from qsurrogate.proposals import Proposal
from qsurrogate.sampling import Sampler
from qsurrogate.spins import valued
from qsurrogate.surrogate import Structure
from qsurrogate.vmc.measuring import thinning
from qsurrogate.vmc.measuring.local import Table
from qsurrogate.vmc.operators.base import Operator, check_hamiltonian
from qsurrogate.vmc.stepping import references
from qsurrogate.vmc.stepping.optimizers import FromOptax, NaturalGradient
from qsurrogate.vmc.stepping.sectors import Pull
from qsurrogate.vmc.stepping.targets import Target

MAX_SAMPLES = 2**22
GROWTH = 16  # the most by which the samples are multiplied, by default
_FEW = 2**16  # configurations, among which chains need no help from a lattice
_EFFORT = 3  # of the sampler, where a sample's local energy costs so much that it should be a new one


def check_samples(n_samples: int, name: str = "n_samples", least: int = 8) -> None:
    if check_count(name, n_samples, minimum=least) > MAX_SAMPLES:
        raise TooLargeError(f"`{name}` may be {MAX_SAMPLES} at most, but is {n_samples}.")


class Setup(Pytree):
    """A Hamiltonian, a model and a way to train it. Build it with `Setup.of`."""

    hamiltonian: Operator
    sampler: Sampler
    optimizer: NaturalGradient | FromOptax
    target: Target
    table: Table | None
    variables: Any
    reference: Any  # of a `Backflow`
    pull: Pull | None  # toward another sector, while `train` tries one
    model: Any = static()
    dtype: Any = static()  # of the model's input
    chain_length: int = static()
    requested: tuple[int, int] = static()  # samples and chains, before they were rounded to suit the devices
    most_batches: int = static()  # in a step of `train`

    @classmethod
    def of(
        cls,
        hamiltonian: Operator,
        model: Any,
        proposal: Proposal | None = None,
        *,
        sweeps: int | None = None,
        block_size: int | None = None,
        n_samples: int | None = None,
        max_samples: int | None = None,
        n_chains: int | None = None,
        optimizer: Any = None,
        target: Target | None = None,
        structure: Structure | None = None,
        second_test: bool = True,
    ) -> Setup:
        """Checks and prepares a run.

        Args:
            hamiltonian: a Hermitian `PauliSum`, a preset, or what an adapter's `operator` returns.
            model: a Flax linen or nnx module that maps configurations (batch, n) to log ψ (batch,). Or a function
                log_psi(params, spins), whose first `params` are then given to `train` or `init`.
            proposal: a step of it, such as a circuit, goes into each sample.
            sweeps: classical sweeps on φ on either side of that step: by default as many as the state needs.
                With 0 the proposal works alone. `qs.Sampler.of` counts both sides together.
            block_size: how many spins a circuit acts on. If it is simulated, all up to 512 states, and else 8.
            n_samples: in a batch, rounded up to a multiple of `n_chains`; by default 1,024. A step takes one batch.
            max_samples: up to which `train` takes more batches in a step, if the noise demands. By default 16,384,
                unless `n_samples` is given, which then stays fixed. A `Backflow` gains more from more steps, and keeps
                1,024.
            n_chains: by default one for every four samples.
            optimizer: a `NaturalGradient`, which is the default, or any Optax optimiser.
            target: the distribution that is sampled.
            structure: sparse, tied or higher-order coefficients for φ. By default they have the symmetry of our models.
            second_test: if false, φ itself is sampled and the weights are κ, as in the paper.

        Returns:
            The first argument, after the key, of `train`, `init`, `step` and `expect`.

        Example:
            >>> qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM(), qs.proposals.Trotter(), n_samples=100).n_chains
            25
        """
        hamiltonian = check_hamiltonian("hamiltonian", hamiltonian)
        if n_samples is None:
            n_samples = 1024 if max_samples is None else min(1024, check_count("max_samples", max_samples, minimum=8))
            max_samples = max_samples or (1 if isinstance(model, backflow.Backflow) else GROWTH) * n_samples
        check_samples(n_samples)
        check_samples(max_samples := n_samples if max_samples is None else max_samples, "max_samples", n_samples)
        n_chains = max(8, n_samples // 4) if n_chains is None else check_count("n_chains", n_chains, minimum=8)
        if n_chains > n_samples:
            raise InputError(f"{n_chains} chains are more than the {n_samples} samples.")
        optimizer = NaturalGradient() if optimizer is None else optimizer
        if isinstance(optimizer, optax.GradientTransformation | optax.MultiSteps):
            optimizer = FromOptax(optimizer)
        if not isinstance(optimizer, NaturalGradient | FromOptax):
            raise InputError(f"`optimizer` must be a `qs.vmc.NaturalGradient` or from Optax, but is {optimizer!r}.")
        model, variables = functional(model)
        reference = None
        if isinstance(model, backflow.Backflow):
            reference = references.start(model := references.checked(model, hamiltonian), hamiltonian)
        dtype = input_type(model, variables, hamiltonian.space, hamiltonian.levels)
        if structure is None and (group := _symmetries(model, hamiltonian.n)) is not None:
            structure = Structure.of(hamiltonian.n, symmetries=group)
        table = Table.of(hamiltonian, n_samples)
        sampler = Sampler.of(
            operator.call,
            hamiltonian.space,
            proposal,
            n_chains=n_chains,
            edges=hamiltonian.edges() if hamiltonian.space.size > _FEW else None,
            moves=hamiltonian.moves(),
            structure=structure,
            sweeps=None if sweeps is None else 2 * check_count("sweeps", sweeps, minimum=0 if proposal else 1),
            block_size=block_size if proposal else None,
            effort=_EFFORT if thinning.pays(table or hamiltonian) else 1,
            second_test=second_test,
        )
        requested = int(n_samples), int(n_chains)
        length = -(-n_samples // sampler.n_chains)
        parts = hamiltonian, sampler, optimizer, target or Target(), table, variables, reference, None
        return cls(*parts, model, dtype, length, requested, int(max_samples // n_samples))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. The table belongs to its Hamiltonian, and follows it."""
        if "hamiltonian" in changes and self.table:
            changes.setdefault("table", Table.of(changes["hamiltonian"], self.requested[0]))
        return Pytree.replace(self, **changes)

    def for_sampling(self) -> Self:
        """Without what sampling does not need, so that runs that differ only there share its compiled code."""
        return self.replace(optimizer=None, variables=None, reference=None, pull=None, requested=(0, 0), most_batches=1)

    @property
    def matrix(self) -> Table | Operator:
        return self.table or self.hamiltonian

    @property
    def thins(self) -> bool:
        """Whether local energies come from a part of the partners."""
        return thinning.pays(self.matrix) and not self.target.alpha

    @property
    def log_psi(self) -> Bound:
        """The model as a function log_psi(variables, spins), which `qs.Sampler` and `average` take."""
        return Bound(self.model, self.hamiltonian.levels, self.dtype)

    @property
    def n_chains(self) -> int:
        return self.sampler.n_chains

    @property
    def n_samples(self) -> int:
        return self.n_chains * self.chain_length

    def wavefunction(self, variables: Any) -> Wavefunction:
        return self.log_psi.wavefunction(variables)

    def initial_variables(self, key: jax.Array) -> Any:
        """Those that came with the model, or else random ones with the Hamiltonian's guess.

        An RBM's visible biases take it. A symmetric RBM or a `ConvNet` takes its phase, as a fixed sign rule.
        A `Backflow` takes its mean field and its symmetries.
        """
        if self.variables:
            return self.variables
        hamiltonian, model = self.hamiltonian, self.model
        if isinstance(model, Plain):
            raise InputError("A model that is a plain function cannot choose its own parameters. Pass `variables`.")
        qudits = hamiltonian.space.qudits
        up = valued(qudits.tops[None] if qudits else jnp.ones((1, hamiltonian.n)), hamiltonian.levels, self.dtype)
        variables = model.init(key, up)
        if isinstance(model, backflow.Backflow):
            dtype = variables["params"]["layer_0"].dtype
            return {**variables, backflow.COLLECTION: optax.tree.cast(self.reference, dtype)}
        if isinstance(model, ConvNet) or (isinstance(model, RBM) and model.symmetries):
            if not jnp.iscomplexobj(guess := hamiltonian.guess):
                return variables
            return with_phases(variables, guess.imag.astype(float) * visible_units(up[0]).astype(float))
        if type(model) is RBM and hamiltonian.guess is not None:
            a = variables["params"]["a"]
            change = hamiltonian.guess.astype(complex) * visible_units(up[0]).astype(complex) / model.beta
            variables["params"]["a"] = a - (change if jnp.iscomplexobj(a) else change.real).astype(a.dtype)
        return variables


def _symmetries(model: Any, n: int) -> Any:
    """Permutations that are known to leave |ψ| as it is, or None."""
    if isinstance(model, ConvNet) and model.invariant and isinstance(model.lattice, Lattice) and model.lattice.n == n:
        return model.lattice.translations() if model.lattice.periodic else None
    return model.symmetries.generators() if isinstance(model, RBM) and model.symmetries else None
