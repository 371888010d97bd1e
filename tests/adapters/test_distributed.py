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
def test_samples_stay_sharded_and_exact(processes):
    address = loopback_address()
    arguments = [[]] if processes == 1 else [[address, "0"], [address, "1"]]
    workers = [subprocess.Popen([sys.executable, WORKER, *words], stdout=subprocess.PIPE) for words in arguments]
    try:
        results = [json.loads(worker.communicate(timeout=400)[0].splitlines()[-1]) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    result, sector = results[0], qs.Sector(6, 3)
    assert all(other == result for other in results)
    assert (result["devices"], result["shard"], result["moved"]) == (2, [1024, 1, 6], 1)
    assert processes == 2 or result["trained"] == [pytest.approx(-8, rel=1e-4), [8, 4]]
    params = {name: np.array(real) + 1j * np.array(imag) for name, (real, imag) in result["parameters"].items()}
    drawn = np.asarray(sector.index(np.array(result["samples"])))
    assert p_value(drawn, qs.RBM().apply({"params": params}, sector.states(), method="density")) > 1e-3
    assert np.mean(drawn[:1024] == drawn[1024:]) < 0.5
