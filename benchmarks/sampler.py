"""Effective samples per second through NetKet's `MCState`: our sampler against NetKet's matching one.

python benchmarks/sampler.py [trained | hostile | a case's name ...]

Ours runs with its defaults, but with 4,096 chains on a GPU. Its time is that of `state.sample()`, refit and discarded
samples included, while the parameters replay the last steps of training. NetKet gets its best chain count; its
time is (samples + discarded samples) × its measured time for one, so it is charged no overhead. For both, the
effective share of samples comes from long chains, for the slowest of three observables.
"""

import functools
import statistics
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
from timing import print_header, print_machine, print_row, race, seconds
from trained_states import CASES

import qsurrogate as qs

ON_CPU = jax.default_backend() == "cpu"
BATCHES = (16_384, 1_024) if ON_CPU else (65_536, 16_384)
OUR_CHAINS, THEIR_CHAINS = (128, (16, 64, 256)) if ON_CPU else (4096, (1024, 4096, 16_384))
DISCARDED = 5
BUDGET = 4  # seconds of sampling for each measure of autocorrelation, unless that gives too few samples


def observables(state, hamiltonian, graph, samples):
    """Local energy, nearest-neighbour correlation and squared order parameter, each (chains, steps)."""
    edges = np.array(graph.edges())
    spins = state.hilbert.local_size - 1.0 - 2 * np.asarray(state.hilbert.states_to_local_indices(samples))
    signs = (-1) ** np.asarray(graph.distances()[0]) if state.hilbert.constrained else np.ones(graph.n_nodes)
    found = [(spins[..., edges[:, 0]] * spins[..., edges[:, 1]]).mean(-1), (spins @ signs) ** 2]

    @jax.jit
    def local_energies(hamiltonian, variables, rows):
        def one(row):
            others, elements = hamiltonian.get_conn_padded(row[None])
            logs = state.model.apply(variables, jnp.concatenate([row[None], others[0]]))
            return jnp.sum(elements[0] * jnp.exp(logs[1:] - logs[0])).real

        return jax.lax.map(one, rows, batch_size=4)

    # Local energies cost far more than samples, so they are taken on part of the chains.
    part = samples[:, :128]
    part = part[: max(8, 2**17 // (state.hilbert.size * part.shape[1]))]
    energies = local_energies(hamiltonian, state.variables, part.reshape(-1, part.shape[-1])).reshape(part.shape[:2])
    return [energies, *found]


def effective_share(state, hamiltonian, graph, each):
    sampler, arguments = state.sampler, (state.model, state.variables)
    length = int(np.clip(BUDGET / (each * sampler.n_chains), 96, 1024))
    _, chains = sampler.sample(*arguments, state=sampler.reset(*arguments, state.sampler_state), chain_length=20)
    samples, _ = sampler.sample(*arguments, state=chains, chain_length=length)
    values = observables(state, hamiltonian, graph, samples[:128])
    return min(float(qs.markov.effective_sample_size(value)) / value.size for value in values)


def netket_rates(make, model, variables, hamiltonian, graph, start):
    """Effective samples per second at each batch size."""
    each = {}
    for chains in THEIR_CHAINS:
        sampler = make(n_chains=chains)
        state = sampler.reset(model, variables)

        def job(sampler=sampler, state=state):
            return sampler.sample(model, variables, state=state, chain_length=max(1, 128 // sampler.n_chains))

        seconds(job)
        each[chains] = race({"job": job}, 3)["job"] / max(128, chains)
    chains = 32 if ON_CPU else THEIR_CHAINS[0]
    state = nk.vqs.MCState(make(n_chains=chains), model, variables=variables, n_samples=1024, sampler_seed=0)
    state.sampler_state = state.sampler_state.replace(σ=start[:chains])
    share = effective_share(state, hamiltonian, graph, each[THEIR_CHAINS[0]])
    return [max(share * size / (each[c] * (size + DISCARDED * c)) for c in each) for size in BATCHES]


def compare(name, ours, theirs, model, snapshots, hamiltonian, graph):
    """Of several samplers of NetKet's, the best counts."""
    jax.clear_caches()  # Training, or an earlier state, may have compiled the first batch.
    options = {"variables": snapshots[0], "n_samples": BATCHES[1], "sampler_seed": 0}
    state = nk.vqs.MCState(ours(n_chains=OUR_CHAINS), model, **options)
    first = seconds(state.sample)
    their_first = seconds(nk.vqs.MCState(theirs[0](n_chains=THEIR_CHAINS[0]), model, **options).sample)
    for _ in range(60):  # stands for the training that came before the snapshots
        state.sample()
    # So do its steps, without which the first one here would be abrupt.
    for variables in snapshots[2::-1]:
        state.variables = variables
        state.sample()
    figures = []
    times = {size: [] for size in BATCHES}
    for number, variables in enumerate(snapshots):
        state.variables = variables
        for size in BATCHES[::-1] if number >= len(snapshots) - 4 else BATCHES[1:]:
            chains = state.sampler_state
            times[size].append(seconds(lambda size=size: state.sample(n_samples=size)))
            following, state.sampler_state = state.sampler_state, chains
        state.sampler_state = following
        figures.append(qs.netket.diagnostics(state))
    times = [statistics.median(times[size][1:]) for size in BATCHES]
    start = state.sampler_state.σ
    # The fit that is judged is the one made right after the last change of parameters.
    state.sampler_state = chains
    share = effective_share(state, hamiltonian, graph, times[0] / BATCHES[0])
    rates = [share * size / time for size, time in zip(BATCHES, times, strict=True)]
    peer = np.max([netket_rates(one, model, state.variables, hamiltonian, graph, start) for one in theirs], 0).tolist()
    ratios = [mine / other for mine, other in zip(rates, peer, strict=True)]
    means = [statistics.mean(row[name] for row in figures) for name in ("log_kappa_spread", "passes", "plain")]
    print_row(name, *means, share, rates[0], peer[0], *ratios, f"{first:.1f}, {their_first:.1f}")
    return ratios


class DeepNet(nn.Module):
    """Random weights large enough that log ψ is nothing like a quadratic."""

    @nn.compact
    def __call__(self, x):
        for _ in range(4):
            x = jnp.tanh(nn.Dense(64, kernel_init=nn.initializers.variance_scaling(4, "fan_in", "normal"))(x))
        return 2 * nn.Dense(1)(x)[..., 0]


def hostile():
    graph, key = nk.graph.Square(6), jax.random.key(0)
    spins, fermions = nk.hilbert.Spin(0.5, 36), nk.hilbert.SpinOrbitalFermions(36, n_fermions=13)
    hop = sum(
        nk.operator.fermion.create(fermions, i) @ nk.operator.fermion.destroy(fermions, j) for i, j in graph.edges()
    )
    field = nk.operator.IsingJax(spins, graph, h=1.0)
    rbm = nk.models.RBM(kernel_init=nn.initializers.normal(0.5))

    def hopping(**options):
        return nk.sampler.MetropolisFermionHop(fermions, graph=graph, **options)

    def flips(**options):
        return nk.sampler.MetropolisLocal(spins, **options)

    for name, model, hamiltonian, theirs in [
        (
            "Slater determinant",
            nk.models.Slater2nd(fermions),
            (hop + hop.conjugate()).to_jax_operator(),
            hopping,
        ),
        ("random deep net", DeepNet(), field, flips),
        ("RBM with large random weights", rbm, field, flips),
    ]:
        hilbert = hamiltonian.hilbert
        variables = model.init(key, hilbert.random_state(key, 1))
        ours = functools.partial(qs.netket.MetropolisSurrogate, hilbert, graph=graph)
        compare(name, ours, [theirs], model, [variables] * 4, hamiltonian, graph)


def trained(cases):
    ratios = [
        compare(str(c), c.our_sampler, [c.netket_sampler], c.model, c.snapshots(), c.hamiltonian(), c.graph)
        for c in cases
    ]
    print_row("geometric mean", *[""] * 6, *map(statistics.geometric_mean, zip(*ratios, strict=True)), "")


def print_columns():
    print_header(
        *("state", "spread of log κ", "passes", "handed over", "effective share", "ours, per s", "NetKet, per s"),
        *(f"ratio at {size:,}" for size in BATCHES),
        "first batch, s: ours, NetKet's",
    )


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["trained", "hostile"]
    print_machine("netket")
    print_columns()
    if cases := [case for case in CASES if "trained" in chosen or str(case) in chosen]:
        trained(cases)
    if "hostile" in chosen:
        hostile()
