"""Seeded, simulated predictions for the benchmarks, and a timer for whole processes."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parent.parent
WORK_DIRECTORY = ROOT / ".bench"
REPORTGEN_COMMAND = [str(Path(sys.executable).with_name("reportgen"))]


def simulate_predictions(row_count: int, seed: int = 0, prevalence: float = 0.05) -> pd.DataFrame:
    """Return `row_count` labels and scores. The scores are unrounded, so nearly all are distinct."""
    generator = np.random.default_rng(seed)
    truth = generator.random(row_count) < prevalence
    log_odds = 2 * (generator.normal(size=row_count) + 2 * truth) - 2 + np.log(prevalence / (1 - prevalence))
    return pd.DataFrame({"y_true": truth.astype(np.int8), "y_score": 1 / (1 + np.exp(-log_odds))})


def compile_bytecode(*interpreters: str | Path) -> None:
    """Precompile reportgen and the packages of `interpreters`, so that timings exclude compilation."""
    for python in interpreters:
        directories = [Path(python).parent.parent / "lib", ROOT / "reportgen"]
        subprocess.run([python, "-m", "compileall", "-qq", "-j0", *directories], check=False, capture_output=True)


def measure_command(command: list[str | Path]) -> tuple[float, float]:
    """Run `command`, and return its duration in seconds and the peak memory of its process tree in megabytes."""
    start, peak_bytes = time.perf_counter(), 0
    with subprocess.Popen(command, env=os.environ | {"DO_NOT_TRACK": "1"}, cwd=WORK_DIRECTORY) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, _get_resident_bytes(process.pid))
            time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, peak_bytes / 1e6


def _get_resident_bytes(process_id: int | str) -> int:
    """Return the resident set size of `process_id` and its descendants, from Linux's /proc."""
    try:
        page_count = int(Path(f"/proc/{process_id}/statm").read_text().split()[1])
        children = Path(f"/proc/{process_id}/task/{process_id}/children").read_text().split()
    except OSError:
        return 0
    return page_count * os.sysconf("SC_PAGE_SIZE") + sum(map(_get_resident_bytes, children))
