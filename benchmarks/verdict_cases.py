"""Families of small problems for the trainer. Each maps a NumPy generator to a `qs.vmc.Setup`."""

import itertools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import openfermion
import optax

import qsurrogate as qs
from qsurrogate.vmc import PauliSum, Setup


def bonds(pairs, letters="XYZ", weights=1.0):
    weights = np.broadcast_to(weights, len(pairs))
    return [(f"{p}{i} {p}{j}", w) for (i, j), w in zip(pairs, weights, strict=True) for p in letters]


def ring(n, step=1):
    return [(i, (i + step) % n) for i in range(n)]


def fields(letter, values):
    return [(f"{letter}{i}", value) for i, value in enumerate(values)]


def untabulated(setup):
    """It then takes the path of a large system."""
    return setup.replace(table=None)


def glass(rng, n):
    pairs = list(itertools.combinations(range(n), 2))
    return bonds(pairs, "Z", rng.normal(size=len(pairs)) / n**0.5) + fields("Z", 0.2 * rng.normal(size=n))


class Perceptron(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            x = nn.gelu(nn.Dense(10, param_dtype=float)(x))
        return jnp.sum(x, -1) / 4


def ising_ring(rng):
    hamiltonian = qs.vmc.transverse_ising(10, rng.uniform(0.2, 2))
    return untabulated(Setup.of(hamiltonian, qs.RBM(1, param_dtype=float), n_samples=256))


def quantum_glass(rng):
    terms = glass(rng, 8) + fields("X", [-rng.uniform(0.05, 0.6)] * 8)
    return Setup.of(PauliSum.of(terms, 8), qs.RBM(2, param_dtype=float), n_samples=128)


def classical_glass(rng):
    return untabulated(Setup.of(PauliSum.of(glass(rng, 12), 12), qs.RBM(1, param_dtype=float), n_samples=128))


def ring_in_a_field(rng):
    terms = bonds(ring(8), "XY") + bonds(ring(8), "Z", rng.uniform(0, 1.5)) + fields("Z", [rng.uniform(0.3, 4.5)] * 8)
    return Setup.of(PauliSum.of(terms, 8), qs.RBM(2))


def xxz_ring(rng):
    return untabulated(Setup.of(qs.vmc.xxz(10, rng.uniform(-0.99, 4)), qs.RBM(1), n_samples=256))


def frustrated_chain(rng):
    terms = bonds(ring(8)) + bonds(ring(8, 2), weights=rng.uniform(0.1, 0.9))
    return Setup.of(PauliSum.of(terms, 8, sector=qs.Sector(8, 4)), qs.RBM(2), n_samples=512)


def twisted_odd_ring(rng):
    twist = rng.uniform(0.1, 1)
    terms = [term for i, j in ring(7) for term in ((f"X{i} Y{j}", twist), (f"Y{i} X{j}", -twist))]
    terms += bonds(ring(7)) + fields("X", [rng.uniform(0.1, 1.5)] * 7)
    return Setup.of(PauliSum.of(terms, 7), qs.RBM(2), n_samples=512)


def hubbard(rng):
    source = openfermion.fermi_hubbard(5, 1, 1.0, rng.uniform(1, 8), periodic=False)
    return Setup.of(qs.chemistry.operator(source, electrons=(2, 2)), qs.RBM(2))


def four_hydrogens(rng):
    side = rng.uniform(0.8, 1.8)
    atoms = [("H", (x, y, 0)) for x in (0, side) for y in (0, side)]
    return Setup.of(qs.chemistry.molecule(atoms).hamiltonian(), qs.RBM(2), n_samples=256)


def lithium_hydride(rng):
    return untabulated(Setup.of(qs.chemistry.lih(rng.uniform(1, 3.5)).hamiltonian(), qs.RBM(2), n_samples=32))


def water(rng):
    return Setup.of(qs.chemistry.h2o(rng.uniform(80, 175), bond=rng.uniform(0.9, 1.3)).hamiltonian(), qs.RBM(2))


def perceptron(rng):
    terms = bonds(ring(8), "Z", -rng.uniform(0.5, 1.5, 8)) + fields("X", -rng.uniform(0.3, 1.5, 8))
    return untabulated(Setup.of(PauliSum.of(terms, 8), Perceptron(), n_samples=128))


def adam(rng):
    hamiltonian = qs.vmc.transverse_ising(6, rng.uniform(0.5, 2))
    return Setup.of(hamiltonian, qs.RBM(2, param_dtype=float), n_samples=256, optimizer=ADAM)


def circuit(rng):
    return Setup.of(qs.vmc.xxz(7, rng.uniform(-0.8, 2)), qs.RBM(2), qs.proposals.Trotter(), n_samples=64)


def single_precision(rng):
    return Setup.of(qs.vmc.xxz(6, rng.uniform(-0.9, 2)) + rng.uniform(-30, 30), qs.RBM(2), n_samples=256)


class Jastrow(nn.Module):
    @nn.compact
    def __call__(self, x):
        pairs = self.param("pairs", nn.initializers.normal(0.01), (x.shape[-1],) * 2, float)
        return jnp.sum(x * (x @ pairs), -1)


def jastrow(rng):
    """Like the next, a model that cannot hold the ground state."""
    grid = [
        (3 * i + j, 3 * ((i + a) % 3) + (j + b) % 3) for i in range(3) for j in range(3) for a, b in ((0, 1), (1, 0))
    ]
    terms = bonds(grid, "Z", rng.normal(-0.5, 0.8, 18)) + fields("X", [-rng.uniform(1, 3)] * 9)
    return untabulated(Setup.of(PauliSum.of(terms, 9), Jastrow(), n_samples=512))


def narrow_rbm(rng):
    return untabulated(Setup.of(qs.vmc.xxz(10, rng.uniform(0, 2)), qs.RBM(0.3), n_samples=256))


def methylene(rng):
    """A singlet below about 100°, and else a triplet of another symmetry. Its local energies are thinned."""
    y, z = 1.1 * np.sin(half := np.radians(rng.uniform(80, 140) / 2)), 1.1 * np.cos(half)
    integrals = qs.chemistry.molecule([("C", (0, 0, 0)), ("H", (0, y, z)), ("H", (0, -y, z))])
    return untabulated(Setup.of(integrals.hamiltonian(), BACKFLOW, n_samples=256))


def hydrogen_cluster(rng):
    """Five atoms with no symmetry, from bound to nearly apart."""
    places = rng.uniform(0.8, 2) * (np.array(list(np.ndindex(3, 2, 1)))[:5] + 0.12 * rng.normal(size=(5, 3)))
    return Setup.of(qs.chemistry.molecule([("H", place) for place in places]).hamiltonian(), BACKFLOW, n_samples=256)


def hubbard_ladder(rng):
    hamiltonian = qs.vmc.hubbard(qs.Lattice(3, 2, periodic=False), rng.uniform(1, 10), (3, 2))
    return Setup.of(hamiltonian, BACKFLOW, n_samples=256)


BACKFLOW = qs.models.Backflow(width=32)
ADAM = optax.adam(0.02)
FAMILIES = {
    family.__name__: family
    for family in (
        *(ising_ring, quantum_glass, classical_glass, ring_in_a_field, xxz_ring, frustrated_chain, twisted_odd_ring),
        *(hubbard, four_hydrogens, lithium_hydride, water, perceptron, adam, circuit, single_precision),
        *(jastrow, narrow_rbm, methylene, hydrogen_cluster, hubbard_ladder),
    )
}
