"""Finding ELF files in archives, sound and hostile."""

import bz2
import gzip
import io
import lzma
import tarfile

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from symbolizer.packages import streams
from symbolizer.packages.unpack import ScratchFull, Unpacker
from tests.support.uploads import oci_layout, run, tar
from tests.symbolizer.packages.unpacking import ELF, OTHER

COMPRESSORS = [bytes, gzip.compress, lzma.compress, bz2.compress, zstandard.compress]


def special(name, kind, target=""):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, target
    return member, b""


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_files_and_tar_archives_are_known_by_content_in_any_compression(unpack, compress):
    assert unpack(compress(ELF)) == ({"in": ELF}, [])
    archive = tar({"./bin/app": ELF, "README": b"text", "empty": b"", "BZh.txt": b"BZ"})
    assert unpack(compress(archive)) == ({"in!bin/app": ELF}, [])


@pytest.mark.parametrize("compression", ["none", "gzip", "xz", "zstd"])
def test_a_debian_package(unpack, tmp_path, compression):
    root = tmp_path / "package"
    (root / "DEBIAN").mkdir(parents=True)
    (root / "DEBIAN" / "control").write_text("Package: app\nVersion: 1\nArchitecture: all\n")
    (root / "app").write_bytes(ELF)
    run("dpkg-deb", f"-Z{compression}", "--build", root, tmp_path / "app.deb")
    package = (tmp_path / "app.deb").read_bytes()

    assert unpack(package) == ({"in!app": ELF}, [])
    assert unpack(tar({"app.deb": package})) == ({"in!app.deb!app": ELF}, [])


def test_a_saved_image_gives_the_files_of_every_layer_but_not_of_archives_inside_them(unpack):
    layers = {"bin/app": ELF}, {"lib/other": OTHER, "testdata/broken.tar": tar({"x": ELF})[:700]}
    legacy = {f"{number}/layer.tar": tar(members) for number, members in enumerate(layers)} | {"manifest.json": b"[]"}

    assert unpack(tar(legacy)) == ({"in!0/layer.tar!bin/app": ELF, "in!1/layer.tar!lib/other": OTHER}, [])
    files, problems = unpack(gzip.compress(tar(oci_layout(*layers))))
    assert (list(files.values()), problems) == ([ELF, OTHER], [])


def test_paths_and_links_lead_nowhere(unpack, tmp_path):
    secret = tmp_path / "secret"
    secret.write_bytes(OTHER)
    members = [
        special("link", tarfile.SYMTYPE, str(secret)),
        special("hard", tarfile.LNKTYPE, str(secret)),
        special("door", tarfile.SYMTYPE, str(tmp_path)),
        special("pipe", tarfile.FIFOTYPE),
        ("door/planted", ELF),
        ("../escaped", ELF),
        (str(secret), ELF),
    ]

    files, problems = unpack(tar(members))

    assert (list(files.values()), problems) == ([ELF] * 3, [])
    assert {path.name for path in tmp_path.iterdir()} == {"scratch", "secret"}
    assert secret.read_bytes() == OTHER


def test_a_member_that_is_too_large_costs_only_itself(unpack):
    files, problems = unpack(tar({"huge": ELF * 9, "app": ELF}), limit=len(ELF))

    assert files == {"in!app": ELF}
    assert problems == [f"in!huge: it is larger than the limit of {len(ELF)} bytes"]


@pytest.mark.parametrize(("filler", "size"), [(b"a", 8), (b"\0", 128)])
def test_a_bomb_is_given_up(unpack, monkeypatch, filler, size):
    monkeypatch.setattr(streams, "_FREE_BYTES", 1 << 20)

    files, problems = unpack(zstandard.compress(tar({"filler": filler * (size << 20), "app": ELF})))

    assert (files, problems) == ({}, ["in: it unpacks to more than 200 times its size"])


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_a_large_file_of_zeros_does_not_spoil_its_archive(unpack, monkeypatch, compress):
    monkeypatch.setattr(streams, "_FREE_BYTES", 4 << 20)

    assert unpack(compress(tar({"var/log/lastlog": bytes(32 << 20), "app": ELF}))) == ({"in!app": ELF}, [])
    assert "200 times" in unpack(compress(tar({"app": ELF + bytes(32 << 20)})))[1][0]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("padding", [0, 1, -len(ELF) % 512, 200, 600])
def test_a_tar_archive_needs_no_final_padding(unpack, compress, padding):
    archive = tar({"other": OTHER, "app": ELF}, tarfile.USTAR_FORMAT)
    end = archive.index(ELF) + len(ELF)

    assert unpack(compress(archive[: end + padding])) == ({"in!other": OTHER, "in!app": ELF}, [])
    assert unpack(compress(archive[: end - 1]))[1]


def test_a_header_cannot_claim_our_memory(unpack):
    header = tarfile.TarInfo("name")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 1 << 40

    assert unpack(header.tobuf(tarfile.GNU_FORMAT)) == ({}, [f"in: it cannot be read: a header claims {1 << 40} bytes"])


@pytest.mark.parametrize("end", [3700, 5000], ids=["in a header", "in a file"])
def test_an_archive_that_is_cut_short_says_so_and_keeps_what_came_before(unpack, end):
    files, problems = unpack(tar({"app": ELF, "other": OTHER}, tarfile.USTAR_FORMAT)[:end])

    assert files == {"in!app": ELF}
    assert "cannot be read" in problems[0]


@pytest.mark.parametrize("nest", [bytes, lambda data: tar({"layer": data})], ids=["alone", "as a layer"])
def test_nothing_is_taken_from_a_stream_whose_checksum_fails(unpack, nest):
    damaged = bytearray(gzip.compress(tar({"app": ELF, "filler": bytes(1 << 18)}), compresslevel=0))
    damaged[damaged.index(ELF) + 100] ^= 1

    files, problems = unpack(nest(damaged))

    assert not files
    assert "its gzip data is damaged" in problems[0]


def test_our_own_disk_is_not_blamed_on_the_input(tmp_path):
    with pytest.raises(ScratchFull, match="TMPDIR"):
        list(Unpacker(tmp_path / "gone", 1 << 20).unpack("in", io.BytesIO(ELF)))


@given(st.sampled_from(COMPRESSORS), st.dictionaries(st.integers(0, 1 << 14), st.integers(0, 255), max_size=4))
def test_any_damage_is_a_problem_and_never_an_exception(tmp_path_factory, compress, damage):
    sound = compress(tar({"x" * 120: ELF, "layer": gzip.compress(tar({"other": OTHER}), mtime=0)}))
    damaged = bytes(damage.get(at, byte) for at, byte in enumerate(sound))

    assert list(Unpacker(tmp_path_factory.mktemp("scratch"), 1 << 20).unpack("in", io.BytesIO(damaged), was_named=True))
