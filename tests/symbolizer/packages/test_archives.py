"""RPM, zip, wheel, jar and conda packages, as their own tools make them, and with damage."""

import gzip
import io
import lzma
import os
import random
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symbolizer.packages import archives, streams
from symbolizer.packages.unpack import Unpacker
from tests.support.uploads import oci_layout, run, tar
from tests.symbolizer.packages.unpacking import ELF, OTHER

SPEC = """
Name: app
Version: 1
Release: 1
Summary: An app
License: MIT
AutoReqProv: no
%description
An app.
%install
cp -a {files}/. %buildroot/
%files
/opt
"""


def zipped(members, method=zipfile.ZIP_DEFLATED):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", method) as writer:
        for name, data in members.items():
            writer.writestr(zipfile.ZipInfo(name), data, method)
    return archive.getvalue()


def rpm(directory, payload):
    files = directory / "files" / "opt"
    files.mkdir(parents=True)
    for name, data in {"a.txt": b"odd", "app": ELF, "module.ko.xz": lzma.compress(OTHER + b"x")}.items():
        (files / name).write_bytes(data)
    os.link(files / "app", files / "same")
    (files / "link").symlink_to("app")
    (directory / "app.spec").write_text(SPEC.format(files=files.parent))
    macros = f"_topdir {directory}", f"_binary_payload {payload}", "__os_install_post %nil", "_build_id_links none"
    run("rpmbuild", "-bb", *(f"--define={macro}" for macro in macros), directory / "app.spec")
    return next(directory.rglob("*.rpm")).read_bytes()


@pytest.fixture(scope="module")
def plain_rpm(tmp_path_factory):
    return rpm(tmp_path_factory.mktemp("rpm"), "w.ufdio")


@pytest.mark.parametrize("payload", ["w.ufdio", "w6.gzdio", "w6.bzdio", "w2.xzdio", "w6.lzdio", "w3.zstdio"])
def test_an_rpm_package_with_links_and_a_compressed_module(unpack, tmp_path, payload):
    assert unpack(rpm(tmp_path, payload)) == ({"in!opt/same": ELF, "in!opt/module.ko.xz": OTHER + b"x"}, [])


def test_an_rpm_package_that_is_cut_short_anywhere_says_so(unpack, plain_rpm):
    for end in range(50, plain_rpm.index(b"TRAILER!!!"), 97):
        assert "it is cut short" in unpack(plain_rpm[:end])[1][-1]


def test_a_payload_that_cannot_be_read_is_named_with_a_way_out(unpack, plain_rpm):
    assert "rpm2archive" in unpack(plain_rpm.replace(b"070701", b"07070X"))[1][0]


def test_a_cpio_name_cannot_claim_our_memory(unpack):
    assert unpack(b"070701" + b"f" * 104)[1] == [f"in: it cannot be read: a header claims {2**32 - 1} bytes"]


@pytest.mark.parametrize("flag", ["-0", "-9", "-fz"], ids=["stored", "deflated", "zip64"])
def test_a_zip_archive(unpack, tmp_path, flag):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "app.so").write_bytes(ELF)
    (tmp_path / "lib" / "link").symlink_to("app.so")
    run("zip", "-ry", flag, "app.zip", "lib", cwd=tmp_path)

    assert unpack((tmp_path / "app.zip").read_bytes()) == ({"in!lib/app.so": ELF}, [])


def test_a_jar_in_a_jar_also_behind_a_launch_script_and_in_an_image(unpack, tmp_path):
    (tmp_path / "native.so").write_bytes(ELF)
    run("jar", "cf", "inner.jar", "native.so", cwd=tmp_path)
    run("jar", "c0f", "app.jar", "inner.jar", cwd=tmp_path)
    jar = (tmp_path / "app.jar").read_bytes()

    assert unpack(jar) == ({"in!inner.jar!native.so": ELF}, [])
    assert unpack(tar({"app.jar": b"#!/bin/sh\nexit\n" + jar})) == ({"in!app.jar!inner.jar!native.so": ELF}, [])
    files, problems = unpack(tar(oci_layout({"app.jar": jar, "a.whl": zipped({"_a.so": OTHER})})))
    assert (list(files.values()), problems) == ([ELF, OTHER], [])


def test_both_forms_of_a_conda_package(unpack, tmp_path):
    (tmp_path / "package" / "info").mkdir(parents=True)
    (tmp_path / "package" / "info" / "index.json").write_text("{}")
    (tmp_path / "package" / "libz.so").write_bytes(ELF)
    for name in ("z-1-0.conda", "z-1-0.tar.bz2"):
        run("micromamba", "package", "compress", tmp_path / "package", tmp_path / name)
        files, problems = unpack((tmp_path / name).read_bytes())
        assert (list(files.values()), problems) == ([ELF], [])


def test_a_bad_member_costs_only_itself(unpack):
    damaged = bytearray(zipped({"bad": ELF, "good": OTHER}, zipfile.ZIP_STORED))
    damaged[damaged.index(ELF) + 2000] ^= 1

    assert unpack(damaged) == ({"in!good": OTHER}, ["in!bad: it cannot be read: Bad CRC-32 for file 'bad'"])


def test_what_zipfile_cannot_read_within_limits_is_refused_by_name(unpack, tmp_path, monkeypatch):
    (tmp_path / "app").write_bytes(ELF)
    run("zip", "-P", "secret", "app.zip", "app", cwd=tmp_path)
    assert unpack((tmp_path / "app.zip").read_bytes())[1] == ["in!app: it cannot be read: it is encrypted"]
    assert "its compression is not deflate" in unpack(zipped({"app": ELF}, zipfile.ZIP_BZIP2))[1][0]

    monkeypatch.setattr(archives, "_LONGEST_ZIP_DIRECTORY", 1000)
    assert "larger than the limit of 1000" in unpack(zipped({str(n): b"x" for n in range(30)}))[1][0]


def test_a_zip_has_the_limits_of_a_tar(unpack, monkeypatch):
    assert unpack(zipped({"huge": ELF * 9, "app": ELF}), limit=len(ELF))[0] == {"in!app": ELF}

    monkeypatch.setattr(streams, "_FREE_BYTES", 1 << 20)
    bomb = zipped({"inner": zipped({"zeros": ELF[:4] + bytes(16 << 20)})})
    assert unpack(bomb) == ({}, ["in: it unpacks to more than 200 times its size"])


def test_deep_nesting_and_a_broken_zip_in_a_layer_are_skipped_with_the_reason(tmp_path):
    deep = ELF
    for _ in range(5):
        deep = zipped({"z": deep})
    layer = gzip.compress(tar({"broken.zip": zipped({"app": ELF})[:-30], "deep": deep, "app": ELF}))
    skipped = []

    found = Unpacker(tmp_path, 1 << 20, skipped.append).unpack("in", io.BytesIO(layer), level=1)

    assert [item.label for item in found] == ["in!app"]
    assert [(item.label, item.reason) for item in skipped] == [
        ("in!broken.zip", "a damaged or unsupported zip inside a layer"),
        ("in!deep!z!z!z!z", "an archive that is nested too deeply"),
    ]


@settings(max_examples=25)
@given(st.integers(0, 1 << 32))
def test_any_damage_is_a_problem_and_never_an_exception(tmp_path_factory, plain_rpm, seed):
    chance, scratch = random.Random(seed), tmp_path_factory.mktemp("scratch")
    nested = zipped({"a.jar": zipped({"é": ELF[:40]}), "b": OTHER[:40]}, zipfile.ZIP_STORED)
    for sound in [nested] * 10 + [plain_rpm] * 2:
        damaged = bytearray(sound)
        for _ in range(1 + len(sound) // 150):
            damaged[chance.randrange(len(sound))] = chance.choice([0, 255, chance.randrange(256)])

        found = list(Unpacker(scratch, 1 << 20).unpack("in", io.BytesIO(damaged), was_named=True))

        for item in found:
            if path := getattr(item, "path", None):
                path.unlink()
        assert not list(scratch.iterdir())
