"""A checkpoint knows its run, and survives other runs, full disks and schedulers."""

import errno
import json
import os
import pathlib
import resource
import signal
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from helpers import DATA, needs_double

import qsurrogate as qs
from qsurrogate import vmc
from qsurrogate.errors import InputError, SaveError
from qsurrogate.vmc.saving import checkpoints, identity
from qsurrogate.vmc.saving.storage import Folder

TERMS = {"X0 X1": 1.0, "Y0 Y1": 1.0, "Z1 Z2": 0.5, "Z3": -0.25, "": 1e3}


class Dense(nn.Module):
    activation: object = nn.tanh
    gain: float = 1.0

    @nn.compact
    def __call__(self, x):
        return self.gain * self.activation(nn.Dense(3)(x)).sum(-1)


class Layers(nnx.Module):
    def __init__(self, gain=1.0):
        self.layers, self.gain = nnx.List([nnx.Linear(4, 4, rngs=nnx.Rngs(0))]), gain

    def __call__(self, x):
        return self.gain * nnx.tanh(self.layers[0](x)).sum(-1)


def described(terms=TERMS, sector=None, model=None, seed=0, tolerance=None, variables=None, restarts=8, **options):
    setup = vmc.Setup.of(vmc.PauliSum.of(terms, 4, sector=sector), model or Dense(), **{"n_samples": 64} | options)
    return json.loads(json.dumps(identity.settings(jax.random.key(seed), setup, variables, tolerance, 0.0, restarts)))


def schedule(steps):
    rates = optax.warmup_cosine_decay_schedule(0, 0.1, 10, steps)
    return optax.chain(optax.clip_by_global_norm(1), optax.adam(rates))


class Decay:
    def __init__(self, start):
        self.start = start

    def __call__(self, step):
        return jnp.where(step < self.start, 0.1, 0)


# Each of these makes a run from a number. Any two numbers must give different runs.
CHANGES = {
    "Hamiltonian": [
        lambda k: {"terms": TERMS | {"Z3": 1 + 1e-10 * k}},
        lambda k: {"terms": {word: 1e-20 * (1 + k) * value for word, value in TERMS.items()}},
        lambda k: {"terms": TERMS | {f"Z{k}": 0.1}},
        lambda k: {"terms": TERMS | {"XYZ"[k] + "2": 0.1}},
        lambda k: {"terms": TERMS | {"": 1e-7 * k}},
    ],
    "sector": [lambda k: {"sector": qs.Sector(4, k + 1)}],
    "model": [
        lambda k: {"model": Dense(gain=1 + 1e-9 * k)},
        lambda k: {"model": Dense([nn.tanh, lambda x: x, lambda x: -x][k])},
        lambda k: {"model": Layers(1 + 1e-9 * k)},
        lambda k: {"model": qs.RBM(kernel_init=nn.initializers.normal(0.1 + k))},
    ],
    "optimiser": [
        lambda k: {"optimizer": optax.adam(0.01, eps=1e-8 * (1 + k))},
        lambda k: {"optimizer": schedule(1000 + k)},
        lambda k: {"optimizer": optax.inject_hyperparams(optax.sgd)(Decay(100 + k))},
        lambda k: {"optimizer": optax.MultiSteps(optax.sgd(0.1 + k), 4)},
        lambda k: {
            "optimizer": optax.sgd([lambda t: 1.0 * (t < 7), lambda t: 1.0 * (t < 8), lambda t: 1.0 * (t < 9)][k])
        },
        lambda k: {"optimizer": vmc.NaturalGradient(shift=1e-9 * (1 + k))},
    ],
    "seed": [lambda k: {"seed": k}],
    "tolerance": [lambda k: {"tolerance": 1e-12 * k}],
    "number of restarts": [lambda k: {"restarts": k}],
    "number of samples": [lambda k: {"n_samples": 64 + k}],
    "number of chains": [lambda k: {"n_chains": 8 + k}],
    "proposal": [lambda k: {"proposal": qs.proposals.Trotter(time=1 + 1e-7 * k)}],
    "sampler": [lambda k: {"sweeps": 1 + k}],
    "target": [lambda k: {"target": vmc.Target(power=1 + 1e-7 * k)}],
    "start": [
        lambda k: {"variables": {"params": {"Dense_0": {"kernel": np.eye(4, 3, k, "f"), "bias": np.ones(3, "f")}}}}
    ],
}


@needs_double
@pytest.mark.parametrize("part", CHANGES)
def test_any_one_change_is_named(part):
    rng = np.random.default_rng(list(CHANGES).index(part))
    for change in CHANGES[part]:
        one, other = rng.permutation(3)[:2].tolist()
        stored = described(**change(one))
        assert not identity.differences(described(**change(one)), stored)
        assert identity.differences(described(**change(other)), stored)[0].startswith(part)


def test_the_order_of_terms_is_no_change_and_captured_text_is_not_stored():
    assert not identity.differences(described(dict(reversed(TERMS.items()))), described())
    token = "a secret"
    assert token not in json.dumps(described(model=Dense(lambda x: x * len(token))))


@pytest.fixture(scope="module")
def setup():
    return vmc.Setup.of(vmc.xxz(4, 0.5), qs.RBM(), n_samples=64)


def test_a_refusal_gives_both_values(setup, key, tmp_path):
    vmc.train(key, setup, max_steps=2, checkpoint=tmp_path)
    with pytest.raises(InputError, match=r"another model \(module.beta was 1.0, and is 1.0000001\)"):
        vmc.train(key, setup.replace(model=qs.RBM(beta=1.0000001)), checkpoint=tmp_path)


def test_load_needs_nothing_but_the_folder(key, tmp_path):
    setup = vmc.Setup.of(vmc.xxz(4, 0.5), Layers(), n_samples=64)
    result = vmc.train(key, setup, max_steps=3, checkpoint=tmp_path)
    saved = vmc.load(tmp_path)
    chex.assert_trees_all_equal((saved.variables, saved.history), (result.variables, result.history))
    assert saved.settings["number of samples"] == 64
    with pytest.raises(InputError, match="no checkpoint"):
        vmc.load(tmp_path / "nothing")


class Fields(NamedTuple):
    biases: list
    couplings: dict


def test_the_tree_of_a_plain_function_s_parameters_is_rebuilt():
    names = Fields(["a", ("b",)], {(0, np.int64(1)): "c"})
    stored = json.loads(json.dumps(checkpoints._outline(names)))
    assert checkpoints._filled(stored, {"a": 1, "b": 2, "c": 3})._asdict() == Fields([1, (2,)], {(0, 1): 3})._asdict()


@pytest.mark.parametrize("name", ["classical", "quantum"])
def test_load_opens_format_1(name):
    saved, expected = (
        vmc.load(DATA / "format-1" / name),
        json.loads((DATA / "format-1/expected.json").read_text())[name],
    )
    assert saved.history["energy"].tolist() == expected["energies"]
    assert {k: [v.real.tolist(), v.imag.tolist()] for k, v in saved.variables["params"].items()} == expected["params"]


def test_two_runs_cannot_write_one_folder(setup, key, tmp_path):
    def second(done, info):
        with pytest.raises(InputError, match="Another run"):
            vmc.train(key, setup, checkpoint=tmp_path)

    vmc.train(key, setup, max_steps=2, checkpoint=tmp_path, callback=second)
    assert len(vmc.train(key, setup, max_steps=3, checkpoint=tmp_path).history["energy"]) == 3


def test_a_full_disk_loses_neither_the_result_nor_the_last_checkpoint(setup, key, tmp_path):
    vmc.train(key, setup, max_steps=2, checkpoint=tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(SaveError, match="File too large") as caught:
            vmc.train(key, setup, max_steps=4, checkpoint=tmp_path, checkpoint_seconds=0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(os.listdir(tmp_path)) == [".lock", "step_2"]
    chex.assert_trees_all_equal(caught.value.result[:4], vmc.train(key, setup, max_steps=4, checkpoint=tmp_path)[:4])


def test_sigterm_saves_first(setup, key, tmp_path):
    with pytest.raises(SystemExit, match="143"):
        vmc.train(key, setup, checkpoint=tmp_path, callback=lambda done, _: done == 5 and signal.raise_signal(15))
    assert len(vmc.load(tmp_path).history["energy"]) == 5
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_only_a_damaged_checkpoint_is_called_damaged(setup, key, tmp_path, monkeypatch):
    def forbidden(path):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    vmc.train(key, setup, max_steps=2, checkpoint=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="cannot be read: Permission denied"):
        patch.setattr(pathlib.Path, "read_bytes", forbidden)
        vmc.load(tmp_path)
    for path in tmp_path.glob("step_2/state/**/d/*"):
        os.truncate(path, 10)
    with pytest.raises(InputError, match="step_2 is damaged"):
        vmc.load(tmp_path)


def test_an_array_with_no_entries_is_kept(tmp_path):
    """A `Backflow` has one for an empty shell."""
    Folder(tmp_path).write(1, {"none": np.zeros((3, 0), np.float32), "some": np.ones(2)}, {})
    arrays = Folder(tmp_path).arrays(1)
    assert (arrays["none"].shape, arrays["none"].dtype, arrays["some"].tolist()) == ((3, 0), np.float32, [1, 1])
