import json
import pathlib

import flax.linen as nn
import jax
import numpy as np
from scipy import stats

import qsurrogate as qs

REFERENCE = json.loads((pathlib.Path(__file__).parent / "reference.json").read_text())


def instance(n, seed=0, scale=0.5):
    return qs.Ising.random(jax.random.key(seed), n).scaled(scale)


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
    return model, model.init(jax.random.key(seed), np.ones(n))


class Table(nn.Module):
    """A model that looks log ψ up, so that any state of the same size shares its compiled code."""

    @nn.compact
    def __call__(self, spins):
        space = qs.spins.FullSpace(spins.shape[-1])
        return self.param("logs", nn.initializers.zeros, (space.size,))[space.index(spins)]

    @staticmethod
    def of(logs):
        return {"params": {"logs": jax.numpy.asarray(logs, float)}}
