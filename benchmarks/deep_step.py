"""One whole step of a deep network on the 6×6 J1-J2 model: in NetKet, in NetKet with our parts, and in `qs.vmc`.

python benchmarks/deep_step.py

All take 1,024 samples of the same trained state, and a step too short to change it.
"""

import itertools
import warnings

import netket as nk
from timing import print_header, print_machine, print_row, race, seconds
from trained_states import Case
from training import netket_driver, our_driver

import qsurrogate as qs


def in_netket(case, sampler, hamiltonian, *, chunk_size, packed=False, **options):
    state = nk.vqs.MCState(
        sampler, case.model, n_samples=1024, variables=case.snapshots()[-1], chunk_size=chunk_size, seed=0, **options
    )
    advance = netket_driver(hamiltonian, state, 1e-6, 0.01, on_the_fly=False)

    def step():
        nk.config.netket_experimental_packed_kernel = packed
        return advance()

    return step


def jobs(case):
    """NetKet's settings, and our two ways."""
    hamiltonian = case.hamiltonian()
    theirs = {
        f"chunks of {size}" + ", packed" * packed: in_netket(
            case,
            case.netket_sampler(n_chains=256),
            hamiltonian,
            chunk_size=size,
            packed=packed,
            n_discard_per_chain=0,
        )
        for size, packed in itertools.product((512, 4096), (False, True))
    }
    setup = qs.vmc.Setup.of(qs.netket.operator(hamiltonian), case.model, optimizer=qs.vmc.NaturalGradient(2e-6, 0.01))
    compact = qs.netket.compact(hamiltonian)
    return theirs, {
        "driver": in_netket(case, case.our_sampler(), compact, chunk_size=None, n_discard_per_chain=0),
        "vmc": our_driver(setup, case.snapshots()[-1]),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_machine("netket")
    print_header("network", "NetKet, ms", "its best setting", "without packing", "its driver with ours", "`qs.vmc`")
    for case in [Case("J1J2", "transformer", 6), Case("J1J2", "CNN", 6)]:
        theirs, ours = jobs(case)
        for job in [*theirs.values(), *ours.values()] * 3:
            seconds(job)
        times = race(theirs | ours, 7)
        best, plain = min(theirs, key=times.get), min(times[name] for name in theirs if "packed" not in name)
        ratios = (f"{1e3 * times[name]:.0f} ({times[best] / times[name]:.1f}×)" for name in ours)
        print_row(case.network, 1e3 * times[best], best, 1e3 * plain, *ratios)
