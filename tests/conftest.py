import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("FRED_CACHE", str(Path(__file__).parent.parent / ".fred_cache"))
settings.register_profile(
    "quick", derandomize=True, max_examples=30, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the long tests and notebook cells")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("needs --slow")


@pytest.fixture(scope="session")
def data():
    "Return the directory of real paintings, floods and weather, or skip the test."
    if not os.environ.get("FRED_DATA"):
        pytest.skip("needs FRED_DATA")
    return Path(os.environ["FRED_DATA"])


@pytest.fixture(scope="session")
def require_data(data):
    "Return a function that gives a path in the reference data, or skips the test: `fred fetch reference` lacks some."
    return lambda name: data / name if (data / name).exists() else pytest.skip(f"needs {name} in FRED_DATA")


class FakeNetwork:
    "A network whose features are an image's pixels at 3 × 3."

    size = 32

    def __init__(self):
        self.image_count = 0  # images encoded so far
        self.interrupt_at = None  # the `image_count` at which a call raises KeyboardInterrupt

    def compute_feature_maps(self, images):
        if self.image_count == self.interrupt_at:
            raise KeyboardInterrupt
        self.image_count += len(images)
        features = np.array([np.asarray(image.resize((3, 3))).ravel() for image in images], np.float32)
        return {"features": features[:, None, None]}


@pytest.fixture
def network(monkeypatch, tmp_path):
    "Return the `FakeNetwork` that replaces every named encoder's network, with an empty cache."
    fake_network = FakeNetwork()
    monkeypatch.setattr("fred_nb.art.encoding.Encoder.load_network", lambda self: fake_network)
    monkeypatch.setenv("FRED_CACHE", str(tmp_path / "cache"))
    return fake_network


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not hasattr(config, "workerinput"):
        passed, failed, errors, skipped = (
            len(reporter.stats.get(outcome, [])) for outcome in ("passed", "failed", "error", "skipped")
        )
        print(f"{passed} passed, {failed + errors} failed, {skipped} skipped")
