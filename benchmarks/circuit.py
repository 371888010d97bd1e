"""One 55-layer proposal with dense couplings, against Qulacs, qsim and Aer, and in a sector against ffsim.

python benchmarks/circuit.py [qubits ...]
"""

import functools
import multiprocessing
import sys

import circuit_peers
import jax
import numpy as np
from timing import peak_gib, print_header, print_machine, print_row, race, seconds

import qsurrogate as qs

PROPOSAL = qs.proposals.Trotter(time=11, gamma=0.425, dt=0.2, normalize=False)
PEERS = {"Qulacs": circuit_peers.qulacs_runs, "qsim": circuit_peers.qsim_runs, "Aer": circuit_peers.aer_runs}


def fastest_setting(runs, circuit):
    """The quickest of a peer's settings. Those that return a state must agree with our simulator."""
    expected = qs.circuits.Simulator.of(circuit).probabilities(np.array([5]))[0]
    times = []
    for run in runs:
        if isinstance(result := run(5), np.ndarray):
            assert np.abs(np.abs(result) ** 2 - expected).sum() < 1e-2
        times.append(race({"run": lambda run=run: run(5)}, 3 if circuit.phases.n < 16 else 1)["run"])
    return runs[np.argmin(times)]


def peer_jobs(ising, repeats):
    circuit = PROPOSAL.circuit(ising)
    # Aer copies the diagonal for every layer, which takes minutes and gigabytes past 16 qubits.
    names = [name for name in PEERS if name != "Aer" or ising.n <= 16]
    runs = {name: fastest_setting(PEERS[name](circuit), circuit) for name in names}
    counts = {name: repeats if name == "Qulacs" else 1 for name in names}
    return {name: lambda name=name: [runs[name](5) for _ in range(counts[name])] for name in names}, counts


def fresh(n):
    key = jax.random.key(n)
    ising, chains = qs.Ising.random(key, n), int(np.clip(2 ** (21 - n), 4, 256))
    spins = qs.spins.FullSpace(n).spins(jax.random.permutation(key, 2**n)[:chains])
    jobs, counts = peer_jobs(ising, max(1, 2 ** (13 - n)))
    jobs["ours"], counts["ours"] = lambda: qs.propose(key, PROPOSAL, ising, spins), chains
    first = seconds(jobs["ours"])
    times = race(jobs, 9 if n <= 16 else 3)
    each = {name: 1e3 * times[name] / counts[name] for name in jobs}
    ours = each.pop("ours")
    peers = [each.get(name, "") for name in PEERS]
    print_row(n, chains, ours, *peers, min(each.values()) / ours, first - times["ours"])


def sectors():
    """The default circuit, of 14 layers."""
    print_header("qubits, half filled", "states", "ours, ms", "ffsim, ms", "ratio", "compile, s")
    for m, chains in [(6, 256), (8, 64), (10, 8), (12, 2)]:
        key, sector = jax.random.key(m), qs.Sector((m, m), (m // 2, m // 2))
        ising, proposal = qs.Ising.random(key, 2 * m), qs.proposals.Trotter(sector=sector)
        theirs = fastest_setting(circuit_peers.ffsim_runs(circuit := proposal.circuit(ising)), circuit)
        ours = functools.partial(qs.propose, key, proposal, ising, sector.random(key, chains))
        first, times = seconds(ours), race({"ours": ours, "ffsim": functools.partial(theirs, 5)}, 3)
        each = times["ours"] / chains
        print_row(2 * m, sector.size, 1e3 * each, 1e3 * times["ffsim"], times["ffsim"] / each, first - times["ours"])


def reuse():
    key = jax.random.key(12)
    ising = qs.Ising.random(key, 12)
    jobs, _ = peer_jobs(ising, 1)
    print_header("chains × steps", "ours, s", "fastest peer, s", "ratio", "first call, s")
    for chains in (1, 10, 100):

        def ours(chains=chains):
            return qs.sample(key, PROPOSAL, ising, n_chains=chains, n_steps=10_000 // chains)

        first = seconds(ours)
        times = race({**jobs, "ours": ours})
        peer = 10_000 * min(times[name] for name in jobs)
        print_row(f"{chains} × {10_000 // chains}", times["ours"], peer, peer / times["ours"], first)


def memory(n=24):
    key = jax.random.key(n)
    spins = qs.spins.FullSpace(n).random(key, 2)
    taken = seconds(lambda: qs.propose(key, PROPOSAL, qs.Ising.random(key, n), spins))
    peak = peak_gib()
    print(f"{n} qubits, 2 chains: {taken / 2:.1f} s a proposal, {peak:.2f} GiB peak for the whole process\n")


jax.config.update("jax_enable_x64", True)

if __name__ == "__main__":
    print_machine("qulacs", "qsimcirq", "qiskit-aer", "ffsim")
    sizes = [int(word) for word in sys.argv[1:]]
    if not sizes:
        process = multiprocessing.get_context("spawn").Process(target=memory)
        process.start()
        process.join()
        for part in (reuse, sectors):
            part()
            print()
    print_header("qubits", "chains", "ours, ms", *(f"{name}, ms" for name in PEERS), "ratio", "compile, s")
    for n in sizes or (8, 9, 10, 11, 12, 13, 14, 15, 16, 20):
        fresh(n)
