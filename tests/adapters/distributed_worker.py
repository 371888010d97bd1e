"""Samples and trains on two CPU devices: in one process, or as process `rank` of two with a coordinator at `address`.

python distributed_worker.py FOLDER [address rank]
"""

import contextlib
import json
import signal
import sys

import jax

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_disable_most_optimizations", True)
if len(sys.argv) > 2:
    address, rank = sys.argv[2], int(sys.argv[3])
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
else:
    jax.config.update("jax_num_cpu_devices", 2)


def netket_samples():
    import netket as nk
    import numpy as np
    from jax.experimental.multihost_utils import process_allgather

    import qsurrogate as qs

    hilbert = nk.hilbert.Spin(0.5, 6, total_sz=0)
    model = qs.RBM(kernel_init=jax.nn.initializers.normal(0.3))
    state = nk.vqs.MCState(
        qs.netket.MetropolisQuantum(hilbert, n_chains=2048), model, n_samples=2048, seed=0, sampler_seed=0
    )
    state.sample()
    samples = state.sample(n_discard_per_chain=20)
    variables = jax.tree.map(lambda leaf: np.asarray(leaf.addressable_data(0)), state.variables)
    result = {
        "devices": jax.device_count(),
        "shard": samples.addressable_shards[0].data.shape,
        "samples": process_allgather(samples, tiled=True)[:, 0].tolist(),
        "parameters": {name: [leaf.real.tolist(), leaf.imag.tolist()] for name, leaf in variables["params"].items()},
        "moved": qs.netket.diagnostics(state)["moved"],
    }

    ring = nk.operator.Heisenberg(hilbert, nk.graph.Chain(6)).to_jax_operator()
    other = nk.vqs.MCState(nk.sampler.ExactSampler(hilbert), nk.models.Jastrow(), n_samples=14, seed=0, sampler_seed=0)
    for source in (state, other):
        ours, theirs = (source.local_estimators(operator).data for operator in (qs.netket.compact(ring), ring))
        np.testing.assert_allclose(*process_allgather((ours, theirs), tiled=True), atol=1e-10)
    return result


def thinned_energies():
    """Their mean square distance from the exact ones, over the variance that they claim."""
    import numpy as np

    import qsurrogate as qs
    from qsurrogate.vmc.measuring import thinning
    from qsurrogate.vmc.measuring.distinct import Distinct
    from qsurrogate.vmc.measuring.local import local_values

    qs.use_devices()
    two = np.random.default_rng(0).normal(size=(3, 8, 8, 8, 8))
    operator = qs.chemistry.Integrals(0, np.zeros((2, 8, 8)), two + two.transpose(0, 2, 1, 4, 3), (3, 4)).hamiltonian()

    @jax.jit
    def scores(operator, spins):
        psi, rows = jax.tree_util.Partial(lambda spins: spins @ np.linspace(0, 0.3, 16)), Distinct.all(spins)
        (logs, exact), memory = local_values(operator, psi, rows), thinning.blank_memory(operator)
        found = thinning.thinned(jax.random.key(0), operator, psi, rows, logs, jax.numpy.full(400, 1 / 400), memory)[0]
        return (abs(found.values - exact) ** 2).sum() / found.noise.sum()

    return float(scores(operator, operator.sector.examples(400)))


def main():
    import qsurrogate as qs

    result = {"thinned": thinned_energies()} if jax.process_count() == 1 else netket_samples()

    def terminate(done, info):
        if done == 8 and jax.process_index() == jax.process_count() - 1:
            signal.raise_signal(signal.SIGTERM)

    key, setup = jax.random.key(0), qs.vmc.Setup.of(qs.vmc.xxz(4, 1), qs.RBM(), n_samples=60)
    restarts = 2 - jax.process_count()  # Steps are slow where processes share two cores.
    with contextlib.suppress(SystemExit):
        qs.vmc.train(key, setup, restarts=restarts, checkpoint=sys.argv[1], callback=terminate)
    steps, compiled = [], []
    jax.monitoring.register_event_duration_secs_listener(lambda _, __, fun_name=None, **___: compiled.append(fun_name))
    trained = qs.vmc.train(
        key, setup, restarts=restarts, checkpoint=sys.argv[1], callback=lambda done, info: steps.append(done)
    )
    assert not {"jit(chains)", "jit(measured)", "jit(_update)"} & set(compiled)
    result["resumed at"] = steps[0]
    result["trained"] = trained.energy.mean, trained.state.sampler.chains.spins.addressable_shards[0].data.shape
    print(json.dumps(result))


main()
