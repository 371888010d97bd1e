import contextlib
import gc
import os
import pathlib
import tempfile

import jax
import pytest

# Each worker has one core. Threads of BLAS would spin while they wait for another, and so take ten times as long.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Compiling in parallel only adds work too. The second flag makes fewer kernels.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1 --xla_disable_hlo_passes=tree_reduction_rewriter"
)
jax.config.update("jax_enable_x64", os.environ.get("JAX_ENABLE_X64") != "0")
# Tests are bound by compilation, and their arrays are tiny.
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(100_000, 50, 100)

# The settings that each marker changes. Unlike JAX's context managers, they reach other threads too.
MARKERS = {
    "lenient": {"jax_numpy_dtype_promotion": "standard", "jax_numpy_rank_promotion": "allow"},
    "optimised": {"jax_disable_most_optimizations": False},
}
# JAX's caches ignore whether XLA optimises. They do tell the values of a user context apart.
OPTIMISED = jax.make_user_context(False)


def pytest_configure(config):
    """Workers and child processes inherit the environment, and so share compiled code for this run."""
    for name, settings in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: runs with {settings}")
    if not hasattr(config, "workerinput"):
        config.add_cleanup((folder := tempfile.TemporaryDirectory()).cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        jax.config.update("jax_compilation_cache_dir", folder.name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Applies a test's markers to it and to its fixtures."""
    with contextlib.ExitStack() as stack:
        if item.get_closest_marker("optimised"):
            stack.enter_context(OPTIMISED(True))
        for marker in item.iter_markers():
            for name, value in MARKERS.get(marker.name, {}).items():
                stack.callback(jax.config.update, name, jax.config.values[name])
                jax.config.update(name, value)
        return (yield)


@pytest.fixture(autouse=True)
def few_mappings():
    """Each compiled kernel is a few memory mappings, and XLA crashes at Linux's limit of 65,530 for a process."""
    yield
    if (maps := pathlib.Path("/proc/self/maps")).exists() and maps.read_bytes().count(b"\n") > 50_000:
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
