"""Large real debug files, from the Debian release that this machine runs."""

import re
import subprocess

from tests.support.tools import cached, need, unavailable


def ceph_mon_debug_file():
    """About 300 MB of compressed C++ DWARF."""
    return _largest_file("ceph-mon", lambda: "ceph-mon-dbg", "./usr/lib/debug/*")


def kernel_debug_file():
    """A `vmlinux` with about 220 MB of DWARF."""
    return _largest_file("kernel", _kernel_package, "./usr/lib/debug/boot/vmlinux-*")


def _kernel_package():
    depends = subprocess.run([need("apt-cache"), "depends", "linux-image-cloud-amd64-dbg"], capture_output=True)
    found = re.search(r"Depends: (linux-image-\S+)", depends.stdout.decode())
    return found[1] if found else unavailable("apt knows no kernel debug package: run apt-get update")


def _largest_file(name, package, pattern):
    def fetch(directory):
        download = subprocess.run([need("apt-get"), "download", package()], cwd=directory, capture_output=True)
        if download.returncode:
            unavailable(f"apt-get download failed: {download.stderr.decode().strip()}")
        (archive,) = directory.glob("*.deb")
        with subprocess.Popen([need("dpkg-deb"), "--fsys-tarfile", archive], stdout=subprocess.PIPE) as contents:
            subprocess.run(["tar", "-xC", directory, "--wildcards", pattern], stdin=contents.stdout, check=True)
        archive.unlink()

    files = (path for path in cached(f"debian/{name}", fetch).rglob("*") if path.is_file())
    return max(files, key=lambda path: path.stat().st_size)
