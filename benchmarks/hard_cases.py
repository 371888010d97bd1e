"""Distributions that suit an Ising surrogate badly, with exact answers. The tests use a few of them.

Each has log ρ(v) = Σ bondᵢ vᵢvᵢ₊₁ + table[a, b] on a ring. The sites are split into two parts, and a and b count
those of each part where v differs from a random pattern. A transfer matrix sums ρ over each pair (a, b).
With three levels, v is 1, 0 or −1.
"""

import dataclasses
import functools
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
import netket as nk
import numpy as np
from scipy import optimize, special

import qsurrogate as qs


class Planted(nn.Module):
    levels: int = 2

    def __call__(self, v):
        p, v = self.variables["params"], v.astype(float) / (self.levels - 1)
        pattern, part, bonds = (jnp.broadcast_to(p[name], v.shape) for name in ("pattern", "part", "bonds"))
        differs = v != pattern
        a, b = jnp.sum(differs & (part > 0), -1), jnp.sum(differs & (part == 0), -1)
        return (jnp.sum(bonds * v * jnp.roll(v, -1, -1), -1) + p["table"][a, b]) / 2


@dataclasses.dataclass(frozen=True)
class Case:
    """`shape(strength, n, m, first, second)` is the table, from the overlaps with the pattern and with its parts.

    The strength is chosen so that the planted region, where the table is large, holds `weight`.
    """

    name: str
    n: int
    shape: Callable
    weight: float = 0.35
    sector: bool = False
    bond: float = 0.0
    part: int = 0  # the sites in the first part
    d_max: int = 1  # of both samplers' exchanges along the ring; 0 for all pairs
    levels: int = 2

    def __str__(self):
        return f"{self.name}, {self.n}{' of three levels' * (self.levels == 3)}{' in a sector' * self.sector}"

    @property
    def values(self):
        return np.linspace(1, -1, self.levels).tolist()

    @functools.cached_property
    def sites(self):
        rng = np.random.default_rng(list(str(self).encode()))
        return {
            "pattern": rng.permutation(np.resize(self.values, self.n)),
            "part": rng.permutation(np.arange(self.n) < self.part).astype(float),
            "bonds": self.bond * rng.choice([1.0, -1.0], self.n),
        }

    @functools.cached_property
    def log_sums(self):
        """Of the ring's weights over the configurations with each (a, b)."""
        pattern, part, bonds = self.sites.values()
        total, values, most = 0, self.values, self.n * (self.levels - 1)
        for first in values:
            sums = {first: np.zeros((self.part + 1, self.n - self.part + 1, most + 1 if self.sector else 1))}
            sums[first][0, 0, 0] = 1
            for site in range(self.n):
                differ = np.array([part[site], 1 - part[site], 0], int)
                counted = {
                    v: np.roll(rows, tuple(differ * (v != pattern[site]) + [0, 0, values.index(v)]), (0, 1, 2))
                    for v, rows in sums.items()
                }
                sums = {w: sum(rows * np.exp(bonds[site] * v * w) for v, rows in counted.items()) for w in values}
            total += sums[first][..., most // 2 * self.sector]
        with np.errstate(divide="ignore"):
            return np.log(total)

    def table(self, strength):
        a, b = np.indices(self.log_sums.shape)
        shares = (a + b) / self.n, a / max(self.part, 1), b / (self.n - self.part)
        overlaps = (1 - share * self.levels / (self.levels - 1) for share in shares)
        return self.shape(strength, self.n, *overlaps)

    @functools.cached_property
    def strength(self):
        def surplus(strength):
            logs = self.log_sums + (table := self.table(strength))
            planted = table > special.logsumexp(logs) - special.logsumexp(self.log_sums) + 2
            return special.softmax(logs)[planted].sum() - self.weight

        grid = np.linspace(0, 3, 601)
        above = next(strength for strength in grid if surplus(strength) > 0)
        return optimize.brentq(surplus, above - grid[1], above)

    def variables(self, table=None):
        table = self.table(self.strength) if table is None else table
        return {"params": {name: jnp.asarray(leaf, float) for name, leaf in (self.sites | {"table": table}).items()}}

    def earlier(self, start):
        """The variables before an abrupt change: with nothing planted, or with all weight on the pattern."""
        return self.variables(self.table(0) if start == "from flat" else -3.0 * np.indices(self.log_sums.shape).sum(0))

    def observable(self, v):
        """The table itself, which tells the planted region from the rest."""
        differs, first = np.asarray(v) / (self.levels - 1) != self.sites["pattern"], self.sites["part"] > 0
        return self.table(self.strength)[differs[..., first].sum(-1), differs[..., ~first].sum(-1)]

    def exact(self):
        table = self.table(self.strength)
        return np.sum(special.softmax(self.log_sums + table) * table)

    def sampler(self, ours):
        hilbert = nk.hilbert.Spin((self.levels - 1) / 2, self.n, total_sz=0 if self.sector else None)
        options = {"graph": nk.graph.Chain(self.n), "d_max": self.d_max or self.n} if self.sector else {}
        theirs = nk.sampler.MetropolisExchange if self.sector else nk.sampler.MetropolisLocal
        if self.sector and self.levels > 2 and not ours:  # An exchange would keep how many sites have each level.
            pairs = nk.sampler.rules.ExchangeRule(**options).clusters.tolist()
            hop = np.kron(np.eye(self.levels, k=1), np.eye(self.levels, k=-1))
            hops = nk.operator.LocalOperator(hilbert, [hop + hop.T] * len(pairs), pairs).to_jax_operator()
            return nk.sampler.MetropolisHamiltonian(hilbert, hops, n_chains=128)
        return (qs.netket.MetropolisSurrogate if ours else theirs)(hilbert, n_chains=128, **options)

    def errors(self, sampler, start, seeds, batches):
        """The error of each batch's mean and NetKet's error bar for it, each of shape (seeds, batches)."""
        found = []
        for seed in seeds:
            state = nk.vqs.MCState(
                sampler, Planted(self.levels), variables=self.variables(), n_samples=1024, sampler_seed=seed
            )
            if start != "fresh":
                state.variables = self.earlier(start)
                for _ in range(3):
                    state.sample()
                state.variables = self.variables()
            stats = [nk.stats.statistics(self.observable(state.sample())) for _ in range(batches)]
            found.append([(float(one.mean) - self.exact(), float(one.error_of_mean)) for one in stats])
        return np.moveaxis(found, 2, 0)


def power(order):
    return lambda strength, n, m, first, second: strength * n * m**order


def peak(field):
    """A mode that falls off as exp(field · Σ patternᵢvᵢ), added to the rest."""
    return lambda strength, n, m, first, second: np.logaddexp(0, n * (strength + field * (m - 1)))


def hole(strength, n, m, first, second):
    """A boost where the first part matches, with no slope that leads there."""
    return strength * n * (first == 1)


def needle(strength, n, m, first, second):
    return strength * n * (m == 1)


def two_patterns(strength, n, m, first, second):
    return strength * n * (m**3 + 0.98 * ((first - second) / 2) ** 3)


STARTS = ("fresh", "from flat", "from the pattern")

# These were written before the sampler, which was tuned on them.
TUNED_ON = [
    Case("cubic", 60, power(3)),
    Case("cubic", 100, power(3)),
    Case("fifth power", 30, power(5)),
    Case("cubic", 32, power(3), sector=True, d_max=0),
    Case("fourth power", 24, power(4), sector=True),
    Case("two patterns", 60, two_patterns, part=30),
    Case("ring and narrow peak", 30, peak(1.5), bond=0.6),
    Case("ring and wide peak", 60, peak(0.5), bond=0.3),
    Case("ring and narrow peak", 24, peak(1.2), bond=0.5, sector=True, d_max=0),
    Case("hole of 8 sites", 60, hole, part=8),
    Case("hole of 12 sites", 30, hole, part=12, bond=0.2),
    Case("hole of 8 sites", 32, hole, part=8, sector=True),
    Case("needle", 20, needle, sector=True, d_max=0),
]


def shell(strength, n, m, first, second):
    """A boost at one distance from the pattern, a sixth of the sites."""
    return strength * n * np.isclose(m, 1 - 2 * (n // 6) / n)


def two_holes(strength, n, m, first, second):
    return strength * n * (np.abs(first) == 1)


# These were written afterwards, and nothing was tuned on them.
FRESH = [
    Case("sixth power", 40, power(6), weight=0.2),
    Case("ring and fourth power", 80, power(4), weight=0.5, bond=0.15),
    Case("fifth power", 28, power(5), weight=0.6, sector=True, d_max=3),
    Case("ring and light peak", 36, peak(0.9), weight=0.1, bond=0.4),
    Case("ring and wide peak", 40, peak(0.6), weight=0.5, bond=0.25, sector=True, d_max=0),
    Case("light hole of 10 sites", 100, hole, weight=0.08, part=10),
    Case("two holes of 9 sites", 50, two_holes, weight=0.2, part=9, bond=0.3, sector=True, d_max=2),
    Case("shell", 24, shell, weight=0.25),
    Case("light needle", 20, needle, weight=0.1, bond=0.2),
]

# Nor on these.
THREE_LEVELS = [
    Case("cubic", 42, power(3), levels=3),
    Case("fourth power", 18, power(4), sector=True, d_max=2, levels=3),
    Case("ring and narrow peak", 21, peak(1.8), bond=0.8, levels=3),
    Case("ring and wide peak", 24, peak(0.9), weight=0.2, bond=0.5, sector=True, levels=3),
    Case("hole of 6 sites", 45, hole, weight=0.15, part=6, levels=3),
    Case("needle", 12, needle, sector=True, d_max=3, levels=3),
]
