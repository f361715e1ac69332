import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

# Seeded and quick: the same examples on every machine.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Caches stay out of the user's own. `datasets` reads this as tests are collected."""
    folder = tempfile.TemporaryDirectory(prefix="dataprep-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    for name in ("DATAPREP_CACHE", "HF_DATASETS_CACHE"):
        os.environ[name] = os.path.join(folder.name, name.lower())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"only a test that needs a GPU may be skipped: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def fast_engines_on_small_inputs(monkeypatch):
    """Or in this process, most tests would only compare the reference with itself."""
    from dataprep_kit.models.tokens.engines import FastEngine

    monkeypatch.setattr(FastEngine, "smallest_input", 1)


@pytest.fixture(scope="session")
def small_tokenizer(tmp_path_factory):
    """A local tokenizer that loads at once. Its EOS is id 1."""
    from support.tokenizing import save, small_bpe

    return save(small_bpe(), tmp_path_factory.mktemp("tokenizer") / "small", eos_token="</s>")
