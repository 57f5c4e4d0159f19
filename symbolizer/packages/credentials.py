"""Registry credentials, from a pull secret or from where `docker login` and `podman login` keep them."""

import base64
import json
import os
import re
import subprocess
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from symbolizer.common.http import basic_authorization
from symbolizer.packages.downloads import DownloadError
from symbolizer.packages.references import DOCKER_HUB, canonical_host

_HUB_SERVER = "https://index.docker.io/v1/"
_TOKEN_USER = "<token>"  # a helper's way to say that the secret is an identity token
_HELPER_SECONDS = 60


@dataclass(frozen=True)
class Login:
    user: str
    secret: str = field(repr=False)

    @property
    def is_identity_token(self) -> bool:
        return self.user == _TOKEN_USER

    @property
    def basic(self) -> str:
        return basic_authorization(self.user, self.secret)


def find_logins(host: str, repository: str, file: Path | None = None) -> list[Login]:
    """In the order to try them. Reads the files and asks the helper each time, so that a renewal counts at once."""
    for path in [file] if file else _files():
        try:
            if logins := _logins_in(json.loads(path.read_bytes()), host, repository):
                return logins
        except FileNotFoundError:
            continue
        except OSError as error:
            raise DownloadError(f"cannot read {path}: {error.strerror}") from None
        except json.JSONDecodeError as error:
            cause = f"it is not JSON at line {error.lineno}, column {error.colno} ({error.msg})"
            raise DownloadError(f"{path} is not a valid credentials file: {cause}") from None
        except (ValueError, TypeError, AttributeError):
            raise DownloadError(f"{path} is not a valid credentials file") from None
    return []


def _files() -> list[Path]:
    if named := os.environ.get("REGISTRY_AUTH_FILE"):
        return [Path(named)]
    files = [Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")) / "config.json"]
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        files.append(Path(runtime) / "containers" / "auth.json")
    return files


def _logins_in(config: Any, host: str, repository: str) -> list[Login]:
    server = _HUB_SERVER if host == DOCKER_HUB else host
    helpers = config.get("credHelpers") or {}
    helper = helpers.get(host) or helpers.get(server) or config.get("credsStore")
    if helper and (login := _ask_helper(helper, server)):
        return [login]
    # The kubelet's order: a longer path before a shorter one, and a host's own name before a wildcard.
    entries = [(_scope(key), entry) for key, entry in (config.get("auths") or {}).items()]
    entries.sort(key=lambda pair: pair[0], reverse=True)
    logins = (_decode(entry) for scope, entry in entries if _covers(scope, host, repository))
    return list(dict.fromkeys(filter(None, logins)))


def _scope(key: str) -> tuple[str, str]:
    """The host and the start of a repository that a key is for. A leading /v1/ or /v2/ is only the API's path.

    So Docker's `https://index.docker.io/v1/refresh-token` is for no repository but one called `refresh-token`.
    """
    host, _, path = key.rpartition("://")[2].partition("/")
    return canonical_host(host), re.sub(r"^v[12](/|$)", "", path).strip("/")


def _covers(scope: tuple[str, str], host: str, repository: str) -> bool:
    """As for the kubelet, a wildcard stays within one part of a host's name, and the ports must be equal."""
    pattern, path = scope
    (wanted, _, wanted_port), (name, _, port) = pattern.partition(":"), host.partition(":")
    fits = wanted.count(".") == name.count(".") and all(map(fnmatchcase, name.split("."), wanted.split(".")))
    return (wanted == name or fits) and wanted_port == port and (not path or f"{repository}/".startswith(f"{path}/"))


def _decode(entry: Any) -> Login | None:
    if token := entry.get("identitytoken"):
        return Login(_TOKEN_USER, token)
    if auth := entry.get("auth"):
        user, _, secret = base64.b64decode(auth).decode().partition(":")
        return Login(user, secret)
    return Login(entry["username"], entry.get("password", "")) if entry.get("username") else None


def _ask_helper(helper: str, server: str) -> Login | None:
    program = f"docker-credential-{helper}"
    try:
        answer = subprocess.run([program, "get"], input=server.encode(), capture_output=True, timeout=_HELPER_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        raise DownloadError(f"the credential helper {program} is not installed, or does not answer") from None
    if answer.returncode:
        return None  # it has none for this server
    try:
        fields = json.loads(answer.stdout)
        return Login(fields["Username"], fields["Secret"])
    except (ValueError, TypeError, KeyError):
        raise DownloadError(f"the credential helper {program} gave an unreadable answer") from None
