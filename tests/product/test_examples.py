"""The examples in docstrings, docs and notebooks."""

import doctest
import importlib
import json
import os
import pathlib
import re
import runpy
import shlex
import shutil
import sys

import matplotlib
import openfermion
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import qsurrogate as qs
from qsurrogate.cli.main import NOT_CONVERGED, main
from qsurrogate.studies import paper

ROOT = pathlib.Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
matplotlib.use("agg")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def named(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@named(sorted(path for path in ROOT.glob("qsurrogate/**/*.py") if ">>>" in path.read_text(encoding="utf-8")))
@pytest.mark.lenient
def test_docstrings(path):
    """With the imports that docs/api.md names, and no others."""
    exec(blocks(ROOT / "docs/api.md", "python")[0], names := {"__name__": __name__})
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    result = doctest.testmod(module, globs=names, optionflags=doctest.ELLIPSIS)
    assert result.attempted == path.read_text(encoding="utf-8").count(">>>") and not result.failed


@named([page for page in PAGES if blocks(page, "python")])
@pytest.mark.lenient
def test_pages(path):
    names = {"__name__": __name__}
    for block in blocks(path, "python"):
        exec(block, names)
    assert "qs" in names


COMMANDS = [
    line.partition("qsurrogate ")[2]
    for page in PAGES
    for block in blocks(page, "sh")
    for line in block.splitlines()
    if "qsurrogate " in line
]
# Where a command has the word, these options are added to make it brief.
BRIEF = {
    "run": "--max-steps 2",
    "scan": "--max-steps 2 --points 1",
    "tfim": "--sites 4 --samples 64",
    "heisenberg": "--lattice 8 --j2 0 --proposal quantum",
    "hubbard": "--lattice 2x2 --electrons 2 1 --proposal classical",
    "water.xyz": "--frozen 4 --active 2 --proposal classical",
    "gaps": "--sizes 3 --instances 2",
    "--backend": "--backend fake_manila --estimate",
}


@pytest.fixture
def drawn(monkeypatch):
    figures, create = [], Figure.__init__
    monkeypatch.setattr(Figure, "__init__", lambda self, *a, **k: (create(self, *a, **k), figures.append(self))[0])
    return figures


@pytest.mark.parametrize("command", COMMANDS)
def test_commands(command, drawn, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(paper, "QUICK", paper.Effort(range(3, 4), 2, range(3, 4), range(3, 4), 50, 0))
    (tmp_path / "water.xyz").write_text("O 0 0 0\nH 0 0.757 0.587\nH 0 -0.757 0.587\n")
    (tmp_path / "n2.fcidump").write_text("&FCI NORB=2, NELEC=2 /\n0.7 1 1 1 1\n0.2 1 2 1 2\n-1.2 1 1 0 0\n0 0 0 0 0\n")
    shutil.copy(f"{openfermion.config.DATA_DIRECTORY}/H2_sto-3g_singlet_0.7414.hdf5", "molecule.hdf5")
    words = shlex.split(command)
    words += [option for word in words for option in BRIEF.get(word, "").split()]
    trained = words[0] in ("run", "scan") and "--estimate" not in words
    assert main(words) == (NOT_CONVERGED if trained else 0)
    assert capsys.readouterr().out
    assert all(figure.axes[0].has_data() for figure in drawn)
    if "--plot" in words:
        assert (tmp_path / words[words.index("--plot") + 1]).stat().st_size
    if words[0] == "figures":
        assert sorted(os.listdir(words[1])) == sorted(paper.NAMES)


def test_the_docs_show_every_command():
    assert {command.split()[0] for command in COMMANDS} == {"run", "scan", "gaps", "figures"}


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists()


@named(sorted(ROOT.glob("notebooks/*.ipynb")))
@pytest.mark.lenient
def test_notebooks(path, drawn, monkeypatch):
    monkeypatch.setenv("QSURROGATE_QUICK", "1")
    names = {}
    for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    pyplot.close("all")
    assert drawn and all(figure.axes[0].has_data() for figure in drawn)


@pytest.mark.lenient
def test_the_netket_script(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "--side", "4", "--chains", "64", "--samples", "256", "--steps", "30"])
    names = runpy.run_path(str(ROOT / "examples/netket_lattice.py"))
    assert names["energy"].mean.real < -42
    assert os.listdir("lattice-run") == ["state-4.msgpack"]


@pytest.mark.optimised
def test_the_lattice_script(monkeypatch):
    """With frustration. The exact energy is −33.83."""
    words = "--side 4 --j2 0.5 --chains 64 --samples 256 --steps 100"
    monkeypatch.setattr(sys, "argv", ["", *words.split()])
    names = runpy.run_path(str(ROOT / "examples/train_lattice.py"))
    energy, summed = names["result"].energy, qs.vmc.full_sum(names["setup"], qs.vmc.load("lattice-run/4x4-j2-0.5")[0])
    assert abs(energy.mean - summed) < 4 * energy.error and summed < -33.3


def test_the_papers_table():
    assert "| XXZ Δ = −1 | 8 | 256 | 160 | 36 | 44 |" in (table := paper.resources())
    assert "| H₂O 160° | 12 | 4096 | 336 | 78 | 90 |" in table
    assert qs.studies.PAPER_H.circuit(qs.Ising.zeros(2)).layers == 55
