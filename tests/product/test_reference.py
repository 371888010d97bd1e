"""Every public function and class documents its arguments and its result, with an example."""

import inspect
import pathlib
import re

import flax.linen as nn
import pytest

import qsurrogate as qs

MODULES = [qs, *(module for name in qs.__all__ if inspect.ismodule(module := getattr(qs, name)))]
PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in MODULES
    for name in module.__all__
    if callable(value := getattr(module, name))
}


def gaps(value):
    """What its docstring lacks. A class that is built by a class method may leave everything to that."""
    text = value.__doc__ or ""
    if inspect.isclass(value):
        if issubclass(value, Exception):
            return [] if ">>>" in text else ["an example"]
        builders = [
            getattr(value, name) for name, x in vars(value).items() if isinstance(x, classmethod) and name[0] != "_"
        ]
        missing = [f"{builder.__name__}: {gap}" for builder in builders for gap in gaps(builder)]
        if "Build it with" in text:
            return missing if builders else ["a builder"]
    else:
        missing = [] if re.search("^ *(Returns|Yields):", text, re.MULTILINE) else ["the result"]
    listed = {name for names in re.findall(r"^ +([\w, ]+):", text, re.MULTILINE) for name in names.split(", ")}
    if inspect.isclass(value) and issubclass(value, qs.proposals.Proposal) and value is not qs.proposals.Proposal:
        listed.add("sector")
    if inspect.isclass(value) and issubclass(value, nn.Module):
        listed |= {"parent", "name"}
    # NetKet's metaclass hides the arguments of a class.
    call = value.__init__ if inspect.isclass(value) and not issubclass(value, tuple) else value
    unlisted = set() if call is object.__init__ else inspect.signature(call).parameters.keys() - listed - {"self"}
    return missing + sorted(unlisted) + ["an example"] * (">>>" not in text)


def test_nothing_is_undocumented():
    assert len(PUBLIC) > 150
    assert {name: found for name, value in PUBLIC.items() if (found := gaps(value))} == {}


def test_a_gap_is_noticed():
    def bare(size, shape):
        """A function.

        Args:
            size: of it.
        """

    assert gaps(bare) == ["the result", "shape", "an example"]


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_the_index_lists_every_name(module):
    page = (pathlib.Path(__file__).parents[2] / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in module.__all__ if callable(getattr(module, name)) and f"`{name}`" not in page] == []
