"""What each constant of qsurrogate/sampling/constants.py is worth: the sampler with that one switched off.

python benchmarks/ablation.py [a constant's name ...]

An error is the RMS over seeds and batches, in standard deviations of the observable, on a distribution of
hard_cases.py. "Abrupt" is the first two batches after its parameters replace others, and "growing" is 20 batches
in which its planted weight grows from little. A speed is effective samples per second,
over those with all constants on.
"""

import sys
import time
from unittest import mock

import hard_cases
import jax
import netket as nk
import numpy as np
from sampler import DeepNet
from scipy import special
from timing import print_header, print_machine, print_row
from trained_states import CASES

import qsurrogate as qs
from qsurrogate.sampling import constants

NEVER = 10**6
OFF = {
    "BURN_IN": 4,
    "BURN_IN_SWEEPS": 0,
    "SURPRISE": NEVER,
    "RENEWAL": NEVER,
    "STRIDE_FADING": 0,
    "LEAP": NEVER,
    "PATIENCE": 1,
    "SEARCH_ROUNDS": 1,
    "RIDGE": 0,
    "OUTLIER": NEVER,
    "EXPLORING": 1,
    "CLIMB": (1, 1),
    "TILT": 0,
    "HIGH": 0,
    "DWELL": 30,
    "WORTH": NEVER,
    "FULL_WEIGHT": 1,
    "FULL_HARM": NEVER,
    "NEED_FADING": 0,
    "LEAST_PLAIN": 0,
    "SCOUT_SHARE": 0,
    "PROGRESS": 0,
    "USELESS": NEVER,
    "PROBING": 0,
    "MEMORY": 0.6,
    "LOW_ACCEPTANCE": 1 / NEVER,
    "MOST_SWEEPS": 2,
}
SEEDS = range(6)
HARD = [
    hard_cases.Case("cubic", 40, hard_cases.power(3)),
    hard_cases.Case("ring and narrow peak", 24, hard_cases.peak(1.5), bond=0.6),
    hard_cases.Case("hole of 10 sites", 20, hard_cases.hole, part=10),
    hard_cases.Case("needle", 16, hard_cases.needle, sector=True),
]


class Probe:
    """One model's sampler, compiled once with the constants as arguments."""

    def __init__(self, model, space, edges=None):
        self.sampler = qs.Sampler.of(model.apply, space, edges=edges)

        @jax.jit
        def batch(setting, key, state, variables):
            # The diagnostics are jitted, so their cache would keep hold of these constants.
            with mock.patch.multiple(constants, **setting), mock.patch.object(qs.Sampler, "diagnostics", lambda *_: 0):
                return self.sampler.batch(key, state, variables, 8)

        self.batch = batch

    def run(self, setting, seed, history):
        """The samples of each batch, and the seconds that it took."""
        keys = jax.random.split(jax.random.key(seed), len(history) + 1)
        state, found = self.sampler.init(keys[-1], history[0]), []
        for key, variables in zip(keys, history, strict=False):
            start = time.perf_counter()
            batch, state = self.batch(setting, key, state, variables)
            found.append((np.asarray(batch.spins, float), time.perf_counter() - start))
        return zip(*found, strict=True)


def hard(case):
    probe = Probe(hard_cases.Planted(), qs.Sector(case.n, case.n // 2) if case.sector else qs.spins.FullSpace(case.n))
    final = case.table(case.strength)
    spread = np.sqrt(np.sum(special.softmax(case.log_sums + final) * (final - case.exact()) ** 2))
    ramp = [case.table(case.strength * share) for share in np.linspace(0.5, 1, 16)]

    def error(setting, before, tables):
        exact = [np.sum(special.softmax(case.log_sums + table) * final) for table in tables]
        history = [*before, *map(case.variables, tables)]
        runs = [next(probe.run(setting, seed, history))[len(before) :] for seed in SEEDS]
        return np.mean((case.observable(np.array(runs)).mean((2, 3)) - exact) ** 2) / spread**2

    def errors(setting):
        # One jump comes after a short step, and the other after a jump.
        flat, starts = case.earlier("from flat"), (case.variables(final / 1000), case.earlier("from the pattern"))
        abrupt = [error(setting, [flat, start], [final] * 2) for start in starts]
        growing = error(setting, [case.variables(ramp[0]), case.variables(ramp[1])], ramp[2:] + [final] * 6)
        return np.sqrt([np.mean(abrupt), growing])

    return errors


def speed(model, space, graph, snapshots):
    probe, edges = Probe(model, space, graph.edges()), np.array(graph.edges())
    history = jax.device_put([*snapshots, *snapshots[::-1]] * 3)

    def rate(setting):
        samples, seconds = probe.run(setting, 0, history)
        spins = np.concatenate(samples[8:], axis=1)
        values = (spins[..., edges[:, 0]] * spins[..., edges[:, 1]]).mean(-1)
        return float(qs.markov.effective_sample_size(values)) / sum(seconds[8:])

    return rate


def like(value, pattern):
    return jax.tree.map(lambda new, old: type(old)(new), value, pattern)


if __name__ == "__main__":
    on = {name: value for name, value in vars(constants).items() if name.isupper()}
    assert on.keys() == OFF.keys()
    errors = [hard(case) for case in HARD]
    trained = [case for case in CASES if str(case) in ("Heisenberg-RBM-100", "J1J2-RBM-36")]
    speeds = [speed(c.model, qs.Sector(c.side**2, c.side**2 // 2), c.graph, c.snapshots()) for c in trained]
    rough = DeepNet().init(jax.random.key(0), np.ones((1, 36)))
    rougher = [
        {"params": rough["params"] | {"Dense_4": jax.tree.map(lambda leaf: 3 * leaf, rough["params"]["Dense_4"])}}
    ]
    speeds.append(speed(DeepNet(), qs.spins.FullSpace(36), nk.graph.Square(6), rougher * 8))
    print_machine("netket")
    print_header("off", "abrupt errors", "growing errors", *trained, "rough deep net")
    for rate in speeds:
        rate(on)
    for name in ["nothing", *(sys.argv[1:] or OFF)]:
        setting = on | {name: like(OFF[name], on[name])} if name in on else on
        found = np.transpose([error(setting) for error in errors])
        ratios = [f"{rate(setting) / rate(on):.2f}" for rate in speeds]
        print_row(name, *(", ".join(f"{value:.2f}" for value in row) for row in found), *ratios)
