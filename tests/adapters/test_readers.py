"""FCIDUMP and XYZ files, in the forms that programs and people write."""

import itertools

import numpy as np
import pytest
from helpers import close
from pyscf import fci
from pyscf.tools import fcidump

import qsurrogate as qs
from qsurrogate.chemistry import Integrals, read_fcidump, read_xyz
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


def as_saved(rng, lines, comment):
    """The lines with random habits of editors and people."""
    result = []
    for line in lines:
        line = rng.choice(
            [line, line.lower(), line.replace(" ", "\t"), f"  {line.replace(' ', '   ')} ", f"{line} {comment} note"]
        )
        result += [str(line), *[[], [], [""], [f"{comment} a remark"]][rng.integers(4)]]
    return rng.choice(["", "\ufeff"]) + str(rng.choice(["\n", "\r\n", "\r"])).join(result) + rng.choice(["", "\n\n"])


def read(reader, tmp_path, text, **options):
    (path := tmp_path / "input").write_text(text, encoding="utf-8", newline="")
    return reader(path, **options)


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
    ],
    ids=range(7),
)
def test_a_contradiction_names_its_line(text, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read(read_fcidump, tmp_path, text)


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
    ],
)
def test_a_bad_geometry_names_its_line(text, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read(read_xyz, tmp_path, text)
