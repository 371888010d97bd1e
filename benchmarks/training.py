"""`qs.vmc` against NetKet's `VMC_SR`, with the same RBM and the same number of samples.

python benchmarks/training.py [step | water ...]
"""

import contextlib
import itertools
import statistics
import sys
import time
import warnings

import jax
import netket as nk
import numpy as np
import optax
from timing import print_header, print_machine, print_row, race, seconds

import qsurrogate as qs
from qsurrogate.plots import CHEMICAL_ACCURACY


def netket_driver(hamiltonian, state, rate, shift, longest=1e9, **options):
    optimizer = optax.chain(optax.sgd(rate), optax.clip_by_global_norm(longest))
    with contextlib.redirect_stdout(None):
        driver = nk.driver.VMC_SR(hamiltonian, optimizer, variational_state=state, diag_shift=shift, **options)

    def advance():
        with contextlib.redirect_stdout(None):
            driver.run(1, show_progress=False)
        return state.parameters

    advance.driver = driver
    return advance


def our_driver(setup, variables, seed=0):
    keys, states = (
        iter(jax.random.split(jax.random.key(seed), 5000)),
        [qs.vmc.init(jax.random.key(seed), setup, variables)],
    )

    def advance():
        states[0] = qs.vmc.step(next(keys), setup, states[0])[0]
        return states[0].variables

    return advance


def one_step(side, dtype, steps=20):
    """The transverse-field Ising model at field 3, with equal rate and shift. Both start from the same RBM."""
    graph, model = nk.graph.Square(side), qs.RBM(param_dtype=dtype)
    hamiltonian = nk.operator.IsingJax(nk.hilbert.Spin(0.5, side**2), graph, h=3.0, J=-1.0)
    optimizer = qs.vmc.NaturalGradient(rate=0.01, shift=0.01, momentum=0.0, max_distance=1e3)
    setup = qs.vmc.Setup.of(qs.netket.operator(hamiltonian), model, optimizer=optimizer)
    variables = model.init(jax.random.key(0), np.ones(side**2))

    def theirs(chains=64, network=model, **options):
        sampler = nk.sampler.MetropolisLocal(hamiltonian.hilbert, n_chains=chains)
        own = variables if network is model else None
        state = nk.vqs.MCState(sampler, network, n_samples=1024, variables=own, seed=0, sampler_seed=0)
        return netket_driver(hamiltonian, state, 0.005, 0.01, use_ntk=True, **options)

    settings = {
        "dense": theirs(on_the_fly=False),
        "on the fly": theirs(on_the_fly=True),
        "its own RBM, 16 chains": theirs(16, nk.models.RBM(param_dtype=dtype), on_the_fly=False),
    }
    jobs = {"ours": our_driver(setup, variables), **settings}
    for job in [*jobs.values()] * 2:
        seconds(job)
    best = min(settings, key=race(settings, 1).get)
    times = race({"ours": jobs["ours"], best: jobs[best]}, 5)

    def energy(advance):
        params = [advance() for _ in range(steps)][-1]
        state = qs.vmc.init(jax.random.key(1), setup, params if "params" in params else {"params": params})
        found = qs.vmc.expect(jax.random.key(2), setup, state, batches=4)
        return f"{found.mean:.2f} ± {found.error:.2f}"

    progress = [energy(our_driver(setup, variables)), energy(theirs(on_the_fly=False))] if side == 8 else ["", ""]
    print_row(
        side**2, dtype.__name__, 1e3 * times["ours"], 1e3 * times[best], best, times[best] / times["ours"], *progress
    )


def step():
    print_header(
        "spins", "RBM", "ours, ms", "NetKet, ms", "its best setting", "ratio", "our energy after 20 steps", "NetKet's"
    )
    for side, dtype in itertools.product((8, 10), (float, complex)):
        one_step(side, dtype)


def times_to_accuracy(runs, error, limit):
    """For each run, the seconds of steps until it is within chemical accuracy, and its error.

    The first two steps compile, and do not count. Runs take turns, so that a slow spell hits them all.
    """
    spent, lowest = np.zeros(len(runs)), np.full(len(runs), np.inf)
    for number in itertools.count():
        if not (going := np.flatnonzero((lowest >= CHEMICAL_ACCURACY) & (spent <= limit))).size:
            return np.stack([spent, lowest], 1)
        for place in going:
            start = time.perf_counter()
            params = jax.block_until_ready(runs[place]())
            spent[place] += (time.perf_counter() - start) * (number >= 2)
            lowest[place] = min(lowest[place], error(params if "params" in params else {"params": params}))


def water(seeds=3):
    """Everybody gets the RBM with α = 2, our start near Hartree-Fock, and 1,024 samples."""
    operator, model = qs.chemistry.h2o().hamiltonian(), qs.RBM(alpha=2)
    exact, space = qs.vmc.exact_energy(operator), nk.hilbert.Spin(0.5, 12)
    hilbert = nk.hilbert.Spin(0.5, 12, constraint=nk.hilbert.constraint.SumOnPartitionConstraint((-2, -2), (6, 6)))
    matrix, states = qs.vmc.sparse_matrix(operator), np.asarray(operator.space.states())
    hamiltonian = nk.operator.PauliStringsJax(hilbert, *pauli_strings(operator.paulis(), space.size))
    logs = jax.jit(lambda variables: model.apply(variables, states))
    chain = nk.graph.Graph([pair for half in (range(6), range(6, 12)) for pair in itertools.combinations(half, 2)])

    def error(variables):
        psi = np.exp(np.asarray(logs(variables)))
        return np.nan_to_num((np.vdot(psi, matrix @ psi) / np.vdot(psi, psi)).real - exact, nan=np.inf)

    def start(seed):
        return qs.vmc.Setup.of(operator, model).initial_variables(jax.random.key(seed))

    def sampled(seed, *setting):
        sampler = nk.sampler.MetropolisExchange(hilbert, graph=chain, n_chains=64)
        state = nk.vqs.MCState(sampler, model, n_samples=1024, variables=start(seed), sampler_seed=seed)
        # NetKet's own random states miss this constraint, so the chains start from ours, and then settle.
        state.sampler_state = state.sampler_state.replace(σ=operator.space.random(jax.random.key(seed), 64))
        state.sample(chain_length=50)
        return netket_driver(hamiltonian, state, *setting, longest=0.1)

    def summed(seed, *setting):
        return netket_driver(hamiltonian, nk.vqs.FullSumState(hilbert, model, variables=start(seed)), *setting)

    def ours(seed, proposal):
        return our_driver(qs.vmc.Setup.of(operator, model, proposal), start(seed), seed)

    print_header("H₂O", "setting", "reached 1.6 mHa", "median seconds", "median error, mHa")
    contestants = [("ours", ours, [proposal], seeds) for proposal in (qs.proposals.Trotter(), None)]
    contestants += [("NetKet, full summation", summed, setting, seeds) for setting in [(0.1, 1e-3), (0.1, 1e-4)]]
    contestants += [("NetKet, sampling", sampled, setting, 1) for setting in [(0.1, 1e-2), (0.1, 1e-3)]]
    runs = [build(seed, *setting) for _, build, setting, count in contestants for seed in range(count)]
    results = iter(times_to_accuracy(runs, error, 20))
    for name, _, setting, count in contestants:
        times, errors = zip(*itertools.islice(results, count), strict=True)
        label = ("quantum" if setting[0] else "classical") if name == "ours" else "rate {}, shift {}".format(*setting)
        reached = f"{sum(error < CHEMICAL_ACCURACY for error in errors)} of {count}"
        print_row(name, label, reached, statistics.median(times), 1e3 * statistics.median(errors))


def pauli_strings(operator, n):
    """The words and weights of a `PauliSum`."""
    flipped = (np.asarray(operator.flips)[np.asarray(operator.groups)][:, :, None] == np.arange(n)).any(1)
    signed = np.asarray(operator.signs)[:, :1] >> np.arange(n) & 1
    words = ["".join(row) for row in np.array(list("IZXY"))[2 * flipped + signed]]
    return words, [
        (weight * 1j ** word.count("Y")).real
        for word, weight in zip(words, np.asarray(operator.coefficients), strict=True)
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_machine("netket")
    for part in sys.argv[1:] or ["step", "water"]:
        globals()[part]()
        print()
