"""`qsurrogate figures`."""

import argparse
import pathlib

import jax

from qsurrogate.cli import output
from qsurrogate.errors import InputError
from qsurrogate.studies import paper


def main(options: argparse.Namespace) -> bool:
    paths = [pathlib.Path(options.folder, name) for name in paper.NAMES]
    try:
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path in paths:
            output.check_writable(path, options.overwrite)
        contents = paper.figures(jax.random.key(options.seed), paper.QUICK if options.quick else paper.FULL)
        for path, content in zip(paths, contents, strict=True):
            if isinstance(content, str):
                path.write_text(content, encoding="utf-8")
            else:
                content.savefig(path, dpi=120)
            print(path, flush=True)
    except OSError as error:
        raise InputError(f"{options.folder} cannot be written: {error.strerror}.") from error
    return True
