"""Reading the indexes of apt and rpm repositories, odd and damaged ones too."""

import pytest

from symbolizer.packages import apt, rpm
from symbolizer.packages.downloads import Blob, Unobtainable
from symbolizer.packages.mirror import Mirror
from symbolizer.packages.repositories import RepositoryFile

SHA256 = "c" * 64
FILE = RepositoryFile("pool/a", Blob(f"sha256:{SHA256}", 7))
PACKAGES = f"""Package: plain
Description: not its
 Build-Ids: ff

Package: a
build-ids: aa
 bb
Filename: pool/a
Size: 7
SHA256: {SHA256}

Package: unchecked
Build-Ids: cc
Filename: pool/b
Size: 7
MD5sum: {"d" * 32}"""
PRIMARY = f"""<metadata xmlns="http://linux.duke.edu/metadata/common" xmlns:r="http://linux.duke.edu/metadata/rpm">
<package><checksum type="sha256">{SHA256}</checksum><size package="7"/><location href="pool/a"/><format>
<r:provides><r:entry name="a" ver="1"/><r:entry name="debuginfo(build-id)" ver="aa"/>
<r:entry name="debuginfo(build-id)" ver="bb"/></r:provides>
<r:requires><r:entry name="debuginfo(build-id)" ver="ff"/></r:requires></format></package>
<package><checksum type="md5">{"d" * 32}</checksum><size package="7"/><location href="pool/b"/><format>
<r:provides><r:entry name="debuginfo(build-id)" ver="cc"/></r:provides></format></package></metadata>"""
APT, RPM = apt.AptSuite("stable"), rpm.RpmRepository()


@pytest.mark.parametrize(("form", "text"), [(APT, PACKAGES), (APT, PACKAGES.replace("\n", "\r\n")), (RPM, PRIMARY)])
@pytest.mark.parametrize("step", [1, 7, 10_000])
def test_an_index_reads_the_same_in_pieces_of_any_size(form, text, step):
    pieces = (text[at : at + step].encode() for at in range(0, len(text), step))

    assert [entry for entry in form.packages(pieces) if entry[1]] == [(FILE, ["aa", "bb"]), (None, ["cc"])]


@pytest.mark.parametrize(("module", "form", "start"), [(apt, APT, b"Package: "), (rpm, RPM, b"<metadata>")])
def test_an_entry_cannot_claim_our_memory(monkeypatch, module, form, start):
    monkeypatch.setattr(module, "LONGEST_ENTRY", 1000)
    with pytest.raises(ValueError, match="longer than the limit"):
        list(form.packages([start, *[b"x" * 100] * 20]))


@pytest.mark.parametrize(
    ("form", "text", "words"),
    [
        (APT, "<html>Please log in</html>", "no Release file"),
        (APT, f"SHA256:\n {SHA256} 7 main/binary-s390x/Packages\n", "no Packages file for amd64 or arm64"),
        (RPM, "<html>Please log in</html>", "no primary index"),
        (RPM, "Please log in", "not valid XML"),
        (RPM, '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "XML entities"),
        (RPM, '<?xml version="1.0" encoding="klingon"?><a/>', "not valid XML"),
    ],
)
def test_what_is_no_repository_is_named(form, text, words):
    with pytest.raises(ValueError, match=words):
        form.indexes(text)


@pytest.mark.parametrize("path", ["../secret", "pool/../../secret", "/../secret"])
def test_a_path_cannot_leave_the_repository(path):
    with pytest.raises(Unobtainable, match="leads out"), Mirror("http://127.0.0.1:1/a", {}, None).open(path, FILE.blob):
        pass
