"""Every figure in the docs, as Markdown. JAX uses a GPU if it finds one; the peer simulators stay on the CPU.

python benchmarks/all.py > results.md
"""

import os
import pathlib
import subprocess
import sys

NAMES = """circuit sampler spaces hard frustrated ablation netket_runs ground_states molecules verdicts training
deep_step race proposals hardware walks interfaces growth limits"""

if __name__ == "__main__":
    failures = 0
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Scripts share a GPU with their own children.
    for name in NAMES.split():
        print(f"\n## {name}\n", flush=True)
        failures += subprocess.run([sys.executable, pathlib.Path(__file__).with_name(f"{name}.py")]).returncode != 0
    sys.exit(failures)
