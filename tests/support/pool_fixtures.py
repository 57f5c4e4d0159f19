import pytest

from symbolizer import DirectorySource, Pool, Settings
from symbolizer.acquire import guarded_source as guard
from symbolizer.sources import directory, store


@pytest.fixture
def quick_sources(monkeypatch, tmp_path):
    """Short pauses, a cache of the test's own, and no proxy."""
    monkeypatch.setattr(directory, "SHORTEST_PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(store, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(guard, "PAUSES_BETWEEN_TRIES", (0.01, 0.01))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def symbols(tmp_path):
    (tmp_path / "symbols").mkdir()
    return tmp_path / "symbols"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def new_pool(symbols, cache):
    """Each call is a restart on the same cache. With no source given, it has the directory `symbols`."""
    return lambda *sources, **settings: Pool(sources or [DirectorySource(symbols)], cache, Settings(**settings))
