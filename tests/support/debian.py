"""Real files, from the Debian release that this machine runs."""

import re
import subprocess

from tests.support.tools import cached, need, unavailable


def ceph_mon_debug_file():
    """About 300 MB of compressed C++ DWARF."""
    files = _unpacked("ceph-mon", lambda: "ceph-mon-dbg", "./usr/lib/debug/*").rglob("*.debug")
    return max(files, key=lambda path: path.stat().st_size)


def ceph_osd_debug_file():
    """515 MB of the DWARF that is read, compressed."""
    files = _unpacked("ceph-osd", lambda: "ceph-osd-dbg", "./usr/lib/debug/*").rglob("*.debug")
    return max(files, key=lambda path: path.stat().st_size)


def kernel_debug_file():
    """A `vmlinux` with about 220 MB of DWARF."""
    return next(_kernel_files().rglob("vmlinux-*"))


def kernel_module():
    return next(_kernel_files().rglob("xfs.ko"))


def musl_archive():
    """musl's `libc.a`, whose `memcpy` and other assembly have symbols without a size."""
    return next(_unpacked("musl", lambda: "musl-dev", "*/libc.a").rglob("libc.a"))


def _kernel_files():
    return _unpacked("linux", _kernel_package, "./usr/lib/debug/boot/vmlinux-*", "*/xfs.ko")


def _kernel_package():
    depends = subprocess.run([need("apt-cache"), "depends", "linux-image-cloud-amd64-dbg"], capture_output=True)
    found = re.search(r"Depends: (linux-image-\S+)", depends.stdout.decode())
    return found[1] if found else unavailable("apt knows no kernel debug package: run apt-get update")


def _unpacked(name, package, *patterns):
    def fetch(directory):
        download = subprocess.run([need("apt-get"), "download", package()], cwd=directory, capture_output=True)
        if download.returncode:
            unavailable(f"apt-get download failed: {download.stderr.decode().strip()}")
        (archive,) = directory.glob("*.deb")
        with subprocess.Popen([need("dpkg-deb"), "--fsys-tarfile", archive], stdout=subprocess.PIPE) as contents:
            subprocess.run(["tar", "-xC", directory, "--wildcards", *patterns], stdin=contents.stdout, check=True)
        archive.unlink()

    return cached(f"debian/{name}", fetch)
