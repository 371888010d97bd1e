"""How soon a job past a size limit is refused, in a process that may allocate 2 GB.

python benchmarks/limits.py
"""

import contextlib
import io
import os
import resource
import tempfile
import time

import jax
import numpy as np
from timing import apart, peak_gib, print_header, print_machine, print_row

import qsurrogate as qs
from qsurrogate.cli.main import BAD_INPUT, main

FILES = {
    "wide.fcidump": "&FCI NORB=5000, NELEC=2 &END\n1 0 0 0 0\n",
    "protein.xyz": "".join(f"C 0 0 {place}\n" for place in range(100_000)),
    "chain.xyz": "".join(f"C 0 0 {place}\n" for place in range(60)),
    "long.fcidump": "",
}
COMMANDS = [
    "run xxz --sites 1000000",
    "run xxz --sites 1024 --alpha 64",
    "run xxz --samples 1000000000",
    "run tfim --sites 1024 --samples 4000000 --model rbm",
    "run xxz --sites 500 --backend fake_fez --shots 100",
    *(f"run {name}" for name in FILES),
    "run chain.xyz --basis cc-pvtz --active 4",
    "scan lih --samples 1000000000",
    "gaps --sizes 30",
    "gaps --instances 1000000000",
]


def model(n):
    return qs.Ising.random(jax.random.key(0), n)


def sample(proposal, n, count=1):
    return qs.sample(jax.random.key(0), proposal, model(n), n_chains=count, n_steps=count)


CALLS = {
    "a circuit on 27 spins": lambda: sample(qs.proposals.Trotter(), 27),
    "a circuit in a sector of 26": lambda: sample(qs.proposals.Trotter(sector=qs.Sector(26, 13)), 26),
    "a quench on 13": lambda: sample(qs.proposals.Quench(), 13),
    "a Haar unitary on 13": lambda: qs.proposals.Haar.of(jax.random.key(0), 13),
    "a record of 10¹⁰ samples": lambda: sample(qs.proposals.Local(), 5, 10**5),
    "a dense matrix on 14": lambda: qs.markov.transition_matrix(qs.proposals.Trotter(), model(14)),
    "Wolff's matrix on 13": lambda: qs.markov.gap(qs.proposals.Wolff(), model(13)),
    "a sparse matrix on 21": lambda: qs.markov.gap(qs.proposals.Local(), model(21)),
    "Szegedy's walk on 2¹⁴ states": lambda: qs.walks.Szegedy(np.broadcast_to(2.0**-14, (2**14, 2**14))),
    "a coin walk on 21": lambda: qs.walks.prepare(model(21)),
    "quantum Metropolis on 9": lambda: qs.walks.quantum_metropolis(jax.random.key(0), np.eye(512), 1.0, 1),
    "an exact energy on 26": lambda: qs.vmc.exact_energy(qs.vmc.xxz(26, 1)),
    "a Qiskit circuit on 1,000": lambda: qs.qiskit.template(qs.proposals.Trotter(), model(1000)),
}


def refusal(job, folder):
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
    os.chdir(folder)
    start = time.perf_counter()
    with contextlib.redirect_stderr(said := io.StringIO()):
        try:
            refused = main(job.split()) == BAD_INPUT if job in COMMANDS else not CALLS[job]()
        except qs.errors.TooLargeError:
            refused = True
    assert refused and "memory" not in said.getvalue(), job
    return time.perf_counter() - start, peak_gib()


if __name__ == "__main__":
    os.environ["JAX_PLATFORMS"] = "cpu"  # A GPU's driver alone would pass the cap.
    print_machine()
    print_header("job", "seconds", "peak, GiB")
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            with open(f"{folder}/{name}", "w") as file:
                file.write(text)
        os.truncate(f"{folder}/long.fcidump", 10**10)
        for job in [*COMMANDS, *CALLS]:
            print_row(job, *apart(refusal, job, folder))
