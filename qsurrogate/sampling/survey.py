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
from qsurrogate.sampling import constants, plan
from qsurrogate.sampling.chains import LogDensity, Positions, Rates, Walker, walk
from qsurrogate.sampling.evidence import Evidence
from qsurrogate.sampling.explorers import Explorers
from qsurrogate.sampling.moves import Guide, Moves
from qsurrogate.sampling.peaks import Peaks
from qsurrogate.surrogate import Structure, fit

_MOST_ROUNDS = 100  # after an abrupt change; a target with countless peaks would have news for ever


class Survey(NamedTuple):
    scouts: Positions
    explorers: Explorers
    guide: Guide
    findings: plan.Findings
    broken: jax.Array  # whether the model returned NaN or +inf


class Surveyor(Pytree):
    """What stays the same from one survey to the next."""

    moves: Moves
    structure: Structure | None
    coarse: Structure | None  # few tied couplings, fitted first
    fixed: bool = static()  # whether φ is the user's

    def rates(self, survey: Survey) -> Rates:
        rates = plan.rates(survey.findings, survey.guide, self.moves.sweep.blocks_per_sweep)
        plain = rates.plain if self.moves.runs_suffice else self.moves.space.n
        return Rates(plain, rates.bridges * int(self.moves.can_bridge), rates.runs)

    def survey(self, key: jax.Array, log_density: LogDensity, start: Survey, abrupt: Any, steps: Any) -> Survey:
        """One round, in which explorers make at least `steps` moves, or no round if that is 0.

        After an abrupt change, rounds go on until the fit stops improving, and then until the search finds no more.
        """
        n, search = self.moves.space.n, constants.SEARCH_ROUNDS

        def advance(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            number, left, best, found = carry
            fitting, usual = left > search, self.rates(found)
            plain = jnp.where(abrupt, n, usual.plain)
            # In the search, any need for bridges is met in full, and one comes first to estimate log Σφ.
            needed = (left == search) | (usual.bridges > 0) | (found.guide.peaks.listed() > 0)
            bridges = jnp.where(abrupt, jnp.float32(needed), usual.bridges)
            rates = Rates(constants.SCOUT_SHARE * (plain + 1), bridges * int(self.moves.can_bridge), 1)
            exploring = jnp.where(abrupt, jnp.where(fitting, 0, n), jnp.float32(steps) + plain)
            found, news = self._round(jax.random.fold_in(key, number), log_density, found, rates, exploring)
            improved = fitting & (found.findings.error < best)
            left = jnp.where(improved, search + constants.PATIENCE, left - 1)
            left = jnp.where(abrupt & news, jnp.maximum(left, constants.PATIENCE), left)
            return number + 1, left.astype(jnp.int32), jnp.minimum(best, found.findings.error), found

        left = jnp.where(abrupt, search + constants.PATIENCE, jnp.int32(steps > 0))
        return jax.lax.while_loop(
            lambda carry: (carry[0] < _MOST_ROUNDS) & (carry[1] > 0) & ~carry[3].broken,
            advance,
            (0, left, jnp.float32(jnp.inf), start),
        )[3]

    def _round(
        self, key: jax.Array, log_density: LogDensity, old: Survey, rates: Rates, exploring: jax.Array
    ) -> tuple[Survey, jax.Array]:
        """The next survey, and whether it lists a peak that was not known."""
        scout_key, explorer_key, start_key = jax.random.split(key, 3)
        moves = self.moves.replace(proposal=None)
        walker = walk(scout_key, log_density, moves, old.guide, Walker.at(old.scouts), rates)
        explorers, broken = old.explorers.advanced(explorer_key, log_density, moves, old.guide, exploring)
        broken |= walker.tally.broken.any()
        guide = plan.after_bridge(old.guide, walker.estimates)
        seen = Evidence.of(guide.ising, walker.before, walker.offered, walker.chains, explorers.chains, guide.peaks)

        # Bridges lead out of a hole as far as the peaks explain its κ.
        leads = jnp.concatenate([walker.chains.spins, explorers.chains.spins])
        chances, kappa = guide.log_chances(leads), jnp.concatenate([seen.scouts, seen.explorers])
        explained = kappa - jax.nn.softplus(chances[1] - chances[0]) <= seen.high
        # An explorer counts for more the longer plain moves leave it in a hole, whose weight scouts may not show yet.
        overdue = jnp.concatenate([jnp.ones(len(seen.scouts), jnp.float32), explorers.ages])
        sightings = jnp.where(kappa > seen.high, jax.nn.relu(overdue), 0) / len(seen.scouts) / constants.FULL_WEIGHT
        listed = seen.harms(guide.peaks.log_density, seen.peaks, guide.log_partition).sum() / constants.FULL_HARM
        needs = jnp.stack([sightings.sum(), sightings.sum(where=explained)]) + listed.astype(jnp.float32)
        needs = jnp.clip(needs, constants.NEED_FADING * jnp.stack([old.findings.plain, old.findings.bridges]), 2)
        unexplained, arrived = ~explained[len(seen.scouts) :], old.explorers.climbing() & ~explorers.climbing()
        peaks, news = self._listed(
            guide, seen, explorers.chains, arrived, unexplained, jnp.mean(walker.chains.log_density)
        )
        merits = jnp.where(overdue >= 0, kappa, -jnp.inf)
        explorers = explorers.renewed(unexplained, leads, merits, moves.space.random(start_key, len(arrived)))

        ising = optax.tree.where(broken, guide.ising, self._refit(guide.ising, walker, seen))
        shift = jnp.mean(guide.ising.energy(walker.offered.spins) - ising.energy(walker.offered.spins))
        findings = plan.Findings(seen.acceptance(), jnp.std(seen.scouts), seen.error, *needs)
        length = plan.next_length(guide, findings.acceptance, walker, moves.sweep.blocks_per_sweep)
        guide = Guide(ising, peaks, guide.log_partition + shift, length, guide.stages)
        return Survey(walker.chains, explorers, guide, findings, broken), news

    def _listed(
        self, guide: Guide, seen: Evidence, explorers: Positions, arrived: jax.Array, unexplained: jax.Array, usual: Any
    ) -> tuple[Peaks, jax.Array]:
        """The peaks that are still holes, with the summits that matter, and whether any of those is news."""
        heavy = seen.harms(explorers.log_density, seen.explorers, guide.log_partition) > constants.WORTH
        summits = arrived & (heavy | (unexplained & (seen.explorers > constants.DWELL)))
        summits &= self.moves.can_bridge
        peaks = guide.peaks.only(seen.peaks > seen.high).joined(Peaks(*explorers).only(summits))
        # A large network has countless summits less likely than an ordinary sample. They do not prolong the search.
        return peaks, (summits & unexplained & (explorers.log_density > usual)).any()

    def _refit(self, ising: Ising, walker: Walker, seen: Evidence) -> Ising:
        if self.fixed:
            return ising
        spins = jnp.concatenate([walker.before.spins, walker.offered.spins])
        kappa = jnp.concatenate([seen.before, seen.offered])
        weights = 1 / jnp.maximum(jnp.abs(kappa) / (constants.OUTLIER[0] + constants.OUTLIER[1] * seen.error), 1) ** 2
        # A state may use few of its levels. Its couplings are then large in units of the whole space's spread.
        unit = ising.feature_scale(spins) ** 2
        ridge, steps, target = unit * constants.RIDGE, constants.FIT_STEPS, kappa - ising.energy(spins)
        if self.coarse:
            # One round determines the few tied couplings, but only a small share of all n²/2. Those then move slowly.
            change = fit(
                spins,
                kappa,
                weights=weights,
                start=jax.tree.map(jnp.zeros_like, ising.quadratic()),
                structure=self.coarse,
                ridge=ridge,
                steps=steps,
            )
            ising, ridge = jax.tree.map(jnp.add, ising, change), ridge + ising.n**2 / (2 * len(spins))
        return fit(spins, target, weights=weights, start=ising, structure=self.structure, ridge=ridge, steps=steps)
