"""Hamiltonians from molecules and from other libraries."""

import functools
import subprocess
import sys

import jax
import netket as nk
import numpy as np
import openfermion
import pytest
from helpers import REFERENCE, as_saved, close, pauli, read
from pyscf import fci, gto, scf
from qiskit.quantum_info import SparsePauliOp

import qsurrogate as qs
from qsurrogate import chemistry, vmc
from qsurrogate.errors import InputError

H3 = [("H", (0, 0, 0)), ("H", (0, 0, 0.9)), ("H", (0, 0.7, 1.7))]


@pytest.mark.parametrize("case", REFERENCE["molecules_sto3g_hartree"], ids=lambda case: case["name"])
def test_presets_match_the_reference(case):
    integrals = chemistry.lih(case["bond"]) if case["name"] == "lih" else chemistry.h2o(case["angle"])
    hamiltonian = integrals.hamiltonian()
    assert hamiltonian.n == case["qubits"]
    close([integrals.hartree_fock, vmc.exact_energy(hamiltonian)], [case["hartree_fock"], case["exact"]], 1e-7, 0)


def test_an_open_shell_matches_pyscf():
    field = scf.RHF(gto.M(atom=H3, spin=1, verbose=0)).run()
    hamiltonian = chemistry.molecule(H3).hamiltonian()
    assert hamiltonian.sector == qs.Sector((3, 3), (2, 1))
    close(vmc.exact_energy(hamiltonian), fci.FCI(field).kernel()[0], atol=1e-9)


def test_orbitals_are_the_same_in_another_process():
    """N₂ has degenerate orbitals, which an eigensolver may rotate at will."""
    code = "qs.chemistry.molecule([('N', (0, 0, 0)), ('N', (0.3, 0.5, 0.9))], frozen=2).two_body.ravel()[::7].tolist()"
    other = subprocess.check_output([sys.executable, "-c", f"import qsurrogate as qs; print(*{code})"], text=True)
    close(np.array(other.split(), float), eval(code), atol=1e-9)


def test_openfermion_operators():
    hubbard = openfermion.fermi_hubbard(1, 3, 1.0, 4.0, periodic=False)
    matrix = openfermion.get_sparse_operator(hubbard)
    close(vmc.sparse_matrix(chemistry.operator(openfermion.jordan_wigner(hubbard))).toarray(), matrix.toarray())
    expected = openfermion.jw_get_ground_state_at_particle_number(matrix, 3)[0]
    for source, electrons in [(hubbard, 3), (hubbard, (2, 1)), (openfermion.get_interaction_operator(hubbard), (1, 2))]:
        close(vmc.exact_energy(chemistry.operator(source, electrons=electrons)), expected)


def test_molecular_data(tmp_path):
    integrals = chemistry.molecule(H3)
    data = openfermion.MolecularData(H3, "sto-3g", 2, filename=str(tmp_path / "h3"))
    data.nuclear_repulsion, data.one_body_integrals = integrals.constant, integrals.one_body[0]
    data.two_body_integrals = integrals.two_body[0].transpose(0, 2, 3, 1)
    close(vmc.exact_energy(chemistry.operator(data)), vmc.exact_energy(integrals.hamiltonian()))


@pytest.mark.parametrize(
    ("symbol", "basis", "ecp", "frozen"),
    [("I", "def2-svp", "def2-svp", 25), ("Cl", "lanl2dz", "lanl2dz", 0), ("F", "ccECP-cc-pVDZ", "ccecp", 0)],
)
def test_a_basis_gets_the_core_potential_that_it_assumes(symbol, basis, ecp, frozen):
    atoms = [(symbol, (0, 0, 0)), ("H", (0, 0, 1.4))]
    integrals = chemistry.molecule(atoms, basis=basis, frozen=frozen, active=5)
    close(integrals.hartree_fock, scf.RHF(gto.M(atom=atoms, basis=basis, ecp=ecp, verbose=0)).run().e_tot, 1e-7, 0)
    assert -0.1 < vmc.exact_energy(integrals.hamiltonian()) - integrals.hartree_fock < 0


def test_an_open_shell_is_active_though_empty_orbitals_lie_below_it():
    integrals = chemistry.molecule([("Cr", (0, 0, 0))], basis="6-31g", spin=6, frozen=9, active=6)
    close(vmc.exact_energy(integrals.hamiltonian()), integrals.hartree_fock, 1e-7, 0)


def test_an_unstable_mean_field_is_followed_down():
    atoms = [("N", (0, 0, 0)), ("N", (0, 0, 2))]
    assert chemistry.molecule(atoms, frozen=4).hartree_fock < scf.RHF(gto.M(atom=atoms, verbose=0)).run().e_tot - 0.1


@pytest.mark.parametrize(("symbol", "spin"), [("Be", 0), ("O", 2), ("N", 1), ("He", 0), ("H", 1)])
def test_lone_atoms_match_pyscf(symbol, spin):
    field = scf.RHF(gto.M(atom=symbol, spin=spin, verbose=0)).run()
    close(chemistry.molecule([(symbol, (0, 0, 0))], spin=spin).hartree_fock, field.e_tot)


def test_a_linearly_dependent_basis_gives_the_energy_of_its_span():
    atoms, shells = [("H", (0, 0, 0)), ("H", (0, 0, 0.74))], gto.basis.load("6-31g", "H")
    plain, doubled = (chemistry.molecule(atoms, basis={"H": shells * times}) for times in (1, 2))
    close(vmc.exact_energy(doubled.hamiltonian()), vmc.exact_energy(plain.hamiltonian()), 1e-7, 0)


@pytest.mark.parametrize("unit", [1, 1e-21])
def test_fermion_operators_keep_small_terms_spare_modes_and_their_non_hermitian_part(unit):
    rng = np.random.default_rng(0)
    one, two = (rng.normal(size=(4,) * rank) + 1j * rng.normal(size=(4,) * rank) for rank in (2, 4))
    tensors = openfermion.InteractionOperator(0.5, one, 1e-9 * two)
    terms = openfermion.FermionOperator()
    terms.terms = {term: unit * tensors[term] for term in tensors}
    ladders = [[openfermion.jordan_wigner_ladder_sparse(5, mode, up).toarray() for up in (0, 1)] for mode in range(4)]
    expected = sum(
        tensors[term] * functools.reduce(np.matmul, [ladders[mode][up] for mode, up in term], np.eye(32))
        for term in tensors
    )
    for source in (terms, unit * tensors):
        operator = chemistry.operator(source, n=5, electrons=2)
        inside = np.asarray(qs.spins.FullSpace(5).index(operator.space.states()))
        close(vmc.sparse_matrix(operator).toarray() / unit, expected[np.ix_(inside, inside)], 1e-12, 0)


@pytest.mark.lenient
def test_only_a_hamiltonian_must_be_hermitian():
    hilbert, fermion = nk.hilbert.SpinOrbitalFermions(12, n_fermions=6), nk.operator.fermion
    hops = sum(fermion.create(hilbert, i) @ fermion.destroy(hilbert, j) for i in range(12) for j in range(12))
    vmc.Setup.of(qs.netket.operator(hops), qs.RBM())
    for operator in [
        qs.netket.operator(hops + 0.01 * fermion.create(hilbert, 3) @ fermion.destroy(hilbert, 7)),
        qs.netket.operator(nk.operator.spin.sigmap(nk.hilbert.Spin(0.5, 2), 0)),
        chemistry.operator(openfermion.FermionOperator("0^ 1", 1e-12)),
        vmc.PauliSum.of({"": 1e12, "X0": 1j}, 2),
    ]:
        for use in (vmc.exact_energy, lambda operator: vmc.Setup.of(operator, qs.RBM())):
            with pytest.raises(InputError, match="not Hermitian"):
                use(operator)


def test_pauli_terms_read_back_as_openfermion_prints_them(tmp_path):
    for seed in range(6):
        rng, source = np.random.default_rng(seed), openfermion.QubitOperator((), -1.5)
        for letters in rng.choice(list("IXYZ"), (6, 4)):
            word = [(site, str(letter)) for site, letter in enumerate(letters) if letter != "I"]
            source += openfermion.QubitOperator(word, 1e-6 ** (seed % 2) * rng.normal() * [1, 1j, 1 - 1j][seed % 3])
        text = as_saved(rng, ["QubitOperator:"] * (seed % 2) + str(source).split("\n"), "#")
        operator = read(chemistry.read_paulis, tmp_path, text, n=5)
        close(vmc.sparse_matrix(operator).toarray(), openfermion.get_sparse_operator(source, 5).toarray(), 1e-14, 0)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 [X0] +\n", "cut off"),
        ("1 [X0] +\n2 [Z", "line 2"),
        ("1 [0^ 1]", "Pauli"),
        ("0,5 [X0]", "number"),
        ("1 2 [X0]", "number"),
        ("1 [X9999]", "1024"),
    ],
)
def test_bad_pauli_terms_name_their_line(text, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read(chemistry.read_paulis, tmp_path, text)


def test_qiskit_labels_are_read_from_the_right():
    operator = qs.qiskit.operator(SparsePauliOp(["IYX", "ZII"], [0.5, 2]))
    close(vmc.sparse_matrix(operator).toarray(), 0.5 * pauli(3, {0: "X", 1: "Y"}) + 2 * pauli(3, {2: "Z"}))


def hopping():
    hilbert, fermion = nk.hilbert.SpinOrbitalFermions(3, s=0.5, n_fermions_per_spin=(1, 2)), nk.operator.fermion
    hops = sum(
        0.6j * fermion.create(hilbert, i, s) @ fermion.destroy(hilbert, (i + 1) % 3, s)
        for i in range(3)
        for s in (1, -1)
    )
    return hops + hops.conjugate() + 2 * fermion.number(hilbert, 0, 1) @ fermion.number(hilbert, 0, -1)


def twisted():
    hilbert, spin = nk.hilbert.Spin(0.5, 3, inverted_ordering=True), nk.operator.spin
    return spin.sigmay(hilbert, 0) @ spin.sigmaz(hilbert, 2) + 0.4 * spin.sigmaz(hilbert, 1) + spin.sigmax(hilbert, 2)


@pytest.mark.parametrize("build", [hopping, twisted])
@pytest.mark.lenient
def test_netket_operators_give_netkets_energy(build):
    source, model = build(), nk.models.RBM(param_dtype=complex)
    state = nk.vqs.FullSumState(source.hilbert, model, seed=0)
    variables = jax.tree.map(lambda leaf: 40 * leaf, state.variables)
    state.variables = variables
    setup = vmc.Setup.of(qs.netket.operator(source), model)
    close(vmc.full_sum(setup, variables), state.expect(source).mean.real)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: chemistry.molecule([("Xx", (0, 0, 0))]), "not an element"),
        (lambda: chemistry.molecule(H3, spin=0), "3 electrons"),
        (lambda: chemistry.molecule(H3, basis="none"), "no basis"),
        (lambda: chemistry.molecule(H3, frozen=2), "frozen"),
        (lambda: chemistry.molecule(H3, basis="cc-pvtz"), "active space"),
        (lambda: chemistry.h2o(0.01), "apart"),
        (lambda: chemistry.molecule("H 0 0 0; H 0 0 1"), "string"),
        (lambda: chemistry.molecule([("O", (0, 0, 0))], basis="gth-dzvp"), "assumes a core potential"),
        (lambda: chemistry.molecule([("I", (0, 0, 0))], basis="minao"), "no core functions for I"),
        (lambda: chemistry.molecule([("I", (0, 0, 0))], basis="def2-svp", frozen=4), "pass 18"),
        (lambda: chemistry.operator(openfermion.MolecularData("H 0 0 0", "sto-3g", 2, filename="x")), "string"),
        (lambda: chemistry.operator(openfermion.FermionOperator("3^ 3"), n=2), "at least 4"),
    ],
)
def test_bad_input_names_its_cause(call, words):
    with pytest.raises(InputError, match=words):
        call()
