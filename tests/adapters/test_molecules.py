"""Slater-Condon elements, thinned local energies and density matrices, against PySCF and full summation."""

import functools

import h5py
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import openfermion
import pytest
from helpers import close, p_value
from pyscf import fci, gto, mcscf, scf

import qsurrogate as qs
from qsurrogate import chemistry, vmc
from qsurrogate.errors import InputError
from qsurrogate.models import Backflow
from qsurrogate.models.backflow import is_barred
from qsurrogate.vmc.measuring import thinning
from qsurrogate.vmc.measuring.distinct import Distinct
from qsurrogate.vmc.measuring.local import local_values
from qsurrogate.vmc.stepping import sectors

WATER = [("O", (0.1, 0, 0)), ("H", (0.2, 0.8, 0.6)), ("H", (0, -0.7, 0.65))]


def random_integrals(m, electrons, seed=0):
    """Unrestricted, and with the fourfold symmetry of complex orbitals."""
    rng = np.random.default_rng(seed)
    one, two = rng.normal(size=(2, m, m)), rng.normal(size=(3, m, m, m, m))
    return chemistry.Integrals(0.3, one + one.mT, two + two.transpose(0, 2, 1, 4, 3), electrons)


@pytest.mark.parametrize("electrons", [(2, 2), (3, 1), (4, 2), (1, 0), (4, 0)])
def test_the_slater_condon_rules_give_the_jordan_wigner_matrix(electrons):
    hamiltonian = random_integrals(4, electrons).hamiltonian()
    matrix = vmc.sparse_matrix(hamiltonian.paulis()).toarray()
    close(vmc.sparse_matrix(hamiltonian).toarray(), matrix, 1e-12)
    close(vmc.sparse_matrix(2 * hamiltonian - 1).toarray(), 2 * matrix - np.eye(len(matrix)), 1e-12)


def test_the_hubbard_model_is_openfermions():
    theirs = chemistry.operator(openfermion.fermi_hubbard(3, 2, 1.0, 3.0, periodic=False), electrons=(2, 3))
    ours = vmc.hubbard(qs.Lattice(2, 3, periodic=False), 3, (2, 3))
    close(vmc.sparse_matrix(ours).toarray(), vmc.sparse_matrix(theirs).toarray(), 1e-12)


def test_every_excitation_is_as_likely_a_move(key):
    hamiltonian = random_integrals(4, (2, 1)).hamiltonian()
    start = np.repeat(hamiltonian.sector.examples(1), 4000, 0)
    ends = jax.jit(lambda moves: hamiltonian.space.index(moves(key, start)[0]))(hamiltonian.moves())
    distances = (np.asarray(hamiltonian.space.states()) != start[0]).sum(1)
    assert p_value(ends, np.isin(distances, (2, 4))) > 1e-3


def test_the_start_is_hartree_fock_in_any_orbitals(key):
    canonical = chemistry.molecule(WATER, frozen=2)
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0]
    two = np.einsum("xpqrs,pi,qj,rk,sl->xijkl", canonical.two_body, *[turn] * 4, optimize=True)
    for integrals in (
        canonical,
        chemistry.Integrals(canonical.constant, turn.T @ canonical.one_body @ turn, two, (3, 3)),
    ):
        setup = vmc.Setup.of(integrals.hamiltonian(), Backflow(width=8))
        variables = jax.jit(type(setup).initial_variables)(setup, key)
        close(vmc.full_sum(setup, variables), canonical.hartree_fock, 0.02, 0)
        variables["params"]["layer_3"] *= 0
        close(vmc.full_sum(setup, variables), canonical.hartree_fock, 1e-6, 0)


@pytest.mark.parametrize(("shift", "parities"), [(0, 4), (2e-5, 4), (1e-2, 3)])
def test_rounded_coordinates_keep_a_symmetry_at_no_cost(shift, parities, key):
    atoms = [("O", (0, 0, 0)), ("H", (0, 0.757, 0.587 + shift)), ("H", (0, -0.757, 0.587))]
    setup = vmc.Setup.of(hamiltonian := chemistry.molecule(atoms, frozen=1).hamiltonian(), Backflow())
    inside = ~np.asarray(is_barred({"reference": setup.reference}, hamiltonian.space.states().T < 0))
    matrix = vmc.sparse_matrix(hamiltonian).toarray()
    assert len(setup.reference["parities"]) == parities
    close(np.linalg.eigvalsh(matrix[np.ix_(inside, inside)])[0], np.linalg.eigvalsh(matrix)[0], 1e-6, 0)


def test_every_symmetry_is_tried():
    """The ground state of B₂ has one that no low single excitation of its closed shell reaches."""
    hamiltonian = chemistry.molecule([("B", (0, 0, 0)), ("B", (0, 0, 1.45))], frozen=3, active=6).hamiltonian()
    pull = sectors.no_pull(hamiltonian, sectors.known_parities(hamiltonian))
    start, states = np.array([-1, -1, 1, 1, 1, 1] * 2, np.int8), np.asarray(hamiltonian.space.states())
    targets = sectors.determinants(hamiltonian, pull, start)
    assert sorted(map(pull.label, targets)) == sorted(set(map(pull.label, states)))
    assert pull.label(targets[0]) == pull.label(start) and targets[0][:6] != targets[0][6:]


@pytest.mark.lenient
def test_backflow_trains_in_netket():
    hilbert, fermion = nk.hilbert.SpinOrbitalFermions(4, s=0.5, n_fermions_per_spin=(1, 3)), nk.operator.fermion
    bonds = [(i, j) for i in range(4) for j in range(4) if abs(i - j) == 1]
    hops = sum(fermion.create(hilbert, i, s) @ fermion.destroy(hilbert, j, s) for i, j in bonds for s in (1, -1))
    pairs = sum(fermion.number(hilbert, i, 1) @ fermion.number(hilbert, i, -1) for i in range(4))
    hamiltonian, orbitals = 4 * pairs - hops, np.linalg.eigh(-np.eye(4, k=-1))[1]
    model, sampler = Backflow(hilbert.n_fermions_per_spin, orbitals, width=8, depth=1), nk.sampler.ExactSampler(hilbert)
    state = nk.vqs.MCState(sampler, model, n_samples=256, chunk_size=64, seed=0, sampler_seed=0)
    driver = nk.driver.VMC_SR(
        hamiltonian, nk.optimizer.Sgd(0.05), variational_state=state, diag_shift=1e-3, mode="real"
    )
    driver.run(100, show_progress=False)
    vector, matrix = np.asarray(state.to_array()), hamiltonian.to_dense()
    close(np.vdot(vector, matrix @ vector).real, np.linalg.eigvalsh(matrix)[0], 1e-3)


@pytest.mark.parametrize("memory", ["learnt", "misleading"])
def test_thinned_local_energies_have_the_right_mean_and_know_their_noise(memory, key, monkeypatch):
    """The state is spread over many sizes and has random signs. Rows come in several parts."""
    monkeypatch.setattr(thinning, "_SLOTS", 2**12)
    hamiltonian, rng = random_integrals(8, (3, 4)).hamiltonian(), np.random.default_rng(0)
    logs = jnp.asarray(rng.normal(size=hamiltonian.space.size) + 1j * rng.normal(size=hamiltonian.space.size))
    rows, weights = Distinct.all(jnp.asarray(hamiltonian.sector.examples(23))), jnp.asarray(rng.dirichlet(np.ones(23)))
    psi = jax.tree_util.Partial(lambda spins: logs[hamiltonian.space.index(spins)])
    own, exact = jax.jit(local_values)(hamiltonian, psi, rows)
    start = thinning.blank_memory(hamiltonian)
    if memory == "misleading":
        start = thinning.Memory(jnp.float32(rng.uniform(size=start.amplitudes.shape) ** 4), jnp.float32(1e20))

    def once(table, key):
        found, table = thinning.thinned(key, hamiltonian, psi, rows, own, weights, table)
        return table if memory == "learnt" else start, found

    found = jax.device_get(jax.lax.scan(once, start, jax.random.split(key, 400))[1])
    deviations = found.values - np.asarray(exact)
    scores = abs(deviations.mean(0)) ** 2 / found.noise.mean(0) * len(deviations)
    assert 0.4 < scores.mean() < 2
    assert np.mean(abs(deviations) ** 2 / found.noise.mean(0)) == pytest.approx(1, abs=0.2)


def looked_up(sector):
    return lambda logs, spins: logs[sector.index(spins)]


@pytest.mark.parametrize(("charge", "spin"), [(0, 0), (1, 1), (0, 2)])
def test_the_properties_of_an_exact_state_are_pyscfs(charge, spin, key):
    integrals = chemistry.molecule(WATER, charge=charge, spin=spin, frozen=2)
    field = scf.RHF(gto.M(atom=WATER, charge=charge, spin=spin, verbose=0)).run(conv_tol=1e-12)
    hamiltonian, electrons = integrals.hamiltonian(), integrals.electrons
    levels, vectors = np.linalg.eigh(vmc.sparse_matrix(hamiltonian).toarray())
    setup = vmc.Setup.of(hamiltonian, looked_up(hamiltonian.sector))
    state = vmc.State(jnp.log(vectors[:, 0] + 0j), *[None] * 8)
    found = chemistry.properties(key, setup, state, integrals)

    vector = fci.direct_spin1.kernel(integrals.one_body[0], integrals.two_body[0], 5, electrons, tol=1e-14)[1]
    for ours, theirs in zip(
        (*found[:2], *found.spin_summed()),
        (*fci.direct_spin1.make_rdm12s(vector, 5, electrons), *fci.direct_spin1.make_rdm12(vector, 5, electrons)),
        strict=True,
    ):
        close(ours, np.array(theirs), 1e-6)
    whole = mcscf.CASCI(field, 5, electrons).run()
    close(levels[0], whole.e_tot, 1e-6, 0)
    close(found.spin_squared, fci.spin_square(vector, 5, electrons)[0], 1e-6)
    close(found.occupations, np.linalg.eigvalsh(whole.fcisolver.make_rdm1(whole.ci, 5, electrons))[::-1], 1e-5)
    close(found.dipole, scf.hf.dip_moment(field.mol, whole.make_rdm1(), verbose=0), 1e-4)
    assert not found.errors.two_body.any()


def test_unrestricted_orbitals_have_density_matrices_but_no_total_spin(key):
    integrals = random_integrals(4, (3, 1))
    levels, vectors = np.linalg.eigh(vmc.sparse_matrix(hamiltonian := integrals.hamiltonian()).toarray())
    setup = vmc.Setup.of(hamiltonian.paulis(), looked_up(hamiltonian.sector))
    found = chemistry.properties(key, setup, vmc.State(jnp.log(vectors[:, 0] + 0j), *[None] * 8), integrals)
    pairs = np.einsum("xpqrs,xpqrs,x", found.two_body, integrals.two_body, [0.5, 1, 0.5])
    close(0.3 + np.sum(found.one_body * integrals.one_body) + pairs, levels[0])
    assert found.spin_squared is found.occupations is None


def test_a_radical_on_the_path_of_a_large_molecule(key, tmp_path):
    """NH₂ in 16 qubits, with thinned local energies and a circuit on blocks of orbitals. The run is resumed."""
    integrals = chemistry.molecule(
        [("N", (0, 0, 0)), ("H", (0, 0.8, 0.64)), ("H", (0, -0.8, 0.64))], basis="6-31g", frozen=1, active=8
    )
    hamiltonian = integrals.hamiltonian()
    setup = vmc.Setup.of(hamiltonian, Backflow(width=24, depth=2), qs.proposals.Trotter(), n_samples=64)
    assert setup.thins and isinstance(setup.sampler.surveyor.moves.proposal, qs.proposals.Block)
    train = functools.partial(vmc.train, key, setup, restarts=0, accuracy=1e-3)
    result = train()
    train(max_steps=3, checkpoint=tmp_path)
    assert train(max_steps=6, checkpoint=tmp_path).history["energy"].tolist() == result.history["energy"][:6].tolist()

    exact, vector = fci.direct_spin1.kernel(integrals.one_body[0], integrals.two_body[0], 8, (4, 3))
    summed = vmc.full_sum(setup, result.variables)
    assert result.converged and 0 < summed - exact - integrals.constant < 1.6e-3
    assert abs(result.energy.mean - summed) < 4 * result.energy.error < 2e-3
    whole, sampled = (chemistry.properties(key, setup, result.state, integrals, batches=n) for n in (None, 16))
    close(whole.one_body, fci.direct_spin1.make_rdm1s(vector, 8, (4, 3)), 0.01)
    close(whole.spin_squared, 0.75, 0.005)
    for found, summed, errors in zip(sampled[:2], whole[:2], sampled.errors[:2], strict=True):
        assert 0.3 < np.linalg.norm(found - summed) / np.linalg.norm(errors) < 2.5


SAVED = f"{openfermion.config.DATA_DIRECTORY}/H1-Li1_sto-3g_singlet_1.45.hdf5"


def test_openfermions_own_file_gives_its_fci_energy():
    close(
        vmc.exact_energy(chemistry.read_hdf5(SAVED).hamiltonian()), openfermion.MolecularData(filename=SAVED).fci_energy
    )
    assert chemistry.read_hdf5(SAVED, spin=2).electrons == (3, 1)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"one_body_integrals": False}, "mean-field"),
        ({"nuclear_repulsion": None}, "did not save"),
        ({"n_electrons": 0}, "string"),
        ({"multiplicity": 2}, "cannot have spin 1"),
        ({"two_body_integrals": np.zeros((6, 6))}, "shape"),
        ({"nuclear_repulsion": np.nan}, "not finite"),
        ({"one_body_integrals": np.tri(6)}, "Hermitian"),
        ({"one_body_integrals": np.eye(40)}, "limit of 32"),
    ],
)
def test_a_bad_hdf5_file_names_its_cause(changes, words, tmp_path):
    with h5py.File(SAVED) as source, h5py.File(tmp_path / "changed", "w") as file:
        for name, value in ({name: x[()] for name, x in source.items() if name != "geometry"} | changes).items():
            if value is not None:
                file[name] = value
    with pytest.raises(InputError, match=words):
        chemistry.read_hdf5(tmp_path / "changed").hamiltonian()
