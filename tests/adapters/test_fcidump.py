"""FCIDUMP files, in the forms that programs and people write."""

import itertools

import numpy as np
import pytest
from helpers import as_saved, close, read
from pyscf import fci
from pyscf.tools import fcidump

import qsurrogate as qs
from qsurrogate.chemistry import Integrals, read_fcidump
from qsurrogate.errors import InputError


def random_integrals(seed, restricted):
    rng = np.random.default_rng(seed)
    one, factors = rng.normal(size=(2, 3, 3)), rng.normal(size=(2, 3, 3, 4)) / 4
    one, factors = one + one.swapaxes(1, 2), factors + factors.swapaxes(1, 2)
    spins = [0, 0] if restricted else [0, 1]
    two = [np.einsum("pqk,rsk->pqrs", factors[spins[s]], factors[spins[t]]) for s, t in [(0, 0), (0, 1), (1, 1)]]
    return Integrals(0.75, one[spins], np.array(two), (2, 1))


def rows(array, *numberings):
    """Every equivalent integral is repeated, as some programs do."""
    return [
        " ".join(
            [f"{value:.16E}", *(str(numberings[at // 2](index)) for at, index in enumerate(place))]
            + ["0"] * (4 - array.ndim)
        )
        for place, value in np.ndenumerate(array)
    ]


def lines(integrals, layout):
    one, two, end = integrals.one_body, integrals.two_body, [f"{integrals.constant} 0 0 0 0"]
    up, down = {
        "alternating": (lambda p: 2 * p + 1, lambda p: 2 * p + 2),
        "halves": (lambda p: p + 1, lambda p: p + 4),
    }.get(layout, [lambda p: p + 1] * 2)
    blocks = [
        rows(two[0], up, up),
        rows(two[2], down, down),
        rows(two[1], up, down),
        rows(one[0], up),
        rows(one[1], down),
    ]
    if layout == "restricted":
        return ["&FCI NORB=3,NELEC=3,MS2=1,", "ORBSYM=1,1,1,", "ISYM=1,", "&END", *blocks[0], *blocks[3], *end]
    if layout == "blocks":
        return [
            "&FCI NORB=3,NELEC=3,MS2=1,IUHF=1",
            "/",
            *itertools.chain(*([*block, "0.0 0 0 0 0"] for block in blocks)),
            *end,
        ]
    header = "&FCI NORB=6,NELEC=3,MS2=1,UHF=.TRUE." if layout == "alternating" else "&FCI NORB=3,NELEC=3,MS2=1"
    return [header, "&END", *itertools.chain(*blocks), *end]


def assert_same(got, want):
    close(got.one_body, want.one_body, atol=1e-13)
    close(got.two_body, want.two_body, atol=1e-13)
    assert (got.constant, got.electrons) == (want.constant, want.electrons)


@pytest.mark.parametrize("layout", ["restricted", "blocks", "alternating", "halves"])
def test_every_layout_reads_the_same_however_it_is_saved(layout, tmp_path):
    for seed in range(15):
        integrals, rng = random_integrals(seed, layout == "restricted"), np.random.default_rng(seed)
        assert_same(read(read_fcidump, tmp_path, as_saved(rng, lines(integrals, layout), "!")), integrals)


def test_unrestricted_integrals_give_the_energy_of_pyscf():
    integrals = random_integrals(0, restricted=False)
    expected = fci.direct_uhf.kernel(integrals.one_body, integrals.two_body, 3, (2, 1), ecore=0.75)[0]
    close(qs.vmc.exact_energy(integrals.hamiltonian()), expected)


def test_a_file_from_pyscf(tmp_path):
    integrals = random_integrals(0, restricted=True)
    fcidump.from_integrals(str(tmp_path / "dump"), integrals.one_body[0], integrals.two_body[0], 3, 3, 0.75, ms=1)
    assert_same(read_fcidump(tmp_path / "dump"), integrals)


CLEAN = "\n".join(lines(random_integrals(0, True), "restricted")) + "\n"


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("E-", "D-").replace("E+", "d+"),
        lambda text: text.replace("ORBSYM=1,1,1", "ORBSYM=2*1,1"),
        lambda text: text.replace("&", "$"),
        lambda text: text.replace("NORB=3,NELEC=3,MS2=1,", "NORB = 3 NELEC = 3 MS2 = 1"),
        lambda text: text.replace(",", ",\n").replace("ISYM", "UHF=.FALSE.,\n" * 20 + "ISYM"),
        lambda text: text + "-0.5 1 0 0 0\n0.3 2 0 0 0\n",
    ],
    ids=["D exponents", "repeats", "dollars", "spaces", "a long header", "orbital energies"],
)
def test_other_programs_dialects(change, tmp_path):
    assert_same(read(read_fcidump, tmp_path, change(CLEAN)), random_integrals(0, True))


def test_a_file_cut_anywhere_is_refused(tmp_path):
    for layout in ("restricted", "blocks", "halves"):
        text = "\n".join(lines(random_integrals(0, layout == "restricted"), layout))
        ends = [at + 1 for at in range(len(text)) if text.endswith("\n0.0 0 0 0 0", 0, at)]
        for end in [*np.random.default_rng(0).integers(len(text), size=30), len(text) - 1, *ends]:
            with pytest.raises(InputError, match=r"line \d+|empty"):
                read(read_fcidump, tmp_path, text[:end])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("MS2=1", "MS2=0"), "line 1: MS2=0 contradicts NELEC=3"),
        (CLEAN + "9.0 1 1 1 1\n", "line 96: 9.0 contradicts .* line 5"),
        (CLEAN + "9.0 4 1 1 1\n", "line 96: an index is above NORB=3"),
        (CLEAN + "NaN 1 1 0 0\n", "line 96: 'NaN' is not a finite"),
        (CLEAN.replace("NORB=3", "NORB=300"), "limit of 32"),
        (CLEAN.replace("NELEC=3", "NELEC=9"), "cannot hold"),
        ("3\nwater\n", "starts with &FCI"),
        (CLEAN.replace("ISYM=1", "ISYM=3"), "line 3: ISYM=3"),
    ],
    ids=range(8),
)
def test_a_contradiction_names_its_line(text, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read(read_fcidump, tmp_path, text)


def test_an_option_gives_a_missing_constant_but_contradicts_none(tmp_path):
    for layout in ("restricted", "blocks"):
        integrals = random_integrals(0, layout == "restricted")
        text = "\n".join(lines(integrals, layout)[:-1])
        with pytest.raises(InputError, match="--constant"):
            read(read_fcidump, tmp_path, text)
        assert_same(read(read_fcidump, tmp_path, text, constant=0.75), integrals)
    with pytest.raises(InputError, match="has the constant energy"):
        read(read_fcidump, tmp_path, CLEAN, constant=0)


FOURFOLD = [(0, 1, 2, 3), (1, 0, 3, 2), (2, 3, 0, 1), (3, 2, 1, 0)]
EIGHTFOLD = [*FOURFOLD, *((q, p, r, s) for p, q, r, s in FOURFOLD)]


def ring(seed, size=4):
    """Hopping and repulsion on a ring: on its sites, and in plane waves."""
    rng, sites = np.random.default_rng(seed), np.arange(size)
    apart = np.minimum((sites[:, None] - sites) % size, (sites - sites[:, None]) % size)
    one, two = rng.normal(size=size)[apart], np.zeros((size,) * 4)
    two[sites[:, None], sites[:, None], sites, sites] = (rng.uniform(size=size) * [6, 1, 1, 1])[apart]
    waves = np.exp(2j * np.pi * np.outer(sites, sites) / size) / size**0.5
    moved = np.einsum("pqrs,pi,qj,rk,sl->ijkl", two, *[waves.conj(), waves] * 2, optimize=True)
    return (one, two), ((waves.conj().T @ one @ waves).real.round(14), moved.real.round(14))


def listed(rng, one, two, orders=FOURFOLD[:1], header="", unit=1):
    """Each integral that is not zero, once for all `orders` and in a random one of them."""
    classes = {frozenset(tuple(place[list(order)]) for order in orders) for place in np.argwhere(two)}
    places = [rng.choice(members) for members in sorted(map(sorted, classes))]
    body = [f"{unit * two[*place]} {' '.join(map(str, place + 1))}" for place in places]
    body += [f"{unit * one[p, q]} {p + 1} {q + 1} 0 0" for p, q in np.argwhere(np.tril(one))]
    return as_saved(rng, [f"&FCI NORB={len(one)},NELEC=4,{header}", "/", *body, "0 0 0 0 0"], "!")


@pytest.mark.parametrize("seed", range(3))
def test_plane_waves_give_the_energy_of_sites(seed, tmp_path):
    (sites, waves), rng, unit = ring(seed), np.random.default_rng(seed), 1e-11**seed
    exact = fci.direct_spin1.kernel(*sites, 4, (2, 2), nroots=36)[0][0]
    for text, options in [
        (listed(rng, *waves, unit=unit), {}),
        (listed(rng, *waves, FOURFOLD, "SYMLZ=0,1,2,-1", unit), {}),
        (listed(rng, *waves, FOURFOLD, unit=unit), {"symmetry": 4}),
        (listed(rng, *sites, EIGHTFOLD, "SYMLZ=4*0", unit), {}),
    ]:
        close(qs.vmc.exact_energy(read(read_fcidump, tmp_path, text, **options).hamiltonian()) / unit, exact)


def test_entries_that_differ_show_fourfold_symmetry_and_a_random_order_does_not(tmp_path):
    for seed in range(20):
        rng, integrals = np.random.default_rng(seed), random_integrals(seed, True)
        one, real = integrals.one_body[0], integrals.two_body[0]
        twisted = sum(map(rng.normal(size=real.shape).transpose, FOURFOLD))
        for two, orders in ((real, EIGHTFOLD), (twisted, FOURFOLD)):
            close(read(read_fcidump, tmp_path, listed(rng, one, two, orders)).two_body[1], two)


def test_a_file_that_could_have_either_symmetry_is_refused(tmp_path):
    text = "&FCI NORB=3,NELEC=2 /\n1 1 2 2 1\n1 1 2 1 2\n1 1 3 3 1\n-1 1 1 0 0\n0 0 0 0 0"
    with pytest.raises(InputError, match=r"line 4: .*--symmetry 4"):
        read(read_fcidump, tmp_path, text)
    assert [read(read_fcidump, tmp_path, text, symmetry=fold).two_body[0, 0, 2, 0, 2] for fold in (4, 8)] == [0, 1]
