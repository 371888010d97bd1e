"""A run as a series of attempts: the work that the `Referee` decides on."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from qsurrogate._sharding import on_mesh
from qsurrogate.errors import NonFiniteError
from qsurrogate.vmc.judging.referee import Referee
from qsurrogate.vmc.judging.search import Attempt, Search, labelled
from qsurrogate.vmc.judging.starts import another_start, rival_guesses
from qsurrogate.vmc.judging.stopping import CHECK_EVERY, level
from qsurrogate.vmc.judging.verification import BATCHES, Verified, measure, verify
from qsurrogate.vmc.measuring.spreads import spreads
from qsurrogate.vmc.stepping import references, sectors
from qsurrogate.vmc.stepping.setup import Setup
from qsurrogate.vmc.stepping.steps import Info, State, init, parameter_count, step, unsettled

_MOST_UNDONE = 20  # in a row
_PULL = 0.5  # the penalty of one step from a sector, in excitations


class Run(NamedTuple):
    """All that changes in a run, but for the `Info` of its steps."""

    state: State
    kept: Any  # the variables at the present attempt's record
    best: Any  # those of the best verified state
    search: Search
    done: int  # steps


class Runner:
    """The training loop. It takes steps, verifies states, and begins the attempts that the `Referee` asks for."""

    def __init__(
        self, key: jax.Array, setup: Setup, variables: Any, tolerance: float | None, accuracy: float, restarts: int
    ) -> None:
        self.keys = {
            name: jax.random.fold_in(key, i) for i, name in enumerate(("init", "step", "verify", "attempt", "measure"))
        }
        self.setup, self.variables = setup, references.adopted(variables, setup.reference)
        self.tolerance, self.accuracy, self.restarts = tolerance, accuracy, restarts
        self.count = parameter_count(self.keys["init"], setup, self.variables)
        self.most_batches = max(1, min(setup.most_batches, setup.optimizer.most_samples(self.count) // setup.n_samples))
        parities = setup.reference and setup.reference["parities"]
        self.pull = sectors.no_pull(setup.hamiltonian, parities) if restarts else None
        self.infos: list[list[Any]] = []

    def referee(self, search: Search, done: int) -> Referee:
        rules = self.tolerance, self.accuracy, self.restarts, self.count, self.most_batches, bool(self.setup.reference)
        return Referee(search, self.infos[:done], *rules)

    def search(self) -> Search:
        """As it is before the first step."""
        diagonal, rest = map(float, spreads(self.setup.hamiltonian))
        return Search((Attempt("start", 0),), self.setup.hamiltonian.n, (diagonal, float(np.hypot(diagonal, rest))))

    def first(self) -> Run:
        state = init(self.keys["init"], self.setup.replace(pull=self.pull), self.variables)
        return Run(state, state.variables, state.variables, self.search(), 0)

    def steps(self, run: Run, max_steps: int) -> Iterator[Run]:
        """The run after each step, and after each attempt. `infos` records the steps."""
        while not run.search.over:
            if run.done == run.search.end:
                yield (run := self._turned(run))
            elif run.done >= max_steps:
                return
            else:
                yield (run := self._stepped(run))
                usable = run.search.best and np.isfinite(run.search.best.energy).all()
                if not usable and sum(Info(*row).undone for row in self.infos[-_MOST_UNDONE:]) == _MOST_UNDONE:
                    raise NonFiniteError(
                        f"{_MOST_UNDONE} steps in a row were not finite. Look for an overflow in the model, or the "
                        "logarithm of a negative real number."
                    )

    def _stepped(self, run: Run) -> Run:
        search, pull = run.search, self.pull
        if pull and search.now.target and not search.leading:
            pull = pull.toward(search.now.target, _PULL * self.referee(search, 0).excitation)
        key = jax.random.fold_in(self.keys["step"], run.done)
        state, info = step(
            key, self.setup.replace(pull=pull), run.state, search.scale(run.done), batches=search.batches
        )
        self.infos.append([value.item() for value in jax.device_get(info)])
        run = run._replace(state=state, done=run.done + 1)
        if (run.done - search.now.first) % CHECK_EVERY:
            return run
        referee = self.referee(search, run.done)
        search, reached = referee.reviewed(float(state.caution)), level(referee.steps)
        if reached < (np.inf if search.record is None else search.record):
            return run._replace(kept=state.fallback[0], search=search.changed(record=reached))
        return run._replace(search=search)

    def _turned(self, run: Run) -> Run:
        """Ends the present attempt, and begins the next."""
        run = self.concluded(run, challenger=not run.search.leading and not run.search.plateau)
        rivals = rival_guesses(self.setup, run.best) if self.restarts else []
        search = self.referee(run.search, run.done).following(len(rivals), self._sectors)
        if search.over:
            return run._replace(search=search)
        key, kind = jax.random.fold_in(self.keys["attempt"], run.done), search.now.kind
        # Noise breaks the symmetry of a start, which helps some problems and traps others. So restarts take turns.
        kicks = (search.count("restart") - 1) % 3 if kind == "restart" else int(kind == "sector")
        guess, variables = None if (number := search.rival()) is None else rivals[number], run.best
        if kind not in ("retry", "close"):
            variables = another_start(key, self.setup, self.variables, run.best, kicks, guess, search.now.target)
        return run._replace(state=self._afresh(key, run, on_mesh(variables)), search=search)

    def _afresh(self, key: jax.Array, run: Run, variables: Any) -> State:
        """With new chains and a uniform φ, but in the same run."""
        state = unsettled(key, self.setup, variables)
        return state._replace(sampler=state.sampler._replace(progress=run.state.sampler.progress))

    def concluded(self, run: Run, challenger: bool) -> Run:
        """With the outcome of the present attempt, whose state is verified unless it is a `challenger` that lost."""
        referee = self.referee(run.search, run.done)
        if challenger:
            return run._replace(search=referee.concluded(None, None))
        # The last update has not been checked by a batch, so the state before it counts.
        found, state = self._verified(run, *run.state.fallback[:2])
        doubt, record = referee.doubt(found), run.search.record
        if record is not None and not found.energy.mean <= record + referee.margin(found.energy):
            earlier, kept = self._verified(run, run.kept)
            if not found.energy.mean <= earlier.energy.mean + referee.margin(earlier.energy):
                found, state, doubt = earlier, kept, "its energy rose again"
        search = referee.concluded(found, doubt)
        return run._replace(state=state, search=search, best=state.variables if search.best is found else run.best)

    def _verified(self, run: Run, variables: Any, optimizer: Any = None) -> tuple[Verified, State]:
        key = jax.random.fold_in(self.keys["verify"], run.done)
        state = self._afresh(key, run, variables)._replace(power=run.state.power, memory=run.state.memory)
        found, sampler = verify(key, self.setup.replace(pull=self.pull), state, run.search.spreads[0])
        here = variables, state.optimizer if optimizer is None else optimizer, sampler
        return found, state._replace(optimizer=here[1], sampler=sampler, variables=variables, fallback=here)

    def final(self, run: Run) -> Run:
        """With the best state as its own, wherever it was stopped."""
        if not run.search.over:
            search = run.search
            if run.done > search.now.first and search.leading:
                run = self.concluded(run, challenger=False)
                run = run._replace(search=run.search.changed(attempts=search.attempts))
            if run.state.variables is not run.best:
                found, state = self._verified(run, run.best)
                run = run._replace(state=state, search=run.search.changed(best=found))
        return self._sharpened(run)

    def _sharpened(self, run: Run) -> Run:
        """With the energy measured on more batches if its error bar is wide, for at most half of the run's work."""
        referee, best = self.referee(run.search, run.done), run.search.best
        if not best or not best.energy.error > referee.resolution(best.energy) > 0:
            return run
        wanted = BATCHES * (best.energy.error / referee.resolution(best.energy)) ** 2
        rounds = min(wanted, labelled(referee.infos, run.search)["batches"].sum() / 2) // BATCHES
        if rounds < 2:
            return run
        key, setup = jax.random.fold_in(self.keys["measure"], run.done), self.setup.replace(pull=self.pull)
        energy = measure(key, setup, run.state, run.search.spreads[0], int(rounds) * BATCHES)
        return run._replace(search=run.search.changed(best=best._replace(energy=energy)))

    def _sectors(self, best: Verified, tried: list[Any]) -> list[Any]:
        if not (pull := self.pull):
            return []
        search = sectors.determinants if self.setup.reference else sectors.neighbours
        targets = search(self.setup.hamiltonian, pull, np.array(best.typical, self.setup.hamiltonian.space.dtype))
        targets = [best.witness, *targets] if best.lowest < best.energy.mean else targets
        labels = {pull.label(target) for target in tried}
        return [target for target in targets if pull.label(target) not in labels]
