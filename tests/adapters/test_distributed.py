import json
import pathlib
import socket
import subprocess
import sys

import numpy as np
import pytest
from helpers import p_value

import qsurrogate as qs

WORKER = pathlib.Path(__file__).parent / "distributed_worker.py"


def loopback_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.parametrize("processes", [1, 2])
def test_samples_stay_sharded_and_exact(processes, key, tmp_path):
    """The workers also resume a run of one device, whose 15 chains they round up, and are terminated in it."""
    setup = qs.vmc.Setup.of(qs.vmc.xxz(4, 1), qs.RBM(), n_samples=60)
    start = qs.vmc.train(key, setup, max_steps=3, restarts=2 - processes, checkpoint=tmp_path).history["energy"]
    address = loopback_address()
    arguments = [[]] if processes == 1 else [[address, "0"], [address, "1"]]
    workers = [
        subprocess.Popen([sys.executable, WORKER, tmp_path, *words], stdout=subprocess.PIPE) for words in arguments
    ]
    try:
        results = [json.loads(worker.communicate(timeout=400)[0].splitlines()[-1]) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    result, sector = results[0], qs.Sector(6, 3)
    assert all(other == result for other in results)
    assert (result["resumed at"], result["trained"]) == (9, [pytest.approx(-8, rel=1e-4), [8, 4]])
    energies = qs.vmc.load(tmp_path).history["energy"]
    assert [*energies[:3], energies[-1]] == [*start, pytest.approx(-8, rel=1e-3)]
    if processes == 1:
        assert 0.7 < result["thinned"] < 1.5
        return
    assert (result["devices"], result["shard"], result["moved"]) == (2, [1024, 1, 6], 1)
    params = {name: np.array(real) + 1j * np.array(imag) for name, (real, imag) in result["parameters"].items()}
    drawn = np.asarray(sector.index(np.array(result["samples"])))
    assert p_value(drawn, qs.RBM().apply({"params": params}, sector.states(), method="density")) > 1e-3
    assert np.mean(drawn[:1024] == drawn[1024:]) < 0.5
