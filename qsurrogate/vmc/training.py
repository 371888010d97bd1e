"""The training loop."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from qsurrogate._checks import check_count, check_range
from qsurrogate._compiling import meanwhile
from qsurrogate.errors import SaveError
from qsurrogate.vmc.judging import verification
from qsurrogate.vmc.judging.attempts import Run, Runner
from qsurrogate.vmc.judging.extrapolation import Extrapolation, extrapolate
from qsurrogate.vmc.judging.search import Attempt, labelled
from qsurrogate.vmc.measuring.estimates import Estimate
from qsurrogate.vmc.saving.checkpoints import Checkpoints
from qsurrogate.vmc.saving.processes import catching_sigterm
from qsurrogate.vmc.stepping.setup import Setup
from qsurrogate.vmc.stepping.steps import Info, State


class Result(NamedTuple):
    """What `train` returns.

    Attributes:
        state: the best that was verified. The property `variables` gives those of its model.
        energy: of that state, from new chains.
        converged: whether new samples and other starts agree with it.
        history: the fields of `Info`, "attempt" and "batches", each an array of shape (steps,).
        extrapolation: to zero variance.
        reason: why the run has not converged.
        attempts: its descents, in order.

    Example:
        >>> result = qs.vmc.train(jax.random.key(0), qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM()), max_steps=3)
        >>> result.converged, result.history["energy"].shape
        (False, (3,))
    """

    state: State
    energy: Estimate
    converged: bool
    history: dict[str, np.ndarray]
    extrapolation: Extrapolation
    reason: str | None
    attempts: tuple[Attempt, ...]

    @property
    def variables(self) -> Any:
        return self.state.variables


def train(
    key: jax.Array,
    setup: Setup,
    variables: Any = None,
    *,
    max_steps: int = 10_000,
    tolerance: float | None = None,
    accuracy: float = 0,
    restarts: int = 8,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float | None = 30,
    callback: Callable[[int, Info], Any] | None = None,
) -> Result:
    """Takes steps until the energy stops falling, verifies the state, and challenges it with further attempts.

    Args:
        key: a random key.
        setup: from `Setup.of`.
        variables: where to start; by default at random.
        max_steps: of all attempts together. A run that has not converged by then ends with `converged` false.
        tolerance: changes of energy that count as none. By default 1e-5 of the first spread of local energies.
        accuracy: an error of the energy that is acceptable. A descent ends once its pace leaves less than this
            ahead, and attempts that differ by less agree. For a molecule, the command passes 1e-3.
        restarts: the most attempts from other starts. With 0 no other start or sector is tried, and `converged` says
            only that the state is a local minimum.
        checkpoint: a folder to save to, every `checkpoint_seconds`, at the end, on SIGTERM, and on an exception such as
            Ctrl-C. If it holds this run already, the run resumes, to the same result.
        checkpoint_seconds: with None, only SIGTERM or an exception causes a save.
        callback: called with the number of steps done and the `Info` of the last.

    Returns:
        The `Result`. Each array of its history has shape (steps,).

    Raises:
        SaveError: if the last save failed. Training goes on through a failed save, and the error holds the result.

    Example:
        >>> result = qs.vmc.train(jax.random.key(0), qs.vmc.Setup.of(qs.vmc.xxz(4, delta=1), qs.RBM()))
        >>> result.converged, round(result.energy.mean, 2)
        (True, -8.0)
    """
    check_count("max_steps", max_steps)
    check_range("tolerance", tolerance, least=0, optional=True)
    check_range("accuracy", accuracy, least=0)
    check_range("checkpoint_seconds", checkpoint_seconds, least=0, optional=True)
    runner = Runner(key, setup, variables, tolerance, float(accuracy), check_count("restarts", restarts, minimum=0))
    store = None if checkpoint is None else Checkpoints(checkpoint, runner)

    def save() -> None:
        if store:
            store.save(latest)

    with contextlib.ExitStack() as scope:
        poll, saved = None, None
        if store:
            scope.enter_context(store.claimed())
            poll, saved = scope.enter_context(catching_sigterm()), store.resume()
        # One assignment advances the whole run, so an interrupt cannot fall between its parts.
        latest, last_save = saved or runner.first(), time.monotonic()
        reported = latest.done
        scope.enter_context(meanwhile(*verification.lowered(setup, latest.state)))
        try:
            for latest in runner.steps(latest, max_steps):  # noqa: B020
                if callback and latest.done > reported:
                    callback(reported := latest.done, Info(*runner.infos[-1]))
                if poll:
                    poll()
                if checkpoint_seconds is not None and time.monotonic() - last_save >= checkpoint_seconds:
                    with contextlib.suppress(SaveError):  # There may be room again by the next one.
                        save()
                    last_save = time.monotonic()
            if checkpoint_seconds is not None:
                with contextlib.suppress(SaveError):  # Measuring takes a while, in which the process may be killed.
                    save()
            result = _result(runner, runner.final(latest))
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


def _result(runner: Runner, run: Run) -> Result:
    search, referee = run.search, runner.referee(run.search, run.done)
    assert search.best
    columns, energy, reason = labelled(referee.infos, search), search.best.energy, referee.reason()
    descent = (columns["attempt"] == search.holder) & ~columns["undone"]
    limit, left = extrapolate(columns["energy"][descent], columns["variance"][descent]), referee.gain(energy.variance)
    if limit.reason and not reason and left <= referee.tolerance / 100:  # The variance is as good as zero already.
        limit = Extrapolation(energy.mean, energy.error + left, None)
    return Result(run.state, energy, not reason, columns, limit, reason, search.attempts)
