"""`qsurrogate gaps`."""

import argparse

import jax
import numpy as np

from qsurrogate import walks
from qsurrogate.cli import output
from qsurrogate.errors import InputError
from qsurrogate.studies import PROPOSALS, GapStudy, gap_study


def main(options: argparse.Namespace) -> bool:
    output.check_plot(options)
    letters, known = options.proposals.upper().replace(",", ""), "".join(name[0] for name in PROPOSALS)
    if letters != "ALL" and ({*letters} - {*known} or not letters):
        raise InputError(f'--proposals takes letters from {known}, or "all", unlike {options.proposals!r}.')
    chosen = {name: build for name, build in PROPOSALS.items() if letters == "ALL" or name[0] in letters}
    with output.bar(options, total=len(chosen) * len({*options.sizes}), unit="part") as shown:
        key = jax.random.key(options.seed)
        study = gap_study(
            key, options.sizes, options.instances, chosen, beta=options.beta, callback=lambda *_: shown.update()
        )
    rows = {name: _row(study, name) for name in chosen}
    if options.json:
        settings = {name: getattr(options, name) for name in ("seed", "instances", "beta")}
        output.print_json(settings | {"sizes": study.sizes, "proposals": rows})
    else:
        print(f"Mean over {options.instances} instances of the spectral gap (and of the quantum walk's phase gap)")
        print(f"{'':<19}" + "".join(f"{f'n = {n}':<16}" for n in study.sizes) + "k in 2^(-kn)")
        for name, row in rows.items():
            cells = "".join(
                f"{f'{gap:.3g} ({phase:.2f})':<16}" for gap, phase in zip(row["gap"], row["phase_gap"], strict=True)
            )
            fit = "" if row["exponent"] is None else f"{row['exponent']:.3f} +- {row['exponent_error']:.3f}"
            print(f"{name:<19}{cells}{fit or row['reason'] or ''}")
    output.save_plot(options, "gaps", study)
    return True


def _row(study: GapStudy, name: str) -> dict:
    gaps, fit = study.gaps[name], study.scaling(name)
    return {
        "gap": gaps.mean(1).tolist(),
        "gap_error": (gaps.std(1) / gaps.shape[1] ** 0.5).tolist(),
        "median_gap": np.median(gaps, axis=1).tolist(),
        "phase_gap": walks.phase_gap_of(gaps).mean(1).tolist(),
        "exponent": fit and fit.exponent,
        "exponent_error": fit and fit.error,
        "reason": study.reasons.get(name),
    }
