"""The training loop, and its checkpoints."""

import json
import shutil

import chex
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
    def __init__(self):
        self.linear = nnx.Linear(4, 8, kernel_init=nnx.initializers.normal(0.1), rngs=nnx.Rngs(0))

    def __call__(self, x):
        return nnx.softplus(self.linear(x)).sum(-1)


@pytest.mark.parametrize(
    "build",
    [
        lambda: vmc.Setup.of(vmc.xxz(6, -0.5), qs.RBM(2), qs.walks.Annealed(bits=3, stages=2), sweeps=0),
        lambda: vmc.Setup.of(
            vmc.transverse_ising(4, 1), Perceptron(), optimizer=optax.adam(0.05), target=vmc.Target(2)
        ),
    ],
    ids=["from a quantum walk", "nnx with Adam"],
)
def test_training_reaches_the_ground_state(build, key):
    setup = build()
    result = vmc.train(key, setup, max_steps=300)
    variational, exact = vmc.exact_check(setup, result.variables)
    assert variational == pytest.approx(exact, rel=1e-3)
    assert abs(result.energy.mean - variational) <= 4 * result.energy.error + 1e-5


def test_a_run_says_whether_it_converged(setup, key, compilations):
    assert not vmc.train(key, setup, max_steps=5).converged
    compilations.clear()
    result = vmc.train(key, setup)
    assert not compilations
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


def interrupt(done, info):
    if done == 13:
        raise KeyboardInterrupt


def test_an_interrupted_run_resumes_to_the_same_result(setup, key, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        vmc.train(key, setup, checkpoint=tmp_path, callback=interrupt)
    steps = []
    resumed = vmc.train(key, setup, checkpoint=tmp_path, callback=lambda done, info: steps.append(done))
    assert steps[0] == 14
    for result in (resumed, vmc.train(key, setup, checkpoint=tmp_path, callback=interrupt)):
        chex.assert_trees_all_equal(result[:4], vmc.train(key, setup)[:4])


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
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 4}))
    with pytest.raises(InputError, match="newer"):
        vmc.train(key, setup, checkpoint=tmp_path / "run")
    record.write_text("{")
    with pytest.raises(InputError, match="damaged"):
        vmc.train(key, setup, checkpoint=tmp_path / "run")


@needs_double
def test_a_checkpoint_of_format_1_opens(setup, key, tmp_path):
    folder = shutil.copytree(DATA / "checkpoint-1", tmp_path / "run")
    saved = json.loads((folder / "step_13/record/metadata").read_text())["progress"]["infos"]
    result = vmc.train(key, setup, checkpoint=folder)
    assert result.history["energy"][:13].tolist() == [row[0] for row in saved]
    assert result.history["energy"][13] == pytest.approx(saved[-1][0], abs=0.3)
    assert result.converged
