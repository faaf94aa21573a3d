"""Every benchmark of speed, at full size: python -m benchmarks"""

import subprocess
import sys

for name in ("ingest", "panels", "verdict", "collector"):
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
