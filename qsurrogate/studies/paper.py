"""The content of the paper's figures and of its Table S1, computed afresh."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure

from qsurrogate import chemistry, markov, plots, proposals, surrogate, vmc
from qsurrogate.ising import Ising
from qsurrogate.models import RBM
from qsurrogate.spins import FullSpace
from qsurrogate.studies.gaps import PAPER_H, PROPOSALS, gap_study


class Effort(NamedTuple):
    gap_sizes: range
    instances: int
    timed_sizes: range
    sampled_sizes: range
    samples: int
    geometries: int


FULL = Effort(range(3, 11), 250, range(4, 23, 2), range(4, 15, 2), 10_000, 2)
QUICK = Effort(range(3, 7), 10, range(4, 13, 4), range(4, 9, 2), 2_000, 1)

_SYSTEMS: dict[str, Callable[[], vmc.Operator]] = {
    "LiH 1.45 Å": lambda: chemistry.lih(1.45).hamiltonian(),
    "H₂O 100°": lambda: chemistry.h2o(100).hamiltonian(),
    "LiH 2.6 Å": lambda: chemistry.lih(2.6).hamiltonian(),
    "H₂O 160°": lambda: chemistry.h2o(160).hamiltonian(),
}


def fits(key: jax.Array, n: int = 10) -> Figure:
    """Figure S1: a fit to the top configurations alone, and one with random ones mixed in."""
    spread = jax.nn.initializers.normal(0.3)
    model, states = RBM(kernel_init=spread, hidden_init=spread, visible_init=spread), FullSpace(n).states()
    variables = model.init(key, states[0])
    log_density: Callable[[jax.Array], Any] = functools.partial(model.apply, variables, method="log_density")
    figure = plots.blank("S1: the choice of configurations", columns=2)
    for axes, share in zip(figure.axes, (1.0, 0.25), strict=True):
        seeds = surrogate.rbm_seeds(variables["params"])
        spins, values = surrogate.training_set(key, log_density, seeds, size=n * n, top_share=share)
        ising = surrogate.fit(spins, values, weights=jax.nn.softmax(values))
        offset = jax.nn.softmax(values) @ (values + ising.energy(spins))
        axes.plot(log_density(states), offset - ising.energy(states), ".", markersize=2, label="unseen")
        axes.plot(values, offset - ising.energy(spins), ".", color="goldenrod", label="fitted")
        axes.axline((float(values[0]),) * 2, slope=1, color="black", linewidth=1)
        axes.set(xlabel="log ρ", ylabel="log φ", title=f"{share:.0%} top configurations")
        axes.legend()
    return figure


def errors(key: jax.Array, geometries: int) -> Figure:
    """Figure S6: the error of the sampled energy in training, with the paper's RBM of one hidden unit a spin."""
    figure = plots.blank("S6: energy error in training")
    for name, build in list(_SYSTEMS.items())[: 2 * geometries]:
        hamiltonian = build()
        result = vmc.train(key, vmc.Setup.of(hamiltonian, RBM(), proposals.Trotter()), max_steps=200, restarts=0)
        distances = np.abs(result.history["energy"] - vmc.exact_energy(hamiltonian))
        figure.axes[0].semilogy(np.arange(len(distances)) + 1, distances, label=name)
    figure.axes[0].axhline(plots.CHEMICAL_ACCURACY, color="grey", linestyle="--", label="chemical accuracy")
    figure.axes[0].set(xlabel="step", ylabel="|sampled − exact|, hartree")
    figure.axes[0].legend()
    return figure


def runtimes(key: jax.Array, sizes: range) -> Figure:
    """Figure S7, for the simulator: the time to draw one sample of proposal H."""

    def seconds(n: int) -> float:
        ising, spins, stamps = Ising.random(key, n), FullSpace(n).random(key, 1), []
        for _ in range(4):
            markov.propose(key, PAPER_H, ising, spins).block_until_ready()
            stamps.append(time.perf_counter())
        return float(np.median(np.diff(stamps)))

    figure = plots.blank("S7: one sample of proposal H")
    figure.axes[0].semilogy(sizes, list(map(seconds, sizes)), "o-", label=f"simulated on {jax.default_backend()}")
    figure.axes[0].set(xlabel="spins", ylabel="seconds", xticks=sizes)
    figure.axes[0].legend()
    return figure


def distance_curves(
    key: jax.Array, proposal: proposals.Proposal, sizes: range, instances: int, counts: np.ndarray
) -> np.ndarray:
    """The distance from one chain's histogram to φ, of shape (sizes, instances, counts)."""

    def curve(n: int, key: jax.Array) -> np.ndarray:
        ising = Ising.random(key, n)
        chains = markov.sample(jax.random.fold_in(key, 1), proposal, ising, n_chains=1, n_steps=int(counts.max()))
        return markov.distance_to_target(chains.spins, ising, counts)[0]

    return np.array([[curve(n, part) for part in jax.random.split(key, instances)] for n in sizes])


def distances(key: jax.Array, sizes: range, instances: int, samples: int) -> Figure:
    """Figure S8: the medians and quartiles of `distance_curves`."""
    figure, counts = plots.blank("S8: distance to φ", columns=3), np.geomspace(10, samples, 25).round().astype(int)
    for axes, name in zip(figure.axes, ("B uniform", "H Trotter"), strict=False):
        curves = distance_curves(key, PROPOSALS[name](key, 0), sizes, instances, counts)
        low, middle, high = np.quantile(curves, [0.25, 0.5, 0.75], axis=1)
        for n, row in zip(sizes, middle, strict=True):
            axes.loglog(counts, row, label=f"n = {n}")
        axes.set(xlabel="samples", ylabel="ℓ₂ distance", title=name, ylim=(1e-3, 2))
        figure.axes[2].semilogy(sizes, middle[:, -1], "o-", label=name)
        figure.axes[2].fill_between(sizes, low[:, -1], high[:, -1], alpha=0.2)
    figure.axes[2].set(xlabel="spins", title=f"after {samples} samples", xticks=sizes)
    figure.axes[0].legend()
    figure.axes[2].legend()
    return figure


def resources() -> str:
    """Table S1, in Markdown, counted from the models themselves."""
    lines = [
        "| system | qubits | dimension | RBM parameters | surrogate parameters | circuit angles |",
        "|---" * 6 + "|",
    ]
    for name, build in ({"XXZ Δ = −1": lambda: vmc.xxz(8, -1)} | _SYSTEMS).items():
        n = build().n
        weights = sum(2 * leaf.size for leaf in jax.tree.leaves(RBM().init(jax.random.key(0), np.ones(n))))
        coefficients = n + np.count_nonzero(np.triu(Ising.random(jax.random.key(0), n).couplings))
        lines.append(f"| {name} | {n} | {2**n} | {weights} | {coefficients} | {coefficients + n} |")
    return "\n".join(lines) + "\n"


_PROFILES = {"S9": "A local", "S10": "B uniform", "S11": "C Haar", "S12": "H Trotter"}
_GAP_PANELS = {"S2": ("ADH", "DHIJK"), "S3": ("BCDH", "DHLMN")}
NAMES = ["S1.png", "S6.png", "S7.png", "S8.png", *(f"{name}.png" for name in (*_PROFILES, *_GAP_PANELS)), "table-S1.md"]


def figures(key: jax.Array, effort: Effort) -> Iterator[Figure | str]:
    """The content of each of `NAMES` in turn."""
    yield fits(key)
    yield errors(key, effort.geometries)
    yield runtimes(key, effort.timed_sizes)
    yield distances(key, effort.sampled_sizes, min(effort.instances, 50), effort.samples)
    for number, name in _PROFILES.items():
        yield plots.profile(markov.profile(PROPOSALS[name](key, 8), Ising.random(key, 8)), f"{number}: {name}")
    letters = "".join(panel for panels in _GAP_PANELS.values() for panel in panels)
    study = gap_study(key, effort.gap_sizes, effort.instances, {n: b for n, b in PROPOSALS.items() if n[0] in letters})
    for number, panels in _GAP_PANELS.items():
        yield plots.gaps(
            study, f"{number}: spectral gaps", [[name for name in study.gaps if name[0] in panel] for panel in panels]
        )
    yield resources()
