"""Registry credentials, from a pull secret or from where `docker login` and `podman login` keep them."""

import base64
import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from symbolizer.common.http import basic_authorization
from symbolizer.packages.references import DOCKER_HUB, canonical_host

_HUB_SERVER = "https://index.docker.io/v1/"
_TOKEN_USER = "<token>"  # a helper's way to say that the secret is an identity token
_HELPER_SECONDS = 60


class RegistryError(Exception):
    """An image cannot be fetched. The message holds no secret."""


class NoSuchImage(RegistryError):
    """The registry works, and does not have it."""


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


def find_login(host: str, repository: str, file: Path | None = None) -> Login | None:
    """Reads the files and asks the helper each time, so that a renewed login is used at once."""
    for path in [file] if file else _files():
        try:
            if login := _login_in(json.loads(path.read_bytes()), host, repository):
                return login
        except FileNotFoundError:
            continue
        except OSError as error:
            raise RegistryError(f"cannot read {path}: {error.strerror}") from None
        except json.JSONDecodeError as error:
            cause = f"it is not JSON at line {error.lineno}, column {error.colno} ({error.msg})"
            raise RegistryError(f"{path} is not a valid credentials file: {cause}") from None
        except (ValueError, TypeError, AttributeError):
            raise RegistryError(f"{path} is not a valid credentials file") from None
    return None


def _files() -> list[Path]:
    if named := os.environ.get("REGISTRY_AUTH_FILE"):
        return [Path(named)]
    files = [Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")) / "config.json"]
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        files.append(Path(runtime) / "containers" / "auth.json")
    return files


def _login_in(config: Any, host: str, repository: str) -> Login | None:
    server = _HUB_SERVER if host == DOCKER_HUB else host
    helpers = config.get("credHelpers") or {}
    helper = helpers.get(host) or helpers.get(server) or config.get("credsStore")
    if helper and (login := _ask_helper(helper, server)):
        return login
    entries = {_scope(key): entry for key, entry in (config.get("auths") or {}).items()}
    for scope in sorted(entries, key=len, reverse=True):
        if f"{host}/{repository}/".startswith(f"{scope}/") and (login := _decode(entries[scope])):
            return login
    return None


def _scope(key: str) -> str:
    """A host, or for podman a namespace in one. The path of a URL is only the API's."""
    host, slash, path = key.rpartition("://")[2].partition("/")
    return canonical_host(host) + ("" if "://" in key else (slash + path).rstrip("/"))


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
        raise RegistryError(f"the credential helper {program} is not installed, or does not answer") from None
    if answer.returncode:
        return None  # it has none for this server
    try:
        fields = json.loads(answer.stdout)
        return Login(fields["Username"], fields["Secret"])
    except (ValueError, TypeError, KeyError):
        raise RegistryError(f"the credential helper {program} gave an unreadable answer") from None
