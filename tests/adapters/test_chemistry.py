"""Hamiltonians from molecules and from other libraries."""

import subprocess
import sys

import jax
import netket as nk
import numpy as np
import openfermion
import pytest
from helpers import REFERENCE, close, pauli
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
        (lambda: chemistry.operator(openfermion.FermionOperator("0^ 1")), "Hermitian"),
        (lambda: qs.netket.operator(nk.operator.spin.sigmap(nk.hilbert.Spin(0.5, 2), 0)), "Hermitian"),
    ],
)
def test_bad_input_names_its_cause(call, words):
    with pytest.raises(InputError, match=words):
        call()
