"""Which attempt comes next, and whether a run has converged.

The best state that has been verified is challenged by attempts in the sectors beside its own, and by attempts from
other starts. A run has converged when that state raises no doubt, no challenger has passed it, and others have come
to the same energy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qsurrogate.vmc.judging.search import Attempt, Search, labelled
from qsurrogate.vmc.judging.stopping import (
    CHECK_EVERY,
    History,
    Verdict,
    by_batch,
    latest_variance,
    level,
    prospect,
    verdict,
)
from qsurrogate.vmc.judging.verification import Verified
from qsurrogate.vmc.measuring.estimates import Estimate
from qsurrogate.vmc.stepping.steps import Info, history

_RELATIVE_TOLERANCE = 1e-5  # of the unit of energy
_NEAR = 30  # tolerances, within which two attempts have the same energy
_WIDEST = 1e-3  # excitations for each site, past which they do not, however poor the model
_AGREEING = 2  # other attempts that must come to the best energy; twice as many if it is in doubt
_PATIENCE = 100  # the least steps before a restart is given up
_SLIGHT = 0.05  # of the model's own error: what a quarter more steps must gain, unless a tolerance is given
_FACTOR = 4  # by which the samples grow. Each size compiles anew, so there are few
_RETRIES = 2  # from a state that raises a doubt
_COLLAPSED = 0.05  # the least caution of a step that still works
_STEEP = 0.25  # the share of the variance that the gradient may explain at a minimum


class Referee(NamedTuple):
    """The rules of a run."""

    search: Search
    infos: list[list[Any]]  # of every step so far
    requested: float | None  # the user's tolerance
    accuracy: float  # an error of the energy that the user accepts
    restarts: int
    parameters: int  # of the model
    most_batches: int  # in a step
    placed: bool  # whether an attempt in a sector starts at its target, and need not be led there

    @property
    def unit(self) -> float:
        """The first spread of the local energy. A start may be close to an eigenstate, hence the floor."""
        sound = (info for info in map(Info._make, self.infos) if not info.undone)
        own = next((max(float(info.variance) ** 0.5, 1e-7 * abs(float(info.energy))) for info in sound), 0)
        return max(own, self.search.spreads[1] / 10)

    @property
    def tolerance(self) -> float:
        return _RELATIVE_TOLERANCE * self.unit if self.requested is None else self.requested

    @property
    def steps(self) -> History:
        """Of the present attempt."""
        columns = labelled(self.infos, self.search)
        return {name: column[self.search.now.first :] for name, column in columns.items()}

    @property
    def excitation(self) -> float:
        """The typical energy of one local excitation."""
        return 4 * self.search.spreads[1] / self.search.sites**0.5

    def gain(self, variance: float) -> float:
        """How far above an eigenstate a state of this variance typically is."""
        return variance / self.excitation if self.excitation else 0.0

    def slack(self, energy: Estimate) -> float:
        """A difference from this energy that does not matter. It grows with the error of the model, up to a limit."""
        most = _WIDEST * self.excitation * self.search.sites
        return _NEAR * self.tolerance + self.accuracy + min(self.gain(energy.variance) / 2, most)

    def margin(self, energy: Estimate) -> float:
        """Within which another energy is the same as this one."""
        return self.slack(energy) + 3 * energy.error

    def sharper(self, variance: float, best: Estimate) -> bool:
        """Whether it is a much lower variance. That tells a better state sooner than the energy does."""
        return variance < best.variance / 2 and self.gain(best.variance) > _NEAR * self.tolerance + self.accuracy

    def reviewed(self, caution: float) -> Search:
        """The search after a look at the present attempt's latest steps."""
        search, steps, done = self.search, self.steps, len(self.infos)
        if search.end is not None:
            return search
        if not search.leading and (best := search.best):
            if level(steps) < best.energy.mean - self.margin(best.energy):
                search = search.changed(leading=True)
            elif (not search.doubt and self.matches(best.energy)) or self.hopeless(best):
                return search.changed(end=done)
        if caution < _COLLAPSED:
            return search.changed(end=done, trouble="its step collapsed, after many were undone")
        work, (since, batches) = by_batch(steps), search.growth[-1]
        if batches > 1 and 2 * (done - since) * batches < len(work["energy"]):  # The verdict compares two quarters.
            return search
        slight = _SLIGHT * self.gain(latest_variance(steps)) if self.requested is None else 0
        found = verdict(work, self.tolerance + 1e-12 * abs(steps["energy"][-1]), self.excitation, slight, self.accuracy)
        if found is Verdict.RELAPSED:
            return search.changed(end=done, trouble="its energy rose again, and stayed there")
        if found is Verdict.NOISY and search.leading and self.too_noisy():
            return search.grown(done, min(_FACTOR * batches, self.most_batches))
        cooling = len(work["energy"]) // (4 * batches) if found is Verdict.NOISY else 0
        return search if found is Verdict.GO_ON else search.changed(plateau=done, end=done + cooling)

    def too_noisy(self) -> bool:
        """Whether more samples are allowed, and would help at a plateau.

        Noise keeps the energy up by about the model's own error times the parameters for each effective sample.
        """
        steps = self.steps
        share = self.parameters / np.median(steps["effective_samples"][~steps["undone"]][-CHECK_EVERY:])
        excess = min(share, 1) * self.gain(latest_variance(steps))
        matters = excess > _NEAR * self.tolerance + self.accuracy and (share > 1 or self.requested is not None)
        return bool(matters) and self.search.batches < self.most_batches

    def resolution(self, energy: Estimate) -> float:
        """The error bar that a result should have: well below the model's own error."""
        return max(self.tolerance, self.accuracy / 8, self.gain(energy.variance) / 4)

    def matches(self, best: Estimate) -> bool:
        """Whether a challenger has come to the best energy, and is unlikely to pass it."""
        steps = self.steps
        stays = prospect(steps) > best.mean - self.slack(best) and not self.sharper(latest_variance(steps), best)
        return stays and self.near(level(steps))

    def hopeless(self, best: Verified) -> bool:
        """Whether a challenger is unlikely even to match the best state."""
        search, steps = self.search, self.steps
        if search.now.target and search.now.target != best.typical:
            # An eigenvalue lies within one standard deviation of any energy. But most of a molecule's variance comes
            # from far above, and a lower state would soon grow beside a determinant of its own symmetry.
            spread = 0 if self.placed and len(steps["energy"]) >= _PATIENCE else np.sqrt(latest_variance(steps))
            return not self.near(prospect(steps) - spread)
        # Beside a higher eigenstate a descent can rest for long, so it gets as many steps as the best one needed.
        own = history(self.infos[search.attempts[search.era].first :])["energy"]
        needed = int(np.argmax(own <= best.energy.mean + self.margin(best.energy)))
        return len(steps["energy"]) >= max(needed, _PATIENCE) and not self.near(prospect(steps))

    def near(self, energy: float) -> bool:
        """Whether it is the same as the best, or lower."""
        return (best := self.search.best) is None or energy <= best.energy.mean + self.margin(best.energy)

    def doubt(self, found: Verified) -> str | None:
        """What speaks against the present attempt's state."""
        energy, steps = found.energy, self.steps
        if not np.isfinite(energy).all():
            return "new samples of its state are not finite"
        margin, sound = self.margin(energy), ~steps["undone"]
        if found.missed:
            return "a configuration that the chains miss outweighs their samples"
        if found.lowest < energy.mean - margin:
            return "a single configuration has a lower energy"
        if self.search.now.kind == "close" and (best := self.search.best):
            agrees = abs(energy.mean - best.energy.mean) <= margin + 4 * best.energy.error
            return self.search.doubt if agrees else "two sets of new samples contradict each other"
        trained, errors = steps["energy"][sound][-5:], steps["error"][sound][-5:]
        if len(trained) and abs(np.median(trained) - energy.mean) > margin + 4 * np.median(errors):
            return "new samples contradict those that it was trained on"
        explained = found.slope**2 / 4
        if explained > _STEEP * energy.variance and self.gain(explained) > _NEAR / 3 * self.tolerance:
            return "its steps have stalled, although the energy has a slope"
        return self.search.trouble

    def concluded(self, found: Verified | None, doubt: str | None) -> Search:
        """With the outcome of the present attempt. A challenger that was given up has not been verified."""
        search, best, number = self.search, self.search.best, len(self.search.attempts) - 1
        energy = found.energy.mean if found else level(self.steps)
        outcome = "same" if self.near(energy) else "higher"
        if found and search.now.kind == "close":
            search = search.changed(best=found, doubt=doubt)
        elif found and (not best or self.replaces(found.energy, best.energy)):
            if not best or not energy >= best.energy.mean - self.margin(found.energy):
                search, outcome = search.changed(era=number), "best"
            search = search.changed(best=found, holder=number, doubt=doubt)
        return search.changed(attempts=(*search.attempts[:-1], search.now._replace(outcome=outcome, energy=energy)))

    def replaces(self, energy: Estimate, best: Estimate) -> bool:
        """It must be surely lower. No higher is enough if it is sharper, or the best is in doubt. NaN is above all."""
        if self.search.doubt or self.sharper(energy.variance, best):
            above = energy.mean + energy.error > best.mean + 4 * best.error
        else:
            above = energy.mean > best.mean - 2 * np.hypot(energy.error, best.error)
        return bool(np.isfinite(energy).all()) and not above

    def agreeing(self) -> int:
        return sum(
            a.outcome == "same" and a.kind in ("rival", "sector", "restart")
            for a in self.search.attempts[self.search.era :]
        )

    def following(self, rivals: int, sectors: Callable[[Verified, list[Any]], list[Any]]) -> Search:
        """With the next attempt, if one is needed.

        There are so many rival guesses. `sectors` lists those beside a state that have not been tried.
        """
        search, done = self.search, len(self.infos)
        fresh = search.changed(plateau=None, end=None, trouble=None, record=None, leading=False)

        def begun(kind: str, target: Any = None, **fields: Any) -> Search:
            return fresh.grown(done, 1).changed(attempts=(*search.attempts, Attempt(kind, done, target)), **fields)

        if not search.best or (search.now.kind == "close" and not search.doubt):
            return search.changed(over=True)
        if search.doubt and search.count("retry", search.era) < _RETRIES:
            return begun("retry", leading=True)
        if self.restarts:
            if search.count("rival") < rivals:
                return begun("rival")
            if targets := sectors(search.best, [attempt.target for attempt in search.attempts if attempt.target]):
                return begun("sector", targets[0])
            if search.count("restart") < self.restarts and self.agreeing() < _AGREEING * (2 if search.doubt else 1):
                return begun("restart")
        if search.now.kind == "close" or search.holder == len(search.attempts) - 1:
            return search.changed(over=True)
        return begun("close", leading=True, end=done + CHECK_EVERY)

    def reason(self) -> str | None:
        """Why the run has not converged, or None if it has."""
        search = self.search
        if not search.over:
            left = "the best state was being challenged" if not search.leading else "the energy had not settled"
            return f"the steps ran out while {left}"
        if search.doubt:
            return f"the best attempt is in doubt: {search.doubt}"
        if self.restarts and not self.agreeing():
            return "no other attempt came to the best energy, so a lower one may exist"
        return None
