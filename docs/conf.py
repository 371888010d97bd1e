"""The manual and the reference as a site. scripts/site builds it, and fails on any warning."""

import inspect
import pathlib
import re

import qsurrogate

project = "qsurrogate"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
default_role = "code"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"


def write_reference(app):
    """A page for each public module, with the names in its `__all__`."""
    modules = {"qs": qsurrogate} | {
        f"qs.{name}": module for name in qsurrogate.__all__ if inspect.ismodule(module := getattr(qsurrogate, name))
    }
    (folder := pathlib.Path(app.srcdir, "reference")).mkdir(exist_ok=True)
    for title, module in modules.items():
        names = [name for name in module.__all__ if callable(getattr(module, name))]
        lines = [title, "=" * len(title), "", f".. automodule:: {module.__name__}", ""]
        for name in names:
            value = getattr(module, name)
            if module is qsurrogate or name not in qsurrogate.__all__ or getattr(qsurrogate, name) is not value:
                lines += (
                    [f".. autoclass:: {name}", "   :members:"]
                    if inspect.isclass(value)
                    else [f".. autofunction:: {name}"]
                )
                lines += [""]
        (folder / f"{title}.rst").write_text("\n".join(lines), encoding="utf-8")


def escape_formulas(app, what, name, value, options, lines):
    """In our docstrings, bars and stars outside code belong to formulas."""
    in_example = False
    for number, line in enumerate(lines):
        in_example = line.lstrip().startswith(">>>") or (in_example and bool(line.strip()))
        if not in_example:
            lines[number] = re.sub(r"(`[^`]*`)(?=\w)|(`[^`]*`)|([|*]|_\b)", _escaped, line)


def _escaped(match):
    return f"{match[1]}\\ " if match[1] else match[2] or f"\\{match[3]}"


def skip_fields(app, what, name, value, skip, options):
    """A class lists its fields itself."""
    return True if what == "class" and (inspect.isclass(value) or type(value).__name__ == "_tuplegetter") else None


def setup(app):
    app.connect("builder-inited", write_reference)
    app.connect("autodoc-process-docstring", escape_formulas, priority=0)
    app.connect("autodoc-skip-member", skip_fields)
