"""The training loop."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from qsurrogate._checks import check_count, check_range
from qsurrogate._host import own_errors
from qsurrogate.errors import NonFiniteError, SaveError
from qsurrogate.vmc.checkpoints import Checkpoints
from qsurrogate.vmc.estimates import Estimate
from qsurrogate.vmc.expectations import expect
from qsurrogate.vmc.extrapolation import Extrapolation, extrapolate
from qsurrogate.vmc.processes import catching_sigterm
from qsurrogate.vmc.setup import Setup
from qsurrogate.vmc.steps import Info, State, history, init, step
from qsurrogate.vmc.stopping import Verdict, verdict

_CHECK_EVERY = 10
_MOST_UNDONE = 20  # in a row


class Result(NamedTuple):
    state: State
    energy: Estimate  # of the final state, from fresh samples
    converged: bool
    history: dict[str, np.ndarray]  # each field of `Info`, for each step
    extrapolation: Extrapolation

    @property
    def variables(self) -> Any:
        return self.state.variables


@dataclasses.dataclass
class _Progress:
    infos: list[list[Any]] = dataclasses.field(default_factory=list)
    plateau: int | None = None  # the step at which the energy stopped falling
    end: int | None = None  # until here the steps then shrink to nothing, which takes out their noise

    def scale(self, number: int) -> float:
        return 1.0 if self.plateau is None or self.end is None else (self.end - number) / (self.end - self.plateau)

    def judge(self, tolerance: float | None) -> None:
        done = len(self.infos)
        due = self.end is None and done and done % _CHECK_EVERY == 0
        if due and (found := verdict(history(self.infos), tolerance)) is not Verdict.GO_ON:
            self.plateau, self.end = done, done + (done // 4 if found is Verdict.NOISY else 0)


@own_errors()
def train(
    key: jax.Array,
    setup: Setup,
    variables: Any = None,
    *,
    max_steps: int = 3000,
    tolerance: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float | None = 30,
    callback: Callable[[int, Info], Any] | None = None,
) -> Result:
    """Takes steps until the energy stops falling, then measures the final state.

    Args:
        key: a random key.
        setup: from `Setup.of`.
        variables: where to start; by default at random.
        max_steps: a run that has not converged by then ends with `converged` false.
        tolerance: changes of energy that count as none. By default 1e-5 of the first spread of local energies.
        checkpoint: a folder to save to, every `checkpoint_seconds`, at the end, on SIGTERM, and on an exception such as
            Ctrl-C. If it holds this run already, the run resumes, to the same result.
        checkpoint_seconds: with None, only SIGTERM or an exception causes a save.
        callback: called with the number of steps done and the `Info` of the last.

    Returns:
        The `Result`. Each array of its history has shape (steps,).

    Raises:
        SaveError: if the last save failed. Training goes on through a failed save, and the error holds the result.

    Example:
        >>> import qsurrogate as qs
        >>> result = train(jax.random.key(0), qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM()))
        >>> result.converged, round(result.energy.mean, 2)
        (True, -8.0)
    """
    check_count("max_steps", max_steps)
    check_range("tolerance", tolerance, least=0)
    check_range("checkpoint_seconds", checkpoint_seconds, least=0)
    init_key, step_key, final_key = (jax.random.fold_in(key, part) for part in range(3))
    store = None if checkpoint is None else Checkpoints(checkpoint, init_key, setup, variables, tolerance)

    def save() -> None:
        state, done = latest
        if store:
            store.save(done, state, {**vars(progress), "infos": progress.infos[:done]})

    with contextlib.ExitStack() as scope:
        poll, saved = None, None
        if store:
            scope.enter_context(store.claimed())
            poll, saved = scope.enter_context(catching_sigterm()), store.resume()
        state, progress = (
            (saved[0], _Progress(**saved[1])) if saved else (init(init_key, setup, variables), _Progress())
        )
        # One assignment advances both, so an interrupt cannot fall between them.
        latest, last_save = (state, len(progress.infos)), time.monotonic()
        try:
            for latest in _steps(step_key, setup, state, progress, max_steps, tolerance):
                if callback:
                    callback(latest[1], Info(*progress.infos[-1]))
                if poll:
                    poll()
                if checkpoint_seconds is not None and time.monotonic() - last_save >= checkpoint_seconds:
                    with contextlib.suppress(SaveError):  # There may be room again by the next one.
                        save()
                    last_save = time.monotonic()
            if checkpoint_seconds is not None:
                with contextlib.suppress(SaveError):  # Measuring takes a while, in which the process may be killed.
                    save()
            result = _result(final_key, setup, latest[0], progress)
        except BaseException:
            save()
            raise
        try:
            if checkpoint_seconds is not None:
                save()
        except SaveError as error:
            error.result = result
            raise
    return result


def _steps(
    key: jax.Array, setup: Setup, state: State, progress: _Progress, max_steps: int, tolerance: float | None
) -> Iterator[tuple[State, int]]:
    """The state after each step, and the number done. `progress` records them."""
    while True:
        progress.judge(tolerance)
        if (done := len(progress.infos)) >= min(max_steps, progress.end or max_steps):
            return
        state, info = step(jax.random.fold_in(key, done), setup, state, progress.scale(done))
        progress.infos.append([value.item() for value in jax.device_get(info)])
        yield state, done + 1
        if sum(Info(*row).undone for row in progress.infos[-_MOST_UNDONE:]) == _MOST_UNDONE:
            raise NonFiniteError(
                f"{_MOST_UNDONE} steps in a row were not finite. Look for an overflow in the model, or the "
                "logarithm of a negative real number."
            )


def _result(key: jax.Array, setup: Setup, state: State, progress: _Progress) -> Result:
    # The last update has not been checked by a batch, so the state before it is the result.
    variables, optimizer, sampler = state.fallback
    state = state._replace(variables=variables, optimizer=optimizer, sampler=sampler)
    energy = Estimate(*(value.item() for value in jax.device_get(expect(key, setup, state))))
    columns = history(progress.infos)
    energies, variances = (columns[name][~columns["undone"]] for name in ("energy", "variance"))
    converged = len(progress.infos) == progress.end and bool(np.isfinite(energy).all())
    return Result(state, energy, converged, columns, extrapolate(energies, variances))
