"""Timing that is fair on a shared machine, and the record of where it was done."""

import concurrent.futures
import importlib.metadata
import multiprocessing
import os
import platform
import resource
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

import jax


def seconds(job):
    start = time.perf_counter()
    jax.block_until_ready(job())
    return time.perf_counter() - start


def race(jobs, rounds=5):
    """The median seconds of each job. Jobs take turns, so that a slow spell hits them all."""
    times = [{name: seconds(job) for name, job in jobs.items()} for _ in range(rounds)]
    return {name: statistics.median(lap[name] for lap in times) for name in jobs}


def apart(function, *arguments):
    """The result of a call in a process of its own, in 64-bit mode."""
    context, setting = multiprocessing.get_context("spawn"), ("jax_enable_x64", True)
    with concurrent.futures.ProcessPoolExecutor(1, context, _configure, setting) as pool:
        return pool.submit(function, *arguments).result()


def _configure(name, value):
    jax.config.update(name, value)


class Done(NamedTuple):
    seconds: float  # start-up included
    gib: float  # the peak of its memory
    output: bytes


def command(words, cache):
    """Runs `qsurrogate`, with its compiled code kept in `cache`."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("JAX_COMPILATION")}
    start, words = time.perf_counter(), [sys.executable, "-m", "qsurrogate", *words]
    with subprocess.Popen(words, env=clean | {"XDG_CACHE_HOME": cache}, stdout=subprocess.PIPE) as child:
        output, usage = child.stdout.read(), os.wait4(child.pid, 0)[2]
    return Done(time.perf_counter() - start, usage.ru_maxrss / 2**20, output)


def peak_gib():
    """Of the host's memory, in this process so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def print_machine(*packages):
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", *packages))
    device = jax.devices()[0].device_kind
    print(f"Python {platform.python_version()}, {versions}; {os.cpu_count()} cores, device {device}\n")


def print_header(*names):
    print_row(*names)
    print("|" + "---|" * len(names))


def print_row(*cells):
    texts = [f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("| " + " | ".join(texts) + " |", flush=True)
