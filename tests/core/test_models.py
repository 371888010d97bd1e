"""Each model's local energies and steps, against dense algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, needs_double
from jax.flatten_util import ravel_pytree

import qsurrogate as qs
from qsurrogate import vmc
from qsurrogate.models.wavefunction import Wavefunction
from qsurrogate.vmc.measuring import partners
from qsurrogate.vmc.measuring.distinct import Distinct
from qsurrogate.vmc.measuring.local import local_values
from qsurrogate.vmc.measuring.tangents import tangent_type
from qsurrogate.vmc.stepping.batches import MeasuredBatch, Noise, joined
from qsurrogate.vmc.stepping.extremes import COUNT, Extremes, patterns
from qsurrogate.vmc.stepping.optimizers import energy_gradient
from qsurrogate.vmc.stepping.watch import Watched

TORUS, STRIP = qs.Lattice(2, 4), qs.Lattice(2, 3, triangular=True, periodic=False)
# The first two solve in the space of parameters, and the rest in that of samples.
CASES = {
    "real symmetric RBM": lambda: (vmc.heisenberg(TORUS, 0.4), qs.RBM(4, 0.8, float, symmetries=TORUS.symmetries())),
    "positive ConvNet": lambda: (
        vmc.transverse_ising(TORUS, 2),
        qs.models.ConvNet(TORUS, 2, 2, positive=True, param_dtype=float),
    ),
    "complex symmetric RBM": lambda: (vmc.heisenberg(STRIP), qs.RBM(3, symmetries=STRIP.point_group())),
    "ConvNet with any momentum": lambda: (
        vmc.heisenberg(STRIP, 0.3),
        qs.models.ConvNet(STRIP, 2, 2, invariant=False, param_dtype=float),
    ),
}


def shaken(setup):
    """A state far from its start."""
    rng, psi = np.random.default_rng(0), setup.wavefunction(jax.jit(setup.initial_variables)(jax.random.key(0)))

    def noise(leaf):
        values = 0.3 * rng.normal(size=(*leaf.shape, 2)) @ [1, 1j]
        return np.asarray(values if np.iscomplexobj(leaf) else values.real, leaf.dtype)

    return psi.with_params(jax.tree.map(noise, psi.params))


@needs_double
@pytest.mark.parametrize("name", CASES)
def test_energy_gradient_and_step_are_those_of_full_summation(name):
    hamiltonian, model = CASES[name]()
    psi, states = shaken(vmc.Setup.of(hamiltonian, model)), hamiltonian.space.states()
    matrix, (vector, unravel) = vmc.sparse_matrix(hamiltonian).toarray(), tangent_type(psi).ravel(psi)
    last = 0.01 * np.cos(np.arange(len(vector))).astype(vector.dtype)
    optimizer = vmc.NaturalGradient(rate=1e-8, shift=1e-2, momentum=0.7, max_distance=1e3)

    @jax.jit
    def ours(psi):
        logs, energies = local_values(hamiltonian, psi, distinct := Distinct.all(states))
        batch = MeasuredBatch(distinct, 2 * logs.real[None], None, energies, None, None, None, None)
        start, nothing = optimizer.init(psi)._replace(last=last), Watched(states[:0], jnp.zeros(0), jnp.zeros(0))
        return energies, energy_gradient(psi, batch), optimizer.update(start, psi, batch, nothing, 1.0)[1].last

    def log_psi(vector):
        return psi.with_params(unravel(vector))(states).astype(complex)

    holomorphic = np.iscomplexobj(vector)
    logs, rows = map(
        np.asarray, jax.jit(lambda x: (log_psi(x), jax.jacfwd(log_psi, holomorphic=holomorphic)(x)))(vector)
    )
    amplitudes = np.exp(logs) / np.linalg.norm(np.exp(logs))
    weights, energies = abs(amplitudes) ** 2, matrix @ amplitudes / amplitudes
    rows = rows - weights @ rows
    metric, force = ((rows.conj().T * weights) @ x for x in (rows, energies))
    metric, force = (metric, force) if holomorphic else (metric.real, force.real)
    carried = 0.7 * last - np.linalg.solve(metric + 1e-2 * np.eye(len(last)), 0.7 * metric @ last)

    got_energies, gradient, change = ours(psi)
    close(got_energies, energies, atol=1e-9)
    close(ravel_pytree(gradient)[0], ravel_pytree(unravel(2 * force))[0], atol=1e-9)
    close(change - carried, -1e-8 * np.linalg.solve(metric + 1e-2 * np.eye(len(last)), force), atol=1e-13, rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "group"),
    [(qs.RBM(symmetries=TORUS.symmetries()), TORUS.symmetries()), (qs.models.ConvNet(TORUS), TORUS.translations())],
)
def test_symmetric_models_are_invariant(model, group):
    psi, spins = shaken(vmc.Setup.of(vmc.transverse_ising(TORUS, 1), model)), qs.spins.FullSpace(8).states()[::23]
    amplitudes = np.exp(jax.jit(Wavefunction.__call__)(psi, spins[:, group]))
    close(amplitudes / amplitudes[:, :1], np.ones(amplitudes.shape), atol=1e-4)
    assert np.std(abs(amplitudes[:, 0])) > 0.01 * np.mean(abs(amplitudes))


@pytest.mark.parametrize("scale", [1, pytest.param(30, marks=needs_double), pytest.param(150, marks=needs_double)])
def test_flips_of_equal_spins_and_large_weights(scale):
    operator = vmc.PauliSum.of({"X0 Y1": 0.7, "X2 X4": 0.3, "Y3": 1.1, "Z0 X3": 0.5}, 5)
    psi, states = shaken(vmc.Setup.of(operator, qs.RBM(4))), operator.space.states()
    psi = psi.with_params(jax.tree.map(lambda leaf: scale**0.5 * leaf, psi.params))
    logs, got = jax.jit(local_values)(operator, psi, Distinct.all(states))
    matrix, steps = vmc.sparse_matrix(operator).toarray(), np.asarray(logs)[None] - np.asarray(logs)[:, None]
    close(got, np.sum(matrix * np.exp(np.where(matrix != 0, steps, 0)), 1), rtol=1e-9)


def test_the_model_sees_each_real_partner_once(monkeypatch, key):
    monkeypatch.setattr("qsurrogate.vmc.measuring.distinct._ON_CPU", 1)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")  # A GPU's large chunks are padded.
    operator, seen = vmc.heisenberg(40, 0.5), []
    first = operator.space.examples(1)
    others, elements = map(np.asarray, operator.split(jnp.asarray(first))[1:])
    samples = np.vstack([first, others[elements != 0][:5]])

    def log_psi(_, spins):
        jax.debug.callback(lambda rows: seen.extend(map(tuple, rows.tolist())), spins)
        return jnp.zeros(len(spins))

    jax.jit(partners.partner_ratios, static_argnums=5)(
        operator, Wavefunction.of(log_psi, ()), samples, jnp.zeros(6), np.ones(6, bool), False
    )
    jax.effects_barrier()
    others, elements = map(np.asarray, operator.split(jnp.asarray(samples))[1:])
    assert sorted(seen) == sorted(set(map(tuple, others[elements != 0].tolist())) - set(map(tuple, samples.tolist())))
    assert len(seen) < np.count_nonzero(elements) < 0.7 * elements.size


def test_joined_batches_keep_every_sample():
    def batch(numbers):
        distinct = Distinct.of(qs.spins.FullSpace(4).spins(jnp.array(numbers)), qs.spins.FullSpace(4))
        own = qs.spins.FullSpace(4).index(distinct.spins).astype(float)
        return MeasuredBatch(distinct, jnp.zeros((2, 2)), own, 2 * own, 3 * own, Noise(*jnp.zeros(3)), None, None)

    both = joined([batch([[1, 5], [5, 9]]), batch([[9, 2], [2, 2]])], qs.spins.FullSpace(4))
    assert both.distinct.used == 4
    close(both.local_energies[both.distinct.places] / 2, [[1, 5, 9, 2], [5, 9, 2, 2]])


def test_extremes_of_an_antiferromagnet_are_domains(key):
    couplings = np.zeros((24, 24), np.float32)
    couplings[*qs.Lattice(24).bonds().T] = 1
    ising, sector = qs.Ising(np.zeros(24, np.float32), couplings + couplings.T), qs.Sector(24, 12)
    spins = np.asarray(jax.jit(patterns)(key, ising, sector))
    assert sector.contains(spins).all()
    assert (spins != np.roll(spins, 1, 1)).sum(1).min() == 2

    def doubts(size, local_energy):
        found = Extremes(spins, jnp.full(COUNT, size), jnp.full(COUNT, local_energy), jnp.full(COUNT, 20.0))
        return bool(found.outweigh(jnp.array(0.0), jnp.array(-40.0)))

    assert [doubts(5.0, 10.0), doubts(-5.0, 10.0), doubts(5.0, -40.0)] == [True, False, False]
