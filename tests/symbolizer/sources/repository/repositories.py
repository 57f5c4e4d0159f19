"""Repositories that the distributions' own tools make, and a server for them that records requests."""

import gzip
import lzma
import os
import shutil
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler
from itertools import count

from tests.support.uploads import run, serving

SPEC = """
Name: {name}
Version: 1
Release: 1
Summary: Debug files
License: MIT
AutoReqProv: no
{provides}
%description
Debug files.
%install
cp -a {files}/. %buildroot/
%files
/usr
"""


class Repository:
    """`add` builds a package that lists `ids` and holds `files`. `publish` writes the indexes."""

    def __init__(self, directory):
        self.root, self._work = directory / "repository", directory / "work"
        (self.root / "pool").mkdir(parents=True)
        self._times = count(int(time.time()) - 1000)

    def add(self, name, ids, *files):
        folder = self._work / name / "usr/lib/debug"
        shutil.rmtree(self._work / name, ignore_errors=True)
        folder.mkdir(parents=True)
        for at, file in enumerate(files):
            shutil.copy(file, folder / f"{at}.debug")
        return self._build(name, ids, self._work / name)

    def publish(self, **options):
        self._write_indexes(**options)
        os.utime(self.start, (written := next(self._times), written))


class Apt(Repository):
    suffix = ".deb"

    def section(self, url):
        return {"apt": {"url": url, "suites": ["stable-debug"]}}

    @property
    def start(self):
        return self.root / "dists/stable-debug/Release"

    @property
    def index(self):
        return next(self.root.rglob("binary-amd64/Packages*"))

    def _build(self, name, ids, tree):
        (tree / "DEBIAN").mkdir()
        control = f"Package: {name}\nVersion: 1:1+b1\nArchitecture: amd64\nDescription: debug\n files\n"
        (tree / "DEBIAN/control").write_text(control + f"Build-Ids: {' '.join(ids)}\n")
        run("dpkg-deb", "-Zgzip", "--build", tree, package := self.root / "pool" / f"{name}_1%3a1+b1_amd64.deb")
        return package

    def _write_indexes(self, compression="xz", architectures=("amd64",), options=()):
        shutil.rmtree(suite := self.start.parent, ignore_errors=True)
        text = run("apt-ftparchive", "packages", "pool", cwd=self.root).encode()
        for architecture in architectures:
            (folder := suite / "main" / f"binary-{architecture}").mkdir(parents=True)
            listed = text if architecture == "amd64" else f"Package: for-{architecture}\n".encode()
            compress = {"xz": lzma.compress, "gz": partial(gzip.compress, mtime=0), "": bytes}[compression]
            (folder / f"Packages.{compression}".rstrip(".")).write_bytes(compress(listed))
        self.start.write_text(run("apt-ftparchive", *options, "release", suite))


class Rpm(Repository):
    suffix = ".rpm"

    def section(self, url):
        return {"rpm": {"url": url}}

    @property
    def start(self):
        return self.root / "repodata/repomd.xml"

    @property
    def index(self):
        return next(self.root.glob("repodata/*primary.xml*"))

    def build(self, spec, *macros):
        (self._work / "package.spec").parent.mkdir(exist_ok=True)
        (self._work / "package.spec").write_text(spec)
        places = f"_topdir {self._work}", f"_rpmdir {self.root / 'pool'}"
        run("rpmbuild", "-bb", *(f"--define={macro}" for macro in (*places, *macros)), self._work / "package.spec")

    def _build(self, name, ids, tree):
        provides = "\n".join(f"Provides: debuginfo(build-id) = {gnu}" for gnu in ids)
        self.build(
            SPEC.format(name=name, provides=provides, files=tree), "__os_install_post %nil", "_build_id_links none"
        )
        return next(self.root.rglob(f"{name}-1-1.*.rpm"))

    def _write_indexes(self, compression="gz", options=()):
        run("createrepo_c", "--no-database", f"--general-compress-type={compression}", *options, self.root)


class Server:
    """`intercept(request)` may give a status and headers in place of the file."""

    def __init__(self):
        self.requests, self.intercept, self.url = [], lambda request: None, ""

    def statuses(self, ending):
        return [request.status for request in self.requests if request.path.endswith(ending)]


@contextmanager
def served(root, tls=None):
    server = Server()

    class Handler(SimpleHTTPRequestHandler):
        def setup(self):
            if tls:
                self.request = tls.wrap_socket(self.request, server_side=True, do_handshake_on_connect=False)
            super().setup()

        def handle(self):
            with suppress(OSError), self.request:
                super().handle()

        def do_GET(self):
            self.status = None
            server.requests.append(self)
            if not (answer := server.intercept(self)):
                return super().do_GET()
            self.send_response(answer[0])
            for header in answer[1].items():
                self.send_header(*header)
            return self.end_headers()

        def log_request(self, code="-", size="-"):
            self.status = int(code)

        def log_message(self, *_):
            pass

    with serving(partial(Handler, directory=root)) as host:
        server.url = f"{'https' if tls else 'http'}://{host}"
        yield server
