"""Hypothesis profiles, and the isolation of each test."""

import os

import pytest
from hypothesis import HealthCheck, Phase, settings

COMMON_SETTINGS = {
    "deadline": None,
    "database": None,
    "suppress_health_check": list(HealthCheck),
    "phases": [Phase.generate],
}
settings.register_profile("quick", derandomize=True, max_examples=40, **COMMON_SETTINGS)
settings.register_profile("deep", max_examples=500, **COMMON_SETTINGS)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def isolated_directory(tmp_path, monkeypatch):
    """Run each test in an empty directory, at a fixed time, with no server configured."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1780000000")
    for name in [name for name in os.environ if name.startswith("REPORTGEN_")]:
        monkeypatch.delenv(name)
