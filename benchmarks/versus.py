"""File to HTML as a whole process: reportgen against a plain script and Evidently, in alternating runs."""

import sys
from pathlib import Path

import numpy as np
from inputs import REPORTGEN_COMMAND, WORK_DIRECTORY, compile_bytecode, measure_command, simulate_predictions

BENCHMARK_DIRECTORY = Path(__file__).parent.absolute()
EVIDENTLY_PYTHON = WORK_DIRECTORY.absolute() / "evidently/bin/python"
REPEATS_BY_ROW_COUNT = {10_000: 7, 1_000_000: 5, 10_000_000: 3}


def main() -> None:
    """Print a Markdown table of each tool's median time and peak memory."""
    WORK_DIRECTORY.mkdir(exist_ok=True)
    compile_bytecode(sys.executable, *[EVIDENTLY_PYTHON] * EVIDENTLY_PYTHON.exists())
    print("| Rows | Tool | Seconds | Times reportgen's | Peak MB |\n|--:|---|--:|--:|--:|")
    for row_count, repeat_count in REPEATS_BY_ROW_COUNT.items():
        input_name = f"{row_count}.csv"
        if not (WORK_DIRECTORY / input_name).exists():
            simulate_predictions(row_count).to_csv(WORK_DIRECTORY / input_name, index=False)
        commands = {
            "reportgen": [*REPORTGEN_COMMAND, "build", input_name, "-o", "reportgen.html", "--quiet"],
            "script": [sys.executable, BENCHMARK_DIRECTORY / "baseline_sklearn.py", input_name, "script.html"],
        }
        if EVIDENTLY_PYTHON.exists():
            commands["Evidently"] = [
                EVIDENTLY_PYTHON,
                BENCHMARK_DIRECTORY / "baseline_evidently.py",
                input_name,
                "evidently.html",
            ]
        medians = np.median(
            [[measure_command(command) for command in commands.values()] for _ in range(repeat_count)], axis=0
        )
        for tool, (seconds, megabytes) in zip(commands, medians, strict=True):
            print(
                f"| {row_count:,} | {tool} | {seconds:.2f} | {seconds / medians[0, 0]:.1f} | {megabytes:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
