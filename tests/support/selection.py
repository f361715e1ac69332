"""A pytest plugin that chooses the quick tests, and keeps them from torch and the network.

A test is quick unless it has a marker: `torch`, `network`, `slow`, `system` or `root`. To mark:

- a test, or one of its parameters: `@pytest.mark.torch`, as usual;
- a module: `pytestmark = pytest.mark.torch`. `--quick` then does not even import it;
- a folder: the same line, in its conftest.py;
- every test that uses a fixture: give the fixture the argument `needs_torch`, `needs_network`
  or `is_slow`.
"""

import os
import re
import socketserver
import tempfile
import threading
from functools import cache

import pytest

NOT_QUICK = ("torch", "network", "slow", "system", "root")
_FIXTURE_MARKERS = {"needs_torch": "torch", "needs_network": "network", "is_slow": "slow"}
_PYTESTMARK = re.compile(r"^pytestmark = (\[.*?\]|[^\n]*)$", re.MULTILINE | re.DOTALL)
# What Python, dataprep and transformers say when a package is absent.
_ABSENT = re.compile(r"No module named|pip install|PyTorch library")
_HOW = "tests/support/selection.py says how to mark a module, a folder or a fixture."


@pytest.fixture(scope="session")
def needs_torch():
    """Marks the tests that use it, or that use a fixture that does."""


@pytest.fixture(scope="session")
def needs_network():
    """As `needs_torch`."""


@pytest.fixture(scope="session")
def is_slow():
    """As `needs_torch`."""


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the quick tests, with no network")


def pytest_configure(config):
    if config.getoption("quick"):
        config.pluginmanager.register(_QuickRun(config))


@cache
def _markers_in(path):
    """Those of a module or a folder, read without importing anything."""
    path = path / "conftest.py" if path.is_dir() else path
    found = path.suffix == ".py" and path.exists() and _PYTESTMARK.search(path.read_text())
    return [name for name in NOT_QUICK if found and f"mark.{name}" in found[1]]


@pytest.hookimpl(tryfirst=True)  # before -m looks at the markers
def pytest_collection_modifyitems(items):
    for item in items:
        folders = (node.path for node in item.listchain() if isinstance(node, pytest.Directory))
        names = [name for folder in folders for name in _markers_in(folder)]
        names += [_FIXTURE_MARKERS[name] for name in item.fixturenames if name in _FIXTURE_MARKERS]
        for name in names:
            item.add_marker(name)
        if not any(map(item.get_closest_marker, NOT_QUICK)):
            item.add_marker("quick")


class _RefusingProxy(socketserver.StreamRequestHandler):
    def handle(self):
        request = self.rfile.readline().decode()  # CONNECT host:port HTTP/1.1
        self.server.hosts.update(request.split()[1:2])
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")


class _QuickRun:
    def __init__(self, config):
        # A proxy, unlike a patch, also sees the processes that a test starts.
        self.proxy = socketserver.TCPServer(("127.0.0.1", 0), _RefusingProxy)
        self.proxy.hosts = set()
        threading.Thread(target=self.proxy.serve_forever, daemon=True).start()
        # An empty cache, or a download from an earlier run would hide the need for it.
        cache_folder = tempfile.TemporaryDirectory(prefix="dataprep-tests-")
        config.add_cleanup(cache_folder.cleanup)
        os.environ["HF_HOME"] = cache_folder.name
        for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE"):
            os.environ.pop(name, None)
        address = f"http://127.0.0.1:{self.proxy.server_address[1]}"
        for name, value in (("https_proxy", address), ("no_proxy", "127.0.0.1,localhost")):
            os.environ[name] = os.environ[name.upper()] = value

    def pytest_ignore_collect(self, collection_path):
        return True if _markers_in(collection_path) else None

    def pytest_collection_modifyitems(self, config, items):
        config.hook.pytest_deselected(items=[i for i in items if not i.get_closest_marker("quick")])
        items[:] = [item for item in items if item.get_closest_marker("quick")]

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self):
        return self._with_advice((yield))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        return self._with_advice((yield))

    def _with_advice(self, report):
        if self.proxy.hosts:  # a failure even if the test coped with the refusal
            hosts, self.proxy.hosts = ", ".join(sorted(self.proxy.hosts)), set()
            advice = f"A quick test reached for {hosts}: mark it with pytest.mark.network."
        elif report.failed and _ABSENT.search(report.longreprtext):
            advice = "Quick tests have no torch: if this needs it, mark it with pytest.mark.torch."
        else:
            return report
        report.outcome = "failed"
        report.longrepr = f"{advice}\n{_HOW}\n\n{report.longreprtext}"
        return report
