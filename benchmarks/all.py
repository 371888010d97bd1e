"""Every figure in the docs, as Markdown. JAX uses a GPU if it finds one; the peer simulators stay on the CPU.

python benchmarks/all.py [first script] > results.md

It takes hours. To go on after a break, name the script that was cut short.
"""

import os
import pathlib
import subprocess
import sys
import time

NAMES = """circuit sampler spaces hard frustrated ablation netket_runs ground_states molecules verdicts training
deep_step race proposals hardware walks interfaces growth limits"""

if __name__ == "__main__":
    failures = 0
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Scripts share a GPU with their own children.
    names = NAMES.split()
    for name in names[names.index(sys.argv[1]) if sys.argv[1:] else 0 :]:
        print(f"\n## {name}\n", flush=True)
        start = time.monotonic()
        failures += subprocess.run([sys.executable, pathlib.Path(__file__).with_name(f"{name}.py")]).returncode != 0
        print(f"{name} took {(time.monotonic() - start) / 60:.0f} minutes.", flush=True)
    sys.exit(failures)
