"""Learning the guide from scouts and explorers, which never become samples.

They take nothing from the chains but their positions after an abrupt change, and a burn-in follows that. So the
moves do not depend on where the chains stand, and adapting them cannot bias an estimate.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from qsurrogate._pytree import Pytree, static
from qsurrogate.ising import Ising
from qsurrogate.markov.sharding import shard
from qsurrogate.sampling import plan
from qsurrogate.sampling.chains import Chains, LogDensity, Rates, Walker, walk
from qsurrogate.sampling.explorers import Explorers
from qsurrogate.sampling.moves import Guide, Moves
from qsurrogate.sampling.peaks import Peaks
from qsurrogate.spins import Constrained
from qsurrogate.surrogate import Structure, fit, log_kappa

_HIGH = 3
_FADING = 0.7
_SCOUT_SHARE = 1 / 8
_PATIENCE = 4
_SEARCH_ROUNDS = 10
_MAX_ROUNDS = 100
_RIDGE = 0.05
_FIT_STEPS = 8
_PROBING = 1 / 32
_DWELL = 7
_WORTH = 1e-3


class Survey(NamedTuple):
    scouts: Chains
    explorers: Explorers
    guide: Guide
    findings: plan.Findings
    news: jax.Array  # whether the last round listed a peak
    broken: jax.Array  # whether the model returned NaN or +inf


class Surveyor(Pytree):
    """What stays the same from one survey to the next."""

    moves: Moves
    structure: Structure | None
    coarse: Structure | None  # few tied couplings, fitted first
    fixed: bool = static()  # whether φ is the user's

    def rates(self, survey: Survey) -> Rates:
        sweeps = survey.guide.length / self.moves.sweep.blocks_per_sweep
        return plan.rates(survey.findings, sweeps, self.moves.space.n, survey.guide.peaks.count())

    def survey(self, key: jax.Array, log_density: LogDensity, start: Survey, abrupt: Any, steps: Any) -> Survey:
        """One round, in which explorers make `steps` moves, or none if that is 0.

        After an abrupt change, rounds go on until the fit stops improving, and then until the search finds no more.
        """
        n = self.moves.space.n

        def advance(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            number, left, best, found = carry
            fitting = left > _SEARCH_ROUNDS
            effort = jnp.where(abrupt, n * ~fitting, steps + self.rates(found).plain)
            found = self._round(jax.random.fold_in(key, number), log_density, found, abrupt, effort)
            improved = fitting & (found.findings.error < 0.97 * best)
            left = jnp.where(improved, _SEARCH_ROUNDS + _PATIENCE, left - 1)
            left = jnp.where(abrupt & found.news, jnp.maximum(left, _SEARCH_ROUNDS // 2), left)
            return number + 1, left, jnp.minimum(best, found.findings.error), found

        left = jnp.where(abrupt, _SEARCH_ROUNDS + _PATIENCE, steps > 0).astype(jnp.int32)
        return jax.lax.while_loop(
            lambda carry: (carry[0] < _MAX_ROUNDS) & (carry[1] > 0) & ~carry[3].broken,
            advance,
            (0, left, jnp.float32(jnp.inf), start),
        )[3]

    def _round(self, key: jax.Array, log_density: LogDensity, found: Survey, abrupt: Any, steps: Any) -> Survey:
        scout_key, explorer_key, start_key = jax.random.split(key, 3)
        moves, guide, n = self.moves.replace(proposal=None), found.guide, self.moves.space.n
        rates = self.rates(found)
        plain = _SCOUT_SHARE * (jnp.where(abrupt, n, rates.plain) + 1)
        bridges = jnp.where(
            abrupt, (steps > 0) * jnp.where(guide.peaks.count() > 0, 1, 0.3), jnp.maximum(rates.bridges, _PROBING)
        )
        walker = walk(scout_key, log_density, moves, guide, Walker.at(found.scouts), Rates(plain, bridges, 1))
        scouts, before, offered = walker.chains, walker.before, walker.offered
        explorers, broken = found.explorers.advanced(explorer_key, log_density, moves, guide, steps)

        scatter = jnp.var(walker.estimates)
        partition = jax.nn.logsumexp(walker.estimates) - jnp.log(len(walker.estimates))
        bridged = guide._replace(log_partition=partition, stages=jnp.clip(guide.stages * scatter.clip(0.5, 2), 2, n))
        guide = optax.tree.where(jnp.isfinite(scatter), bridged, guide)

        # log κ is measured from its median at the ends of runs, which sample φ wherever the scouts are stuck.
        groups = before, offered, scouts, explorers.chains, guide.peaks
        seen = Chains(*(jnp.concatenate(parts) for parts in zip(*groups, strict=True)))
        cuts = [len(scouts.spins) * k for k in (1, 2, 3)] + [3 * len(scouts.spins) + len(explorers.ages)]
        kappa = log_kappa(guide.ising, *seen)
        centre = jnp.nan_to_num(jnp.nanmedian(jnp.where(offered[1] > -jnp.inf, jnp.split(kappa, cuts)[1], jnp.nan)))
        kappa = (kappa - centre).astype(jnp.float32)
        old, new, kept, explored, listed = jnp.split(kappa, cuts)
        error = jnp.mean(jnp.minimum(jnp.abs(new), 10))
        high = _HIGH + error
        acceptance = jnp.mean(jnp.exp(jnp.minimum(jnp.nan_to_num(new - old, nan=-jnp.inf), 0)), where=old < high)
        acceptance = jnp.nan_to_num(acceptance)

        def dwell(kappa: jax.Array) -> jax.Array:
            return jax.nn.relu(jnp.exp(jnp.minimum(kappa, _DWELL)) - jnp.exp(high))

        def harms(peaks: Any, kappa: jax.Array) -> jax.Array:
            return jnp.exp(peaks.log_density - centre - guide.log_partition) * dwell(kappa)

        # What the peaks do not explain of κ at the explorers.
        chances = guide.log_chances(explorers.chains.spins)
        excess = explored - jax.nn.softplus(chances[1] - chances[0])
        unexplained = excess > high
        evidence = jnp.concatenate([kept, jnp.where(explorers.rested(), excess, -jnp.inf)])
        summits = found.explorers.climbing() & ~explorers.climbing() & (explored > high)
        harm = dwell(evidence).mean() + harms(guide.peaks, listed).sum()
        harm = jnp.clip(harm.astype(jnp.float32), _FADING * found.findings.harm, 4)
        summits &= (harms(explorers.chains, explored) > _WORTH) | (unexplained & (explored > _DWELL))
        summits &= not isinstance(moves.space, Constrained)
        peaks = guide.peaks._replace(log_density=jnp.where(listed > high - 1, guide.peaks.log_density, -jnp.inf))
        peaks = peaks.joined(Peaks(explorers.chains.spins, jnp.where(summits, explorers.chains[1], -jnp.inf)))
        leads = seen.spins[cuts[1] + jax.lax.top_k(evidence, len(excess) // 4 + 1)[1]].repeat(4, 0)[: len(excess)]
        explorers = explorers.renewed(unexplained, leads, moves.space.random(start_key, len(leads)))

        # Near a node log ρ plunges, and at a peak it soars. No quadratic can follow either.
        weights = 1 / jnp.maximum(jnp.abs(kappa[: cuts[1]]) / (0.5 + 2 * error), 1) ** 2
        ising = self._refit(guide.ising, seen.spins[: cuts[1]], kappa[: cuts[1]], weights)
        broken |= walker.tally.broken.any()
        ising = optax.tree.where(broken, guide.ising, ising)
        shift = jnp.mean(guide.ising.energy(offered.spins) - ising.energy(offered.spins))
        memory = plan.run_memory(before.spins, offered.spins)
        length = plan.next_length(guide.length, acceptance, memory, moves.sweep.blocks_per_sweep)
        return Survey(
            Chains(*map(shard, scouts)),
            explorers,
            Guide(ising, peaks, guide.log_partition + shift, length, guide.stages),
            plan.Findings(acceptance, jnp.std(kept), error, harm),
            (summits & unexplained).any(),
            broken,
        )

    def _refit(self, ising: Ising, spins: jax.Array, kappa: jax.Array, weights: jax.Array) -> Ising:
        if self.fixed:
            return ising
        ridge, target = _RIDGE, kappa - ising.energy(spins)
        if self.coarse:
            # One batch determines the few tied couplings, but only a small share of all n²/2. Those then move slowly.
            ridge += ising.n**2 / (2 * len(spins))
            change = fit(spins, kappa, weights=weights, structure=self.coarse, ridge=_RIDGE, steps=_FIT_STEPS)
            ising = jax.tree.map(jnp.add, ising, change)
        return fit(spins, target, weights=weights, start=ising, structure=self.structure, ridge=ridge, steps=_FIT_STEPS)
