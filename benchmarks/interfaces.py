"""The first call, a later call and the peak memory of the public functions, on a small and a large input.

python benchmarks/interfaces.py [a word in the names of the jobs to run ...]
"""

import functools
import pathlib
import sys
import tempfile

import jax
import numpy as np
from timing import apart, peak_gib, print_header, print_machine, print_row, seconds

import qsurrogate as qs
from qsurrogate import markov, proposals, surrogate, vmc, walks

KEY = jax.random.key(11)
call = functools.partial


def model(n):
    return qs.Ising.random(KEY, n).scaled(n**-0.5)


def sampling(build):
    return lambda n: call(qs.sample, KEY, build(n), model(n), n_chains=48, n_steps=50)


def analysis(function, proposal):
    return lambda n: call(function, proposal, model(n))


def of_chain(function):
    return lambda n: call(function, markov.sparse_transition_matrix(proposals.Local(), model(n)))


def data(n):
    spins = qs.spins.FullSpace(n).random(KEY, 5000)
    return spins, np.tanh(model(n).energy(spins))


def rbm(n):
    return qs.RBM().init(KEY, np.ones(n))


def recipe(n):
    variables = rbm(n)
    density = call(qs.RBM().apply, variables, method="log_density")
    return call(surrogate.fit_recipe, KEY, density, surrogate.rbm_seeds(variables["params"]))


def lemma_5(n):
    spins = qs.spins.FullSpace(n).random(KEY, 500)
    return call(qs.models.expectation_gradient, rbm(n)["params"], spins, *vmc.xxz(n, 0.3).connections(spins))


def translations(n):
    return call(surrogate.Structure.of, n, symmetries=[np.roll(np.arange(n), shift) for shift in range(n)])


def setup(n):
    return vmc.Setup.of(vmc.xxz(n, 0.3), qs.RBM(), proposals.Trotter())


def netket(name):
    def build(n):
        import netket as nk

        sampler = getattr(qs.netket, name)(nk.hilbert.Spin(0.5, n, total_sz=0))
        return nk.vqs.MCState(sampler, qs.RBM(param_dtype=float), n_samples=2048, seed=0, sampler_seed=0).sample

    return build


def netket_operator(n):
    import netket as nk

    return call(qs.netket.operator, nk.operator.Heisenberg(nk.hilbert.Spin(0.5, n, total_sz=0), nk.graph.Chain(n)))


def qiskit_operator(n):
    from qiskit.quantum_info import SparsePauliOp

    pairs = [("XZ", [i, j], 1) for i in range(n) for j in range(i)]
    return call(qs.qiskit.operator, SparsePauliOp.from_sparse_list(pairs, n))


def estimate(n):
    from qiskit_ibm_runtime.fake_provider import FakeFez

    return call(qs.qiskit.HardwareTrotter(FakeFez()).estimate, model(n), n_chains=20, n_steps=50)


def hydrogens(count):
    return [("H", (0, 0, 0.9 * place)) for place in range(count)]


def fcidump(count):
    from pyscf.tools.fcidump import from_integrals

    found, folder = qs.chemistry.molecule(hydrogens(count)), tempfile.TemporaryDirectory()
    from_integrals(f"{folder.name}/h", found.one_body[0], found.two_body[0], count, count, found.constant)
    return lambda: qs.chemistry.read_fcidump(pathlib.Path(folder.name, "h"))


def thermal(n):
    return call(walks.quantum_metropolis, KEY, vmc.sparse_matrix(vmc.transverse_ising(n, 0.7)), 0.5, 1000)


def series(steps):
    return call(markov.effective_sample_size, np.random.default_rng(0).normal(size=(100, steps)))


def distances(n):
    chains = qs.sample(KEY, proposals.Local(), model(n), n_chains=20, n_steps=5000)
    return call(markov.distance_to_target, chains.spins, model(n), [10, 100, 5000])


def tuning(n):
    return call(markov.tune, proposals.Schedule.like(proposals.Trotter()), [model(n)], steps=10)


# Each builds the call for a size, which is a number of spins unless the name says otherwise.
JOBS = {
    "`propose`, Trotter": (lambda n: call(qs.propose, KEY, proposals.Trotter(), model(n), np.ones((8, n))), 5, 19),
    "`sample`, Trotter": (sampling(lambda n: proposals.Trotter()), 5, 13),
    "`sample`, Trotter in a sector": (sampling(lambda n: proposals.Trotter(sector=qs.Sector(n, n // 2))), 6, 14),
    "`sample`, Block": (sampling(lambda n: proposals.Block(proposals.Trotter())), 11, 500),
    "`sample`, RandomQuench": (sampling(lambda n: proposals.RandomQuench()), 5, 9),
    "`sample`, Haar": (sampling(lambda n: proposals.Haar.of(KEY, n)), 5, 11),
    "`sample`, Sweep": (sampling(proposals.Sweep.over), 11, 1500),
    "`sample`, Local": (sampling(lambda n: proposals.Local()), 11, 1500),
    "`sample`, Exchange": (sampling(lambda n: proposals.Exchange()), 11, 1500),
    "`sample`, Wolff": (sampling(lambda n: proposals.Wolff()), 11, 500),
    "`sample`, HMC": (sampling(lambda n: proposals.HMC()), 11, 500),
    "`sample`, MultipleTry": (sampling(lambda n: markov.MultipleTry(proposals.PairFlip())), 11, 500),
    "`sample`, Annealed": (sampling(lambda n: walks.Annealed()), 5, 13),
    "`gap`, Trotter": (analysis(markov.gap, proposals.Trotter()), 5, 12),
    "`gap`, Local": (analysis(markov.gap, proposals.Local()), 5, 17),
    "`mixing_time_bounds`": (analysis(markov.mixing_time_bounds, proposals.Local()), 5, 15),
    "`move_rate`": (analysis(markov.move_rate, proposals.Trotter()), 5, 12),
    "`profile`": (analysis(markov.profile, proposals.Trotter()), 5, 11),
    "`spectral_gap`": (of_chain(markov.spectral_gap), 5, 16),
    "`classify`": (of_chain(markov.classify), 5, 17),
    "`tune`, 10 steps": (tuning, 4, 8),
    "`effective_sample_size`: steps": (series, 100, 100_000),
    "`distance_to_target`": (distances, 5, 20),
    "`fit`, 5,000 samples": (lambda n: call(surrogate.fit, *data(n)), 7, 200),
    "`report`": (lambda n: call(surrogate.report, model(n), *data(n)), 7, 1000),
    "`fit_recipe`": (recipe, 7, 50),
    "`Structure.of`, all translations": (translations, 7, 400),
    "`expectation_gradient`, 500 samples": (lemma_5, 6, 30),
    "`Szegedy`": (of_chain(walks.Szegedy), 5, 17),
    "`Szegedy.phase_gap`": (lambda n: of_chain(walks.Szegedy)(n)().phase_gap, 5, 15),
    "`prepare`": (lambda n: call(walks.prepare, model(n)), 5, 13),
    "`quantum_metropolis`": (thermal, 2, 7),
    "`xxz`": (lambda n: call(vmc.xxz, n, 0.3), 6, 1000),
    "`exact_energy`": (lambda n: call(vmc.exact_energy, vmc.xxz(n, 0.3)), 6, 20),
    "`full_sum`": (lambda n: call(vmc.full_sum, setup(n), rbm(n)), 6, 20),
    "`train`, 10 steps": (lambda n: call(vmc.train, KEY, setup(n), max_steps=10), 6, 80),
    "`MetropolisSurrogate`, a batch": (netket("MetropolisSurrogate"), 6, 300),
    "`MetropolisQuantum`, a batch": (netket("MetropolisQuantum"), 6, 300),
    "`netket.operator`": (netket_operator, 6, 300),
    "`qiskit.operator`": (qiskit_operator, 6, 150),
    "`qiskit.qasm`": (lambda n: call(qs.qiskit.qasm, proposals.Trotter(), model(n), np.ones(n)), 4, 30),
    "`qiskit.coin_walk`": (lambda n: call(qs.qiskit.coin_walk, model(n)), 3, 9),
    "`Hardware.estimate`": (estimate, 5, 30),
    "`molecule`: H atoms": (lambda count: call(qs.chemistry.molecule, hydrogens(count)), 2, 30),
    "`read_fcidump`: orbitals": (fcidump, 2, 30),
    "`Integrals.hamiltonian`: orbitals": (lambda count: qs.chemistry.molecule(hydrogens(count)).hamiltonian, 2, 14),
}


def measure(name):
    build, *sizes = JOBS[name]
    cells = []
    for size in sizes:
        job = build(size)
        cells += [size, seconds(job), seconds(job)]
    return *cells, peak_gib()


if __name__ == "__main__":
    print_machine("netket", "qiskit", "pyscf")
    print_header("call", "small", "first, s", "later, s", "large", "first, s", "later, s", "peak, GiB")
    for name in JOBS:
        if any(word in name for word in sys.argv[1:] or [""]):
            print_row(name, *apart(measure, name))
