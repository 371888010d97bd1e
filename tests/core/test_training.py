"""The training loop, and its checkpoints."""

import json
import shutil

import chex
import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import nnx
from helpers import DATA, needs_double

import qsurrogate as qs
from qsurrogate import vmc
from qsurrogate.errors import InputError, NonFiniteError


@pytest.fixture(scope="module")
def setup():
    return vmc.Setup.of(vmc.xxz(4, 0.5), qs.RBM(), n_samples=64)


class Perceptron(nnx.Module):
    """It holds keys, and its dropout would make ψ random."""

    def __init__(self):
        self.rngs = nnx.Rngs(0)
        self.linear = nnx.Linear(4, 8, kernel_init=nnx.initializers.normal(0.1), rngs=self.rngs)
        self.dropout = nnx.Dropout(0.5, rngs=self.rngs)

    def __call__(self, x):
        return nnx.softplus(self.dropout(self.linear(x))).sum(-1)


class Embedding(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.softplus(nn.Dense(8)(nn.Embed(2, 2)((x + 1) // 2).reshape(len(x), -1)) / 2).sum(-1)


@pytest.mark.parametrize(
    "build",
    [
        lambda: vmc.Setup.of(vmc.xxz(6, -0.5), qs.RBM(2), qs.walks.Annealed(bits=3, stages=2), sweeps=0),
        lambda: vmc.Setup.of(
            vmc.transverse_ising(4, 1), Perceptron(), optimizer=optax.adam(0.05), target=vmc.Target(2)
        ),
        lambda: vmc.Setup.of(vmc.transverse_ising(4, 1), Embedding(), n_samples=128).replace(table=None),
    ],
    ids=["from a quantum walk", "nnx with Adam", "an embedding"],
)
def test_training_reaches_the_ground_state(build, key, tmp_path):
    setup = build()
    result = vmc.train(key, setup, max_steps=300, checkpoint=tmp_path)
    variational, exact = vmc.exact_check(setup, result.variables)
    assert variational == pytest.approx(exact, rel=1e-3)
    assert abs(result.energy.mean - variational) <= 4 * result.energy.error + 1e-5


def test_an_embedding_that_cannot_tell_the_spins_apart_is_refused():
    with pytest.raises(InputError, match="Embed"):
        vmc.Setup.of(vmc.xxz(4, 1), nn.Sequential([nn.Embed(2, 2), lambda x: x.sum((1, 2))]))


def test_a_run_says_whether_it_converged(setup, key, compilations):
    assert not vmc.train(key, setup, max_steps=5).converged
    compilations.clear()
    result = vmc.train(key, setup)
    assert compilations in ([], ["jit(__call__)"])  # A restart also evaluates the model alone.
    assert result.converged
    assert result.energy.mean == pytest.approx(vmc.exact_energy(setup.hamiltonian), rel=1e-4)


@pytest.mark.parametrize("damage", [np.nan, 300], ids=["not finite", "collapsed"])
def test_a_bad_step_is_undone(damage, setup, key):
    state = vmc.train(key, setup, max_steps=30).state
    state = vmc.step(key, setup, state)[0]
    broken = state._replace(
        variables=jax.tree.map(
            lambda leaf: leaf * damage + damage * np.arange(leaf.size).reshape(leaf.shape) / 30, state.variables
        )
    )
    restored, info = vmc.step(key, setup, broken)
    assert info.undone
    chex.assert_trees_all_equal(restored.variables, state.fallback[0])
    with pytest.raises(NonFiniteError):
        vmc.init(key, setup, jax.tree.map(lambda leaf: leaf * np.nan, state.variables))


@pytest.mark.parametrize("attempt", [0, 1], ids=["in the first attempt", "in a later one"])
def test_an_interrupted_run_resumes_to_the_same_result(attempt, setup, key, tmp_path):
    whole = vmc.train(key, setup)
    stop = whole.attempts[attempt].first + 13

    def interrupt(done, info):
        if done == stop:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        vmc.train(key, setup, checkpoint=tmp_path, callback=interrupt)
    steps = []
    resumed = vmc.train(key, setup, checkpoint=tmp_path, callback=lambda done, info: steps.append(done))
    assert steps == list(range(stop + 1, len(whole.history["energy"]) + 1))
    for result in (resumed, vmc.train(key, setup, checkpoint=tmp_path, callback=interrupt)):
        chex.assert_trees_all_equal(result[:4], whole[:4])
        assert result[4:] == whole[4:]
    chex.assert_trees_all_equal(vmc.load(tmp_path)[:2], (whole.variables, whole.history))


def test_earlier_results_are_not_overwritten(setup, key, tmp_path):
    vmc.train(key, setup, max_steps=2, checkpoint=tmp_path / "run")
    with pytest.raises(InputError, match="another seed"):
        vmc.train(jax.random.key(1), setup, checkpoint=tmp_path / "run")
    with pytest.raises(InputError, match="another Hamiltonian"):
        vmc.train(key, setup.replace(hamiltonian=vmc.xxz(4, 0.6)), checkpoint=tmp_path / "run")
    with pytest.raises(InputError, match="another model"):
        vmc.train(key, setup.replace(model=qs.RBM(alpha=2)), checkpoint=tmp_path / "run")
    with pytest.raises(InputError, match="another model"):
        vmc.train(key, setup.replace(model=qs.RBM(beta=2.0)), checkpoint=tmp_path / "run")
    with pytest.raises(InputError, match="no checkpoints"):
        vmc.train(key, setup, checkpoint=tmp_path)
    record = tmp_path / "run/step_2/record/metadata"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="newer"):
        vmc.train(key, setup, checkpoint=tmp_path / "run")
    record.write_text("{")
    with pytest.raises(InputError, match="damaged"):
        vmc.train(key, setup, checkpoint=tmp_path / "run")


@needs_double
@pytest.mark.parametrize(("number", "step"), [(1, 13), (3, 13), (4, 75)])
def test_a_checkpoint_of_an_earlier_format_opens(number, step, setup, key, tmp_path):
    folder = shutil.copytree(DATA / f"checkpoint-{number}", tmp_path / "run")
    saved = json.loads((folder / f"step_{step}/record/metadata").read_text())["progress"]["infos"]
    loaded = vmc.load(folder)
    assert loaded.history["energy"].tolist() == [row[0] for row in saved]
    assert vmc.full_sum(setup, loaded.variables) == pytest.approx(min(row[0] for row in saved), abs=0.5)
    result = vmc.train(key, setup, checkpoint=folder)
    assert result.history["energy"][:step].tolist() == [row[0] for row in saved]
    assert result.history["energy"][step] == pytest.approx(saved[-1][0], abs=0.3)
    assert result.converged
