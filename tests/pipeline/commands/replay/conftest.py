import pytest

from examples import demo_capture
from tests.support.tools import cli


@pytest.fixture(scope="session")
def symbol_flags(demo_symbols, tmp_path_factory):
    return ["--symbols", demo_symbols, "--cache-dir", tmp_path_factory.mktemp("cache")]


@pytest.fixture
def replay(symbol_flags, tmp_path):
    """Runs the command with the demo's symbols, in the test's directory, and checks its exit status."""

    def run(*arguments, status=0, **options):
        result = cli("replay", *arguments, *symbol_flags, cwd=tmp_path, **options)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in str(result.stderr)
        return result

    return run


@pytest.fixture(scope="session")
def named(symbol_flags, tmp_path_factory):
    """The demo's batches once they are named."""
    output = tmp_path_factory.mktemp("named") / "named.otlp"
    result = cli("replay", demo_capture.PROFILES, *symbol_flags, "--output", output)
    assert result.returncode == 0, result.stderr
    assert b"main.Cart.bestTotal" in output.read_bytes()
    return demo_capture.batches(output)
