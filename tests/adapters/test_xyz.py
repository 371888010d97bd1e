"""XYZ files, in the forms that programs and people write."""

import numpy as np
import pytest
from helpers import as_saved, close, read
from pyscf import gto, scf

from qsurrogate.chemistry import molecule, read_xyz
from qsurrogate.errors import InputError


def test_a_geometry_reads_the_same_however_it_is_saved(tmp_path):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        atoms = [
            (str(rng.choice(["H", "Li", "O", "Cl"])), tuple(rng.normal(size=3).round(6))) for _ in range(1 + seed % 4)
        ]
        head = [[], [str(len(atoms))], [str(len(atoms)), "a title, with 3 numbers"], [str(len(atoms)), ""]][
            rng.integers(4)
        ]
        body = [" ".join([symbol, *map(str, position)]) for symbol, position in atoms]
        assert read(read_xyz, tmp_path, as_saved(rng, head + body, "#")) == atoms


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("3\n\nH 0 0 0\nH 0 0 1\n", "after 2 of 3"),
        ("1\n\nH 0 0 0\nH 0 0 1\n", "line 4"),
        ("1\nin bohr\nH 0 0 0\n", "bohr"),
        ("1\n\nH 0 0\n", "three coordinates"),
        ("1\n\nH 0,5 0,0 1,0\n", "line 3"),
        ("1\n\nQ 0 0 0\n", "not an element"),
        (" \n", "empty"),
        ("O 8.0 0 0 0.1\nH 1.0 0 1 0\n", "line 1: there is an extra column"),
        ("1\nwater\nO -0.8 0.1 0.2 0.3\n", "extra column"),
        ("1\n# units: bohr\nH 0 0 0\n", "line 2: .*bohr"),
        ("1\ngeom_in_bohr\nH 0 0 0\n", "bohr"),
        ("1 au\n\nH 0 0 0\n", "unit"),
        ("H 0 0 0\n# all in nm\n", "nm"),
        ("1\nR = 1.4 a.u.\nH 0 0 0\n", "a.u."),
        ("2\n\nO 0 0 0\nHO 0 0 1\n", "line 4: .*Write H or Ho"),
        ("ca1 0 0 0\n", "Write C or Ca"),
        ('1\nLattice="2 0 0 0 2 0 0 0 2"\nH 0 0 0\n', "periodic"),
        ('1\npbc="F F T"\nH 0 0 0\n', "periodic"),
        ("H 0 0 0\nTv 2 0 0\n", "periodic"),
    ],
)
def test_a_bad_geometry_names_its_line(text, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read(read_xyz, tmp_path, text)


def layouts(symbols, positions):
    def rows(form, scale=1):
        return [
            form.format(symbol, " ".join(map(str, at / scale))) for symbol, at in zip(symbols, positions, strict=True)
        ]

    yield ["E = -75.1 a.u., Au free", *rows("{} {} fixed")], {}
    yield ["in bohr", *rows("{} {}", 0.529177210544)], {"units": "bohr"}
    yield ["converted from bohr", *rows("{} {}")], {"units": "angstrom"}
    yield ['Lattice="9 0 0 0 9 0 0 0 9" pbc="F F F"', *rows("{} {}")], {}
    yield ["Properties=id:I:1:species:S:1:charge:R:1:pos:R:3:forces:R:3", *rows("7 {} 0.3 {} 1 2 3")], {}
    tenths = [
        row.replace("e", "*^")
        for row in (f"{s} {x:.15e} {y} {z} -0.2" for s, (x, y, z) in zip(symbols, positions, strict=True))
    ]
    yield ["gdb 7 1.0 2.0 3.0", *tenths, "1341.3 3203.0", "O O", "InChI=1S/H2O/h1H2"], {}


@pytest.mark.parametrize("seed", range(3))
def test_every_layout_gives_the_energy_of_pyscf(seed, tmp_path):
    rng = np.random.default_rng(seed)
    symbols, positions = [str(rng.choice(["O", "Li", "F"])), "H", "H"], np.eye(3) + 0.1 * rng.normal(size=(3, 3))
    mol = gto.M(atom=list(zip(symbols, positions, strict=True)), charge=int(symbols[0] != "O"), verbose=0)
    for lines, options in layouts(symbols, positions):
        atoms = read(read_xyz, tmp_path, as_saved(rng, ["3", *lines], "#"), **options)
        close(molecule(atoms, charge=mol.charge).hartree_fock, scf.RHF(mol).run().e_tot, 1e-7, 0)


@pytest.mark.parametrize(
    ("title", "electrons"),
    [
        ("charge=1 multiplicity=1", (1, 1)),
        ("# Charge: +1, triplet", (2, 0)),
        ("-1 3", (3, 1)),
        ("charge 1- mult 1", (2, 2)),
        ("B3LYP/6-31+G* optimization, Mulliken charges, spin-orbit off", (2, 1)),
        ("HeH+", "charge"),
        ("TotalCharge=-1 SpinMultiplicity=3", (3, 1)),
        ("job /runs/singlet_fission/opt", (2, 1)),
        ("the cation", "charge"),
        ("HeH⁺", "charge"),
        ("1 1 hydride", "charge"),
        ("hydride 2+", "charge"),
        ("0 4 hydride", "spin"),
        ("total_spin=2", "spin"),
        ("charge=0.5", "charge"),
        ("charge=1 spin=2", "spin"),
        ("charge=1 singlet-triplet gap", "spin"),
    ],
)
def test_a_charge_or_a_spin_in_the_title_is_used_or_named(title, electrons, tmp_path):
    atoms = read(read_xyz, tmp_path, f"2\n{title}\nHe 0 0 0\nH 0 0 0.8\n")
    if isinstance(electrons, str):
        with pytest.raises(InputError, match=f"line 2: .* leaves the {electrons} unclear"):
            molecule(atoms, basis="6-31g")
    else:
        assert molecule(atoms, basis="6-31g").electrons == electrons
    assert molecule(atoms, charge=1, spin=0).electrons == (1, 1)


def test_charges_in_a_column_are_named(tmp_path):
    atoms = read(read_xyz, tmp_path, "1\nProperties=species:S:1:pos:R:3:initial_charges:R:1\nD 0 0 0 -1.0\n")
    with pytest.raises(InputError, match="initial_charges add up to -1"):
        molecule(atoms)
