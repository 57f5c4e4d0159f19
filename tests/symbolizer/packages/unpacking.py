"""Two files that pass for ELF, and a fixture that unpacks an archive of them."""

import io
import random

import pytest

from symbolizer.packages.unpack import Copy, Problem, Unpacker

ELF = b"\x7fELF" + random.Random(1).randbytes(3000)
OTHER = b"\x7fELF" + random.Random(2).randbytes(3000)


@pytest.fixture
def unpack(tmp_path):
    """Gives the files by label and the problems, and checks that nothing else was written."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()

    def unpack(data, limit=1 << 30):
        found = list(Unpacker(scratch, limit).unpack("in", io.BytesIO(data), was_named=True))
        copies = [item for item in found if isinstance(item, Copy)]
        assert set(scratch.iterdir()) == {copy.path for copy in copies}
        problems = [f"{item.label}: {item.detail}" for item in found if isinstance(item, Problem)]
        files = {copy.label: copy.path.read_bytes() for copy in copies}
        for copy in copies:
            copy.path.unlink()
        return files, problems

    return unpack
