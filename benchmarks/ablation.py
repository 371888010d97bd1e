"""What each constant of qsurrogate/sampling/constants.py is worth: the sampler with that one switched off.

python benchmarks/ablation.py [a constant's name ...]

A row lists the figures that changed by more than two and a half standard errors over the seeds, each as a factor.
An error is the RMS error on a distribution of hard_cases.py: "abrupt" in the first two batches after its parameters
replace others, "hidden" likewise beside a large parameter that stays, and "growing" in 20 batches while its planted
weight grows. Elsewhere, "share" is the effective share of samples, and "speed" is effective samples per second.

RIDGE, CLIMB and BURN_IN_SWEEPS change nothing here. Each matters on small, sharp states, and a test fails without it.
Nor does NEED_FADING, without which frustrated.py loses more runs. Nor does LOW_ACCEPTANCE.
"""

import functools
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
    "FIT_STEPS": 1,
    "OUTLIER": (NEVER, 0),
    "EXPLORERS": 8,
    "EXPLORING": 1,
    "CLIMB": (1, 1),
    "TILT": 0,
    "HIGH": 0,
    "DWELL": 30,
    "WORTH": NEVER,
    "FULL_WEIGHT": 1,
    "FULL_HARM": NEVER,
    "NEED_FADING": 0,
    "PLACES": 1,
    "RADII": (0.1,),
    "SCOUT_SHARE": 0,
    "PROGRESS": 0,
    "END_CORRELATION": 0.6,
    "LOW_ACCEPTANCE": 1 / NEVER,
    "MOST_SWEEPS": 2,
}
STATIC = ("FIT_STEPS", "EXPLORERS", "PLACES", "RADII")  # A change of these compiles anew.
SEEDS = range(10)
HARD = [
    hard_cases.Case("cubic", 40, hard_cases.power(3)),
    hard_cases.Case("narrow peak", 24, hard_cases.peak(1.5), bond=0.6),
    hard_cases.Case("wide peak", 60, hard_cases.peak(0.5), bond=0.3),
    hard_cases.Case("large cubic", 100, hard_cases.power(3)),
    hard_cases.Case("hole", 20, hard_cases.hole, part=10),
    hard_cases.Case("needle", 16, hard_cases.needle, sector=True),
]


@jax.jit
def yardstick(key):
    """A fixed job, whose time follows the slow spells of a shared machine."""
    return jax.lax.fori_loop(0, 100, lambda _, x: jax.numpy.tanh(x @ x), jax.random.normal(key, (24, 24)))


class Probe:
    """One model's sampler, with the constants as arguments."""

    def __init__(self, model, space, edges=None):
        self.sampler = qs.Sampler.of(lambda pair, spins: model.apply(pair[0], spins), space, edges=edges)

        @functools.partial(jax.jit, static_argnums=0)
        def batch(static, setting, key, state, params):
            # Jitted methods would keep hold of these constants in their caches.
            with mock.patch.multiple(constants, **dict(static), **setting):
                if state is None:
                    return qs.Sampler.init.__wrapped__(self.sampler, key, params)
                with mock.patch.object(qs.Sampler, "diagnostics", lambda *_: 0):
                    return self.sampler.batch(key, state, params, 8)

        self.batch = batch

    def run(self, setting, seed, history, ballast=0.0):
        """The samples of each batch, its seconds, and those of the yardstick after it."""
        rest = jax.device_put({name: value for name, value in setting.items() if name not in STATIC})
        batch = functools.partial(self.batch, tuple((name, setting[name]) for name in STATIC), rest)
        keys = jax.random.split(jax.random.key(seed), len(history) + 1)
        state, found = batch(keys[-1], None, (history[0], ballast)), []
        for key, variables in zip(keys, history, strict=False):
            start = time.process_time()
            drawn, state = jax.block_until_ready(batch(key, state, (variables, ballast)))
            middle = time.process_time()
            yardstick(key).block_until_ready()
            found.append((np.asarray(drawn.spins, float), middle - start, time.process_time() - middle))
        return zip(*found, strict=True)


def hard(case):
    probe = Probe(hard_cases.Planted(), qs.Sector(case.n, case.n // 2) if case.sector else qs.spins.FullSpace(case.n))
    final = case.table(case.strength)
    ramp = [case.table(case.strength * share) for share in np.linspace(0.5, 1, 16)]

    def figures(setting, seed):
        def error(before, tables, ballast=0.0):
            exact = [np.sum(special.softmax(case.log_sums + table) * final) for table in tables]
            samples = next(probe.run(setting, seed, [*before, *map(case.variables, tables)], ballast))[len(before) :]
            return np.sqrt(np.mean((case.observable(np.array(samples)).mean((1, 2)) - exact) ** 2))

        # One jump comes after a short step, and the other after a jump.
        flat, starts = case.earlier("from flat"), (case.variables(final / 1000), case.earlier("from the pattern"))
        found = {"abrupt": sum(error([flat, start], [final] * 2) for start in starts)}
        if case.name in ("cubic", "hole"):
            found["hidden"] = error([flat, starts[case.name == "hole"]], [final] * 2, ballast=1e4)
        found["growing"] = error([case.variables(ramp[0]), case.variables(ramp[1])], ramp[2:] + [final] * 6)
        return {f"{kind} error on {case.name}": value for kind, value in found.items()}

    return figures


def state(name, model, space, graph, snapshots, with_edges=True):
    probe, edges = Probe(model, space, graph.edges() if with_edges else None), np.array(graph.edges())
    history = jax.device_put([*snapshots, *snapshots[::-1]] * 2)

    def figures(setting, seed):
        samples, seconds, units = probe.run(setting, seed, history)
        spins = np.concatenate(samples[8:], axis=1)
        values = (spins[..., edges[:, 0]] * spins[..., edges[:, 1]]).mean(-1)
        effective = float(qs.markov.effective_sample_size(values))
        cost = sum(seconds[8:]) / np.median(units[8:])
        return {f"share on {name}": effective / values.size, f"speed on {name}": effective / cost}

    return figures


def rough(side, scale):
    layers = DeepNet().init(jax.random.key(0), np.ones((1, side**2)))["params"]
    variables = {"params": layers | {"Dense_4": jax.tree.map(lambda leaf: scale * leaf, layers["Dense_4"])}}
    space = qs.spins.FullSpace(side**2)
    return state(f"deep net {side**2}", DeepNet(), space, nk.graph.Square(side), [variables] * 8, with_edges=False)


def trained(name, with_edges):
    (case,) = (case for case in CASES if str(case) == name)
    sector = qs.Sector(case.side**2, case.side**2 // 2)
    return state(name, case.model, sector, case.graph, case.snapshots(), with_edges)


def measure(probes, setting):
    """The figures' names, and their values for each seed."""
    rows = [{name: value for probe in probes for name, value in probe(setting, seed).items()} for seed in SEEDS]
    return list(rows[0]), np.array([list(row.values()) for row in rows])


if __name__ == "__main__":
    on = {name: value for name, value in vars(constants).items() if name.isupper()}
    assert on.keys() == OFF.keys()
    probes = [*map(hard, HARD), trained("Heisenberg-RBM-100", False), trained("J1J2-RBM-36", True)]
    probes += [rough(6, 3), rough(8, 1)]
    print_machine("netket")
    print_header("off", "what changes")
    names, before = measure(probes, on)
    for name in sys.argv[1:] or OFF:
        off = OFF[name] if name in STATIC else jax.tree.map(lambda new, old: type(old)(new), OFF[name], on[name])
        if name in STATIC:
            jax.clear_caches()  # Or the kernels would pass Linux's limit on memory mappings.
        after = measure(probes, on | {name: off})[1]
        errors = np.sqrt((before.var(0, ddof=1) + after.var(0, ddof=1)) / len(SEEDS))
        clear = ~(abs(after.mean(0) - before.mean(0)) <= 2.5 * errors)
        factors = zip(np.array(names)[clear], (after.mean(0) / before.mean(0))[clear], strict=True)
        print_row(name, "; ".join(f"{figure} × {factor:.2g}" for figure, factor in factors) or "nothing")
