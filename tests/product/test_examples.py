"""The examples in docstrings, docs and notebooks."""

import doctest
import importlib
import json
import os
import pathlib
import re
import runpy
import shlex
import sys

import matplotlib
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import qsurrogate as qs
from qsurrogate.cli.options import parser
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
def test_docstrings(path):
    result = doctest.testmod(importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts)))
    assert result.attempted and not result.failed


@named([page for page in PAGES if blocks(page, "python")])
def test_pages(path):
    names = {"__name__": __name__}
    for block in blocks(path, "python"):
        exec(block, names)
    assert "qs" in names


def test_commands_parse_and_links_lead_somewhere():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [parser().parse_args(shlex.split(line)[1:]).command for line in lines if line.startswith("qsurrogate ")]
    assert {*commands} == {"run", "scan", "gaps", "figures"}
    for page in PAGES:
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists()


@named(sorted(ROOT.glob("notebooks/*.ipynb")))
def test_notebooks(path, monkeypatch):
    monkeypatch.setenv("QSURROGATE_QUICK", "1")
    names, drawn, create = {}, [], Figure.__init__
    monkeypatch.setattr(Figure, "__init__", lambda self, *a, **k: (create(self, *a, **k), drawn.append(self))[0])
    for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    pyplot.close("all")
    assert drawn and all(figure.axes[0].has_data() for figure in drawn)


def test_the_lattice_script(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "--side", "4", "--chains", "64", "--samples", "256", "--steps", "30"])
    names = runpy.run_path(str(ROOT / "examples/train_lattice.py"))
    assert names["energy"].mean.real < -42
    assert os.listdir("lattice-run") == ["state-4.msgpack"]


def test_the_papers_figures(key):
    contents = list(paper.figures(key, paper.Effort(range(3, 4), 2, range(3, 4), range(3, 4), 50, 0)))
    assert len(contents) == len(paper.NAMES)
    assert all(figure.axes[0].has_data() for figure in contents[:-1])
    assert "| XXZ Δ = −1 | 8 | 256 | 160 | 36 | 44 |" in contents[-1]
    assert "| H₂O 160° | 12 | 4096 | 336 | 78 | 90 |" in contents[-1]
    assert qs.studies.PAPER_H.circuit(qs.Ising.zeros(2)).layers == 55
