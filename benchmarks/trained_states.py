"""The trained states on which samplers are compared. They are trained once and kept in benchmarks/states."""

import dataclasses
import functools
import pathlib

import flax
import jax
import netket as nk
import networks
import optax

import qsurrogate as qs

FOLDER = pathlib.Path(__file__).parent / "states"
SNAPSHOTS = 8


@dataclasses.dataclass(frozen=True)
class Case:
    system: str
    network: str
    side: int

    def __str__(self):
        return f"{self.system}-{self.network}-{self.side**2}"

    @functools.cached_property
    def graph(self):
        return nk.graph.Square(self.side)

    @functools.cached_property
    def hilbert(self):
        return nk.hilbert.Spin(0.5, self.side**2, total_sz=None if self.system == "Ising" else 0)

    @functools.cached_property
    def model(self):
        if self.network == "RBM":
            small = jax.nn.initializers.normal(0.01)
            return nk.models.RBMSymm(self.graph.translation_group(), alpha=2, use_visible_bias=False, kernel_init=small)
        return {"CNN": networks.ConvNet, "transformer": networks.Transformer}[self.network]()

    def hamiltonian(self):
        if self.system == "Ising":
            return nk.operator.IsingJax(self.hilbert, self.graph, h=3.044, J=-1.0)
        if self.system == "Heisenberg":
            return nk.operator.Heisenberg(self.hilbert, self.graph).to_jax_operator()
        both = nk.graph.Square(self.side, max_neighbor_order=2)
        return nk.operator.Heisenberg(self.hilbert, both, J=[1, 0.5], sign_rule=[True, False]).to_jax_operator()

    def netket_sampler(self, **options):
        if self.system == "Ising":
            return nk.sampler.MetropolisLocal(self.hilbert, **options)
        return nk.sampler.MetropolisExchange(self.hilbert, graph=self.graph, **options)

    def our_sampler(self, **options):
        return qs.netket.MetropolisSurrogate(self.hilbert, graph=self.graph, **options)

    def driver(self, sampler, n_samples, variables=None):
        state = nk.vqs.MCState(
            sampler,
            self.model,
            n_samples=n_samples,
            variables=variables,
            chunk_size=n_samples,
            seed=0,
            sampler_seed=0,
        )
        # The first natural gradients of a large lattice are far too long to follow.
        rate = 0.01 if self.system == "Ising" else 0.005
        longest = 0.02 if self.network == "RBM" or self.side > 8 else 0.2
        optimiser = optax.chain(optax.sgd(rate), optax.clip_by_global_norm(longest))
        return nk.driver.VMC_SR(
            self.hamiltonian(), optimiser, diag_shift=0.01, on_the_fly=False, variational_state=state
        )

    def snapshots(self):
        """The variables after each of the last few steps of training."""
        path = FOLDER / f"{self}.msgpack"
        if not path.exists():
            grown = self.network == "CNN" and self.side > 6
            start = dataclasses.replace(self, side=6).snapshots()[-1] if grown else None
            driver = self.driver(self.our_sampler(), 256 if grown else 512, start)
            history = []
            for _ in range(12 if grown else 200 if self.network == "RBM" else 100):
                driver.run(1, show_progress=False)
                history.append(jax.device_get(driver.state.variables))
            energy = driver.state.expect(self.hamiltonian())
            print(f"trained {self}: {energy.mean.real / self.side**2:.4f} per site, {energy}", flush=True)
            FOLDER.mkdir(exist_ok=True)
            path.write_bytes(flax.serialization.msgpack_serialize(history[-SNAPSHOTS:]))
        return flax.serialization.msgpack_restore(path.read_bytes())


CASES = [
    Case("Ising", "RBM", 12),
    Case("Heisenberg", "RBM", 10),
    Case("J1J2", "RBM", 6),
    Case("Ising", "CNN", 8),
    Case("J1J2", "CNN", 6),
    Case("Heisenberg", "CNN", 12),
    Case("Ising", "transformer", 6),
    Case("Heisenberg", "transformer", 8),
    Case("J1J2", "transformer", 6),
]
