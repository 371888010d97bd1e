"""Budgets, failures and kills, through Qiskit Runtime's own classes. The service is in memory."""

import concurrent.futures
import contextlib
import functools
import itertools
import os
import runpy
import shutil
import signal
import sqlite3
import time
import types

import jax
import numpy as np
import pytest
from helpers import DATA, instance
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import Batch, Session
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from runtime_service import SECRET, Cloud, Killed, kill_at_random, refusal

import qsurrogate as qs
from qsurrogate import _host
from qsurrogate.cli import backends
from qsurrogate.cli.main import main
from qsurrogate.errors import BudgetError, DeviceError
from qsurrogate.qiskit import Budget, HardwareTrotter, device, jobs, placement, service

ISING = instance(3, scale=0.7)


@pytest.fixture(autouse=True)
def elsewhere_and_with_no_waiting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in (jobs, service):
        monkeypatch.setattr(module, "pause", lambda seconds: _host.pause(0))


def on(mode, seconds=None, **options):
    settings = {"twirl": False, "shots": 8, "budget": Budget(seconds=seconds)} | options
    return HardwareTrotter(mode, time=1.2, **settings)


def run(proposal, seed=0, n_steps=40):
    return qs.sample(jax.random.key(seed), proposal, ISING, n_chains=4, n_steps=n_steps).spins


@functools.cache
def undisturbed():
    """The chains, and the number of jobs."""
    cloud = Cloud()
    spins = run(proposal := on(cloud.backend(), journal="undisturbed"))
    assert proposal.usage == (len(cloud.jobs), sum(x.bits[..., 0].size for x in cloud.jobs.values()), cloud.billed())
    assert len(cloud.jobs) > 3
    return spins, len(cloud.jobs)


def spoiled(cloud, count, **changes):
    """So many jobs after the first have these changes."""

    def arrived(job):
        if 1 < len(cloud.jobs) <= 1 + count:
            vars(job).update(changes)

    cloud.arrived = arrived


def failing(cloud, when, request, error, count=1):
    """So many requests of one kind fail, once a job has been sent."""
    left = iter(range(count))

    def hook(name):
        if name == request and cloud.jobs and next(left, None) is not None:
            raise error

    setattr(cloud, when, hook)


def blank_once(job_metadata):
    replies = iter([{"usage": {"status": "completed"}}])
    return lambda name: next(replies, None) or job_metadata(name)


def failed(code, reason="It went\nwrong"):
    return {"status": "Failed", "reason": reason, "reason_code": code}


def queued(cloud):
    """The second job stands in the queue for longer than one wait lasts."""
    spoiled(cloud, 1, state={"status": "Queued"})
    looks = itertools.count()

    def hook(name):
        if name == "job_get" and len(cloud.jobs) == 2 and next(looks) == 5:
            cloud.jobs["job1"].state = {"status": "Completed"}

    cloud.before = hook


FAULTS = {
    # What goes wrong, the words that stop the run if any, and the jobs that are wasted.
    "too many jobs": (lambda x: failing(x, "before", "program_run", refusal(429), 3), None, 0),
    "too many questions": (lambda x: failing(x, "before", "job_get", refusal(429), 3), None, 0),
    "too many for ever": (lambda x: failing(x, "before", "program_run", refusal(429), 7), "status 429", 0),
    "refused": (lambda x: failing(x, "before", "program_run", refusal(403, 1234)), "403, error code 1234", 0),
    "never arrived": (lambda x: failing(x, "before", "program_run", ConnectionError(SECRET)), "ConnectionError", 0),
    "lost reply": (lambda x: failing(x, "after", "program_run", ConnectionError(SECRET)), "ConnectionError", 0),
    "unreadable": (lambda x: failing(x, "before", "job_results", refusal(500)), "status 500", 0),
    "no bill": (lambda x: failing(x, "before", "job_metadata", refusal(500)), None, 0),
    "a bill with no seconds": (lambda x: setattr(x, "job_metadata", blank_once(x.job_metadata)), None, 0),
    "failed for free": (lambda x: spoiled(x, 2, state=failed(9999), seconds=0), None, 2),
    "failed thrice": (lambda x: spoiled(x, 3, state=failed(9999), seconds=0), "Error code 9999; It went wrong", 3),
    "failed at a price": (lambda x: spoiled(x, 1, state=failed(1517)), "Error code 1517", 1),
    "invalid": (lambda x: spoiled(x, 1, state=failed(1002, "Validation failed"), seconds=0), "Validation", 1),
    "time-out": (queued, None, 0),
    "cancelled": (lambda x: spoiled(x, 1, state={"status": "Cancelled"}, seconds=0), "CANCELLED", 1),
    "deleted": (lambda x: spoiled(x, 1, deleted=True), None, 1),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_failure_is_survived_or_explained_and_loses_no_shot(name, tmp_path):
    (expected, count), (fault, words, wasted) = undisturbed(), FAULTS[name]
    fault(cloud := Cloud())
    if words:
        with pytest.raises(DeviceError, match=words) as caught:
            run(on(cloud.backend()))
        assert "secret" not in str(caught.value) and "\n" not in str(caught.value)
    np.testing.assert_array_equal(run(proposal := on(cloud.backend())), expected)
    assert len(cloud.jobs) == proposal.usage.jobs == count + wasted
    # Nobody knows what a deleted job cost, so the most that it could have is counted.
    assert proposal.usage.seconds > cloud.billed() if name == "deleted" else proposal.usage.seconds == cloud.billed()
    assert b"secret" not in (tmp_path / "qsurrogate-jobs.sqlite").read_bytes()


@pytest.mark.parametrize("seed", range(3))
def test_kills_at_random_points_pay_for_no_job_twice(seed):
    (expected, count), cloud, rng = undisturbed(), Cloud(bills_late=seed == 1), np.random.default_rng(seed)
    for kills in range(100):  # noqa: B007
        cloud.before = cloud.after = lambda _: None
        proposal = on(cloud.backend())
        kill_at_random(cloud, rng)
        with contextlib.suppress(Killed):
            spins = run(proposal)
            break
    np.testing.assert_array_equal(spins, expected)
    assert kills > 1 and len(cloud.jobs) == count


@pytest.mark.parametrize(
    ("group", "slowness", "late", "cap"),
    [(None, 1, True, 30), (None, 4, False, 50), (Batch, 20, False, 90), (Session, 2, False, 400)],
)
def test_the_cap_holds_across_kills_and_other_requests(group, slowness, late, cap):
    """Each process asks for other shots, and leaves its session open. The service bills more than was estimated."""
    cloud, rng = Cloud(slowness=slowness, bills_late=late), np.random.default_rng(0)
    with pytest.raises(BudgetError, match=f"past the budget of {cap}"):
        for seed in range(100):
            cloud.before = cloud.after = lambda _: None
            proposal = on(group(cloud.backend()) if group else cloud.backend(), cap)
            kill_at_random(cloud, rng)
            try:
                run(proposal, seed)
            except Killed:
                pass
            except DeviceError as error:
                if "1305" not in str(error):
                    raise
    assert cap / 4 < cloud.billed() <= cap


def test_no_other_process_reads_the_journal_while_a_job_is_sent():
    """It would take the job for one that never arrived, and spend what is reserved for it."""
    cloud, locked = Cloud(), []

    def look(name):
        with contextlib.closing(sqlite3.connect("qsurrogate-jobs.sqlite", timeout=0)) as file:
            try:
                file.execute("SELECT * FROM jobs")
            except sqlite3.OperationalError:
                locked.append(name)

    cloud.before = look
    run(on(cloud.backend()))
    assert locked.count("program_run") == len(cloud.jobs) and "job_results" not in locked


def test_a_session_is_charged_by_its_clock():
    cloud = Cloud()
    with Session(cloud.backend()) as session:
        run(proposal := on(session, 600))
    assert proposal.usage.seconds == cloud.billed() > 10 * len(cloud.jobs)


def test_the_delay_between_repetitions_counts():
    cloud = Cloud()
    cloud.configuration["default_rep_delay"], cloud.configuration["rep_delay_range"] = 4000, [0, 4000]
    with pytest.raises(BudgetError):
        run(on(cloud.backend(), 30, shots=4096))
    assert not cloud.jobs
    cost = (proposal := on(cloud.backend(), shots=4096)).estimate(ISING, n_chains=4, n_steps=40)
    run(proposal)
    assert cost.seconds == pytest.approx(cloud.billed(), rel=0.3)


@pytest.mark.parametrize("where", ["here", "at the service"])
def test_a_closed_batch_is_explained(where):
    (expected, count), cloud = undisturbed(), Cloud()
    batch = Batch(cloud.backend())
    cloud.arrived = lambda _: batch.close() if where == "here" else cloud.close_session(batch.session_id)
    with pytest.raises(DeviceError, match="batch is closed"):
        run(on(batch))
    cloud.arrived = lambda _: None
    np.testing.assert_array_equal(run(proposal := on(Batch(cloud.backend()))), expected)
    assert proposal.usage.jobs == len(cloud.jobs) == count


def test_a_plan_with_no_sessions_gets_one_line(monkeypatch, capsys):
    cloud = Cloud()
    monkeypatch.setattr(backends, "_backend", lambda *_, **__: cloud.backend())
    cloud.create_session = lambda *_: (_ for _ in ()).throw(refusal(400, 1352))
    assert main(["run", "xxz", "--sites", "4", "--backend", "ibm_manila", "--mode", "session"]) == 3
    error = capsys.readouterr().err
    assert error.count("\n") == 1 and "1352" in error and "--mode batch" in error and "secret" not in error


@pytest.fixture
def interruptible():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_the_wait_in_compiled_code_and_the_job_is_found_again(interruptible, key):
    cloud, starts = Cloud(), np.ones((4, 3))
    cloud.arrived = lambda job: setattr(job, "state", {"status": "Queued"})
    cloud.after = lambda name: name == "job_get" and os.kill(os.getpid(), signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        qs.propose(key, on(cloud.backend()), ISING, starts)
    cloud.after, cloud.jobs["job0"].state = lambda _: None, {"status": "Completed"}
    ends = np.asarray(qs.propose(key, on(cloud.backend()), ISING, starts))
    assert len(cloud.jobs) == 1
    assert {*map(tuple, ends < 0)} <= {*map(tuple, cloud.jobs["job0"].bits.reshape(-1, 3))}


def test_ctrl_c_reaches_a_thread_that_waits(interruptible):
    """XLA may run a callback in any thread."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool, _host.own_errors():
        waiting = pool.submit(_host.pause, 60)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        assert isinstance(waiting.exception(), KeyboardInterrupt)


def test_a_job_is_an_effect_that_jax_may_neither_drop_nor_repeat(key):
    cloud = Cloud()
    proposal = on(cloud.backend())
    jax.jit(lambda key: qs.propose(key, proposal, ISING, np.ones((1, 3))).size)(key)
    jax.effects_barrier()
    assert len(cloud.jobs) == 1


def test_readout_errors_belong_to_their_qubits_and_go_stale(key, monkeypatch):
    cloud = Cloud()

    def calibrations(seed):
        qs.propose(jax.random.key(seed), on(cloud.backend(), twirl=True), ISING, np.ones((2, 3)))
        return sum(job.bits[..., 0].size == device.CALIBRATION_SHOTS for job in cloud.jobs.values()), len(cloud.jobs)

    assert [calibrations(0), calibrations(1)] == [(1, 2), (1, 3)]
    later = time.time() + 25 * 3600
    monkeypatch.setattr(device, "time", types.SimpleNamespace(time=lambda: later))
    assert [calibrations(0), calibrations(2), calibrations(1)] == [(1, 3), (2, 5), (2, 5)]
    chosen = placement.embedding
    monkeypatch.setattr(placement, "embedding", lambda *arguments: (found := chosen(*arguments)) and found[::-1])
    assert [calibrations(2), calibrations(3)] == [(2, 5), (3, 7)]


def test_a_long_queue_does_not_make_every_calibration_stale(key, monkeypatch):
    cloud = Cloud()
    monkeypatch.setattr(device, "time", types.SimpleNamespace(time=lambda: 25 * 3600 * len(cloud.jobs)))
    qs.propose(key, on(cloud.backend(), 60, twirl=True), ISING, np.ones((2, 3)))
    assert len(cloud.jobs) == 2


def test_a_simulator_leaves_a_real_job_in_the_journal_alone():
    cloud = Cloud()
    failing(cloud, "before", "job_results", Killed())
    with pytest.raises(Killed):
        run(on(cloud.backend()))
    run(on(AerSimulator(), journal="qsurrogate-jobs.sqlite"), n_steps=1)
    run(on(cloud.backend()))
    assert len(cloud.jobs) == undisturbed()[1]


def test_an_error_reaches_the_thread_that_caused_it(key):
    with concurrent.futures.ThreadPoolExecutor(1) as pool, _host.own_errors():
        stopped = pool.submit(qs.propose, key, on(AerSimulator(), 0), ISING, np.ones((1, 3)))
        assert isinstance(stopped.exception(), BudgetError)


def test_an_error_that_the_user_is_handling_is_not_taken_for_the_services_reply():
    cloud = Cloud()
    failing(cloud, "after", "program_run", ConnectionError())
    try:
        raise refusal(403)
    except Exception:
        with pytest.raises(DeviceError, match="ConnectionError"):
            run(on(cloud.backend()))
    run(on(cloud.backend()))
    assert not cloud.paid_twice()


def test_no_gate_uses_a_dead_coupler():
    backend = FakeManilaV2()  # a line of five
    for pair in (1, 2), (2, 1):
        backend.target["cx"][pair].error = 1.0
    assert sorted(placement.embedding(backend.target, 3, ((0, 1), (1, 2)))) == [2, 3, 4]
    with pytest.raises(qs.errors.InputError, match="No line of 4"):
        on(backend).circuit(instance(4))


def test_the_jobs_of_format_1_count_as_spent(tmp_path):
    stored = shutil.copy(DATA / "format-1/training.sqlite", tmp_path)
    with contextlib.closing(sqlite3.connect(stored)) as file:
        before = file.execute("SELECT * FROM jobs").fetchall()
        with pytest.raises(BudgetError):
            run(proposal := on(AerSimulator(), 2 * len(before), journal=stored))
        assert proposal.usage.jobs == len(before) and proposal.usage.seconds > 2 * len(before)
        assert file.execute("SELECT * FROM jobs").fetchall() == before


def test_twirled_shots_of_format_1_are_reused_although_their_calibration_is_stale(tmp_path):
    chains = runpy.run_path(str(DATA / "format-1/write_twirled.py"))["chains"]
    _, usage = chains(shutil.copy(DATA / "format-1/twirled.sqlite", tmp_path), budget=Budget(jobs=0))
    assert usage == pytest.approx((4, 4224, 9.4784))  # as that release reported
