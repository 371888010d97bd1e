import functools
import json
import pathlib

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy import stats

import qsurrogate as qs

DATA = pathlib.Path(__file__).parent / "data"
REFERENCE = json.loads((DATA / "reference.json").read_text())
DOUBLE = jax.config.values["jax_enable_x64"]
needs_double = pytest.mark.skipif(not DOUBLE, reason="the check itself needs double precision")


def close(got, want, atol=0, rtol=1e-7):
    """In 32-bit mode, agreement to the rounding of single precision."""
    floor = 0 if DOUBLE else 3e-4 * max(1e-2, np.abs(np.asarray(want)).max(initial=0))
    np.testing.assert_allclose(got, want, atol=max(atol, floor), rtol=rtol)


def drawn(draw, seed):
    """The same random arrays in 32-bit mode as in 64-bit mode."""
    with jax.enable_x64():
        arrays = jax.device_get(draw(jax.random.key(seed)))
    return jax.tree.map(jax.numpy.asarray, arrays)


def instance(n, seed=0, scale=0.5):
    return drawn(lambda key: qs.Ising.random(key, n), seed).scaled(scale)


def p_value(draws, probabilities):
    """Of a chi-squared test that independent `draws` follow `probabilities`. Rare outcomes are pooled."""
    draws = np.ravel(draws)
    expected = np.asarray(probabilities, float) / np.sum(np.asarray(probabilities, float)) * len(draws)
    counts = np.bincount(draws, minlength=len(expected))
    if counts[expected < 1e-12].any():
        return 0.0
    rare = np.zeros(len(expected), bool)
    order = np.argsort(expected)
    rare[order] = (expected[order] < 8) | (np.cumsum(expected[order]) - expected[order] < 8)
    counts, expected = (np.append(part[~rare], part[rare].sum()) for part in (counts, expected))
    return stats.chisquare(counts, expected).pvalue


def random_rbm(n, scale, seed=0, **options):
    init = jax.nn.initializers.normal(scale)
    model = qs.RBM(kernel_init=init, hidden_init=init, visible_init=init, **options)
    return model, drawn(lambda key: model.init(key, np.ones(n)), seed)


class Table(nn.Module):
    """A model that looks log ψ up, so that any state of the same size shares its compiled code."""

    @nn.compact
    def __call__(self, spins):
        space = qs.spins.FullSpace(spins.shape[-1])
        return self.param("logs", nn.initializers.zeros, (space.size,))[space.index(spins)]

    @staticmethod
    def of(logs):
        return {"params": {"logs": jax.numpy.asarray(logs, float)}}


def pauli(n, letters):
    """The matrix of a Pauli string, given as {site: letter}."""
    matrices = {"I": np.eye(2), "X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": np.diag([1, -1])}
    return functools.reduce(np.kron, [np.array(matrices[letters.get(site, "I")]) for site in range(n)])


def heisenberg(n, delta=1):
    return sum((delta if p == "Z" else 1) * pauli(n, {i: p, (i + 1) % n: p}) for i in range(n) for p in "XYZ")


def transverse(n, field=1):
    return -sum(pauli(n, {i: "Z", (i + 1) % n: "Z"}) + field * pauli(n, {i: "X"}) for i in range(n))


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
