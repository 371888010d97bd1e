import gc
import os
import pathlib
import tempfile

import jax
import pytest

jax.config.update("jax_enable_x64", os.environ.get("JAX_ENABLE_X64") != "0")
# Tests are bound by compilation, and their arrays are tiny.
jax.config.update("jax_disable_most_optimizations", True)
gc.set_threshold(100_000, 50, 100)


def pytest_configure(config):
    """Workers and child processes inherit the environment, and so share compiled code for this run."""
    if not hasattr(config, "workerinput"):
        config.add_cleanup((folder := tempfile.TemporaryDirectory()).cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        jax.config.update("jax_compilation_cache_dir", folder.name)


@pytest.fixture(autouse=True)
def few_mappings():
    """Each compiled kernel is a few memory mappings, and XLA crashes at Linux's limit of 65,530 for a process."""
    yield
    if (maps := pathlib.Path("/proc/self/maps")).exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def compilations():
    """A list that gains an entry whenever JAX compiles."""
    events = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
