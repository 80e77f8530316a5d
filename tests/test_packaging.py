"""The built wheel is complete, and works outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, SAMPLES


@pytest.mark.slow
def test_the_wheel_makes_every_format_from_outside_the_checkout():
    for name in ("reportgen", "templates"):
        shutil.copytree(ROOT / name, Path("source", name), ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    # This builds the wheel from the sdist, and so tests both.
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", "dist", "source"], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall("installed")
    source_files = {
        path.relative_to("source").as_posix()
        for name in ("reportgen", "templates")
        for path in Path("source", name).rglob("*.*")
    }
    assert all(Path("installed/reportgen", name.removeprefix("reportgen/")).exists() for name in source_files)
    script = (
        "import reportgen, reportgen.templates, sys; print(reportgen.templates.__file__);"
        "reportgen.build(sys.argv[1]).save('r.html', 'r.pdf', 'r.md', 'r.eml', 'r.docx', 'r.pptx', 'r.png')"
    )
    environment = os.environ | {"PYTHONPATH": str(Path("installed").absolute())}
    command = [sys.executable, "-c", script, str(SAMPLES / "ninety_strict.csv")]
    result = subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    assert Path(result.stdout.strip()).is_relative_to(Path("installed").absolute())
    assert "catches 2 of 4" in Path("r.html").read_text(encoding="utf-8")
