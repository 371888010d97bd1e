"""Lattices, their symmetries and their Hamiltonians."""

import numpy as np
import pytest
from helpers import close, pauli

import qsurrogate as qs
from qsurrogate import vmc
from qsurrogate.errors import InputError, TooLargeError
from qsurrogate.symmetries import Group
from qsurrogate.vmc.operators.presets import has_sign_rule


@pytest.mark.parametrize(
    ("name", "bonds", "next_bonds", "symmetries"),
    [
        ("7", 7, 7, 14),
        ("7,open", 6, 5, 2),
        ("6x6", 72, 72, 288),
        ("4x6", 48, 48, 96),
        ("3x3,open", 12, 8, 8),
        ("6x6,triangular", 108, 108, 432),
        ("3x3,triangular,open", 16, 8, 4),
    ],
)
def test_bonds_and_symmetries(name, bonds, next_bonds, symmetries):
    lattice = qs.Lattice.named(name.upper().replace(",", ", "))
    assert (str(lattice), len(lattice.bonds()), len(lattice.bonds(2))) == (name, bonds, next_bonds)
    assert len(lattice.symmetries()) == len(Group.of(lattice.symmetries())) == symmetries
    for order in (1, 2):
        joined = np.zeros((lattice.n, lattice.n))
        np.add.at(joined, tuple(lattice.bonds(order).T), 1)
        joined += joined.T
        assert all((joined[np.ix_(row, row)] == joined).all() for row in lattice.symmetries())


def test_generators_give_the_whole_group():
    rng = np.random.default_rng(0)
    for _ in range(10):
        rows = np.asarray(group := Group.of([rng.permutation(5), rng.permutation(5)]))
        assert set(map(tuple, rows[:, rows].reshape(-1, 5))) == set(map(tuple, rows))
        assert len(set(map(tuple, rows))) == len(group)
        assert Group.of(rng.permutation(rows)) == group


def test_hamiltonians_are_their_matrices():
    ladder, rungs = qs.Lattice(2, 3, periodic=False), [(0, 1), (1, 2), (3, 4), (4, 5), (0, 3), (1, 4), (2, 5)]

    def total(bonds, letters):
        return sum(pauli(6, dict.fromkeys(bond, letter)) for bond in bonds for letter in letters)

    frustrated = total(rungs, "XYZ") + 0.7 * total([(0, 4), (1, 3), (1, 5), (2, 4)], "XYZ")
    close(vmc.exact_energy(vmc.heisenberg(ladder, 0.7)), np.linalg.eigvalsh(frustrated)[0])
    ising = -total(rungs, "Z") - 2 * total(zip(range(6)), "X")
    close(vmc.sparse_matrix(vmc.transverse_ising(ladder, 2)).toarray(), ising)
    triangles = qs.Lattice(2, 3, triangular=True, periodic=False)
    for lattice, bonds in [(ladder, rungs), (triangles, [*rungs, (0, 4), (1, 5)])]:
        for delta in (-1.1, -0.9, 0.5):
            dense = total(bonds, "XY") + delta * total(bonds, "Z")
            close(vmc.exact_energy(vmc.xxz(lattice, delta)), np.linalg.eigvalsh(dense)[0])


def test_published_energies():
    """Per site and for spins of 1/2: Schulz, Ziman and Poilblanc (1996)."""
    close(vmc.exact_energy(vmc.heisenberg(qs.Lattice(4, 4), 0.5)) / 64, -0.528620, atol=1e-6)


@pytest.mark.parametrize("name", ["10", "9,open", "3x3,open", "2x4"])
def test_the_sign_rule_is_the_ground_state_s(name):
    hamiltonian = vmc.heisenberg(lattice := qs.Lattice.named(name))
    ground = np.linalg.eigh(vmc.sparse_matrix(hamiltonian).toarray())[1][:, 0]
    rotated = ground * np.exp(-np.asarray(hamiltonian.space.states()) @ np.asarray(hamiltonian.guess))
    assert has_sign_rule(lattice, 0)
    close(rotated / rotated[0], abs(rotated / rotated[0]), atol=1e-6)


def test_frustrated_lattices_have_a_helix_and_no_sign_rule():
    for name, j2, cosines in [("3x3,triangular", 0, {-0.5}), ("4x4", 1, {-1, 1}), ("5", 0, {-0.809})]:
        lattice = qs.Lattice.named(name)
        angles = 2 * np.asarray(vmc.heisenberg(lattice, j2).guess).imag
        assert set(np.cos(np.diff(angles[lattice.bonds()]).astype(float)).round(3).flat) == cosines
        assert not has_sign_rule(lattice, j2)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: qs.Lattice.named("6by6"), InputError, "6x6"),
        (lambda: qs.Lattice.named("6,triangular"), InputError, "two"),
        (lambda: qs.Lattice(1, 6), InputError, "at least 2"),
        (lambda: qs.Lattice(10**5, 10**5), TooLargeError, "1024"),
        (lambda: qs.RBM(symmetries=[[0, 0, 1]]), InputError, "permutation"),
        (lambda: qs.RBM(symmetries=[1, 0]), InputError, "one to a row"),
        (lambda: vmc.Setup.of(vmc.xxz(4, 1), qs.RBM(symmetries=[[1, 0]])), InputError, "2 sites, but there are 4"),
        (lambda: qs.Lattice(4, 4, periodic=(True, False)), InputError, "whole lattice"),
        (lambda: vmc.heisenberg(4, None), InputError, "one real number"),
        (lambda: vmc.Setup.of(vmc.xxz(4, 1), qs.RBM(), n_samples=64, max_samples=32), InputError, "max_samples"),
    ],
)
def test_bad_input_names_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()
