"""A throwaway kube-apiserver and etcd on loopback. There is no scheduler, controller or node."""

import json
import secrets
import subprocess
from contextlib import ExitStack, contextmanager

from examples.kafka_cluster import eventually, free_port
from tests.support.helm import CHART, helm
from tests.support.tools import from_conda_forge, need

RELEASE = "otlp-symbolizer"


class ApiServer:
    def __init__(self, directory):
        self.directory, self.port, self.token = directory, free_port(), secrets.token_hex()
        self.admin = self.kubeconfig("admin", self.token)

    def kubeconfig(self, name, token):
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": "apiserver.crt"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (file := self.directory / f"{name}.kubeconfig").write_text(json.dumps(config))
        file.chmod(0o600)
        return file

    def kubectl(self, *arguments, stdin=None, check=True):
        """What it prints. With `check` off, that is None if it fails."""
        program = from_conda_forge("kubernetes-client") / "bin" / "kubectl"
        command = [program, "--kubeconfig", self.admin, "--cache-dir", self.directory / "cache", *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return None if done.returncode else done.stdout

    def apply(self, *objects):
        self.kubectl("apply", "--filename", "-", stdin="\n".join(map(json.dumps, objects)))

    def get(self, namespace, kind, name=RELEASE):
        """None if there is no such object."""
        return json.loads(self.kubectl("get", "-n", namespace, kind, name, "-o=json", "--ignore-not-found") or "null")

    def set_status(self, namespace, kind, name, status):
        patch = json.dumps({"status": status})
        self.kubectl("patch", "-n", namespace, kind, name, "--subresource=status", "--type=merge", "--patch", patch)

    def install(self, namespace, values):
        """Installs or upgrades the chart, and returns its notes."""
        place = "--kubeconfig", self.admin, "--namespace", namespace
        done = helm("upgrade", "--install", RELEASE, CHART, *place, "--timeout=3m", values=values)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout


@contextmanager
def running_api_server(directory):
    server = ApiServer(directory)
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    key, tokens, log = directory / "accounts.key", directory / "tokens.csv", directory / "log"
    subprocess.run([need("openssl"), "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    tokens.write_text(f"{server.token},admin,admin,system:masters\n")
    etcd = [
        from_conda_forge("etcd") / "bin" / "etcd",
        f"--data-dir={directory / 'etcd'}",
        *(f"--{flag}={clients}" for flag in ("listen-client-urls", "advertise-client-urls")),
        *(f"--{flag}={peers}" for flag in ("listen-peer-urls", "initial-advertise-peer-urls")),
        f"--initial-cluster=default={peers}",
    ]
    api_server = [
        from_conda_forge("kubernetes-server") / "bin" / "kube-apiserver",
        f"--etcd-servers={clients}",
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={server.port}"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24", "--authorization-mode=RBAC"),
        *(f"--cert-dir={directory}", f"--token-auth-file={tokens}", "--service-account-issuer=https://127.0.0.1"),
        *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
    ]
    with open(log, "wb") as output, ExitStack() as stack:
        for command in (etcd, api_server):
            stack.callback(stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output)).kill)
        eventually(
            lambda: server.kubectl("get", "--raw=/readyz", check=False),
            lambda: f"the API server:\n{log.read_text()[-4000:]}",
            interval=1,
        )
        yield server
