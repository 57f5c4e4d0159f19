"""A store's URL and options, turned into obstore's settings."""

import configparser
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

_S3 = ("s3", "s3a")
_SCHEMES = (*_S3, "gs", "az", "azure", "abfs", "abfss", "https", "file")
_AZURE_WITH_CONTAINER_AS_USER = ("abfs", "abfss")
_CLIENT_OPTIONS = ("allow_http", "connect_timeout", "read_timeout", "timeout", "proxy_url", "proxy_excludes")
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "AZURE_STORAGE_ENDPOINT")
_AWS_CREDENTIAL_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE")
_AWS_KEYS = ("access_key_id", "secret_access_key", "session_token")
_GOOGLE_CREDENTIALS = ("service_account_key", "service_account", "service_account_path", "application_credentials")
_GCLOUD_CREDENTIALS = "~/.config/gcloud/application_default_credentials.json"
_UNSUPPORTED_GOOGLE_TYPES = ("external_account", "external_account_authorized_user", "impersonated_service_account")


class MissingHere(ValueError):
    """The settings may be right for another machine: this one lacks a file, a variable or a package."""


def parse_url(url: str) -> SplitResult:
    """Raises ValueError, without repeating the URL: a wrong one may hold a secret."""
    parts = None
    with suppress(ValueError):
        parts = urlsplit(url)
    if parts is None or parts.scheme not in _SCHEMES:
        raise ValueError(
            "a store's URL is s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///PATH"
        )
    if parts.query or parts.password or (parts.username and parts.scheme not in _AZURE_WITH_CONTAINER_AS_USER):
        raise ValueError("a store's URL takes no credentials and no query: give them as options or in the environment")
    if parts.scheme == "file" and (parts.netloc not in ("", "localhost") or not parts.path.startswith("/")):
        raise ValueError("a file:// store needs an absolute path, and so three slashes: file:///var/symbols")
    if parts.scheme != "file" and not parts.netloc:
        raise ValueError(f"a store's URL needs a bucket after {parts.scheme}://")
    return parts


def local_directory(url: SplitResult) -> Path | None:
    return Path(unquote(url.path)) if url.scheme == "file" else None


def split_options(url: SplitResult, options: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The cloud's own settings, and the HTTP client's."""
    cloud = {key.lower().removeprefix("aws_"): value for key, value in options.items()}
    client = {key: cloud.pop(key) for key in _CLIENT_OPTIONS if key in cloud}
    if ca_file := cloud.pop("ca_file", None):
        try:
            client["root_certificate"] = Path(ca_file).read_text(errors="replace")
        except OSError as error:
            raise MissingHere(f"cannot read the store's ca_file {ca_file}: {error.strerror}") from None
    if url.scheme in _S3:
        # Some compatible servers refuse the bulk call, and its answer is 200 even when our one key was denied.
        cloud = {"disable_bulk_delete": "true"} | _aws_profile(cloud) | cloud
    endpoints = [value for key, value in cloud.items() if key.endswith(("endpoint", "endpoint_url", "base_url"))]
    if any(e.startswith("http://") for e in endpoints or [os.environ.get(name, "") for name in _ENDPOINT_VARIABLES]):
        client.setdefault("allow_http", "true")  # whoever wrote http:// meant it
    return cloud, client


def unsupported_google_credentials(options: Mapping[str, str]) -> str | None:
    """The type of any credentials that obstore would find for GCS, and cannot use."""
    given = {key.lower().removeprefix("google_"): value for key, value in (*os.environ.items(), *options.items())}
    given.setdefault("application_credentials", os.path.expanduser(_GCLOUD_CREDENTIALS))
    for key in _GOOGLE_CREDENTIALS:
        with suppress(KeyError, OSError, TypeError, ValueError):
            kind: str = json.loads(given[key] if key.endswith("key") else Path(given[key]).read_bytes())["type"]
            if kind in _UNSUPPORTED_GOOGLE_TYPES:
                return kind
    return None


def _aws_profile(given: Mapping[str, str]) -> dict[str, str]:
    """The static keys and region that `aws configure` saved, unless given otherwise. obstore reads neither."""
    name = os.environ.get("AWS_PROFILE") or "default"
    saved = _read_section("AWS_CONFIG_FILE", "~/.aws/config", name if name == "default" else f"profile {name}")
    saved |= _read_section("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", name)
    settings = {}
    if "access_key_id" not in given and not any(map(os.environ.get, _AWS_CREDENTIAL_VARIABLES)):
        settings = {key: saved[f"aws_{key}"] for key in _AWS_KEYS if f"aws_{key}" in saved}
    if "region" in saved and not (os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")):
        settings["region"] = saved["region"]
    return settings


def _read_section(variable: str, default_path: str, section: str) -> dict[str, str]:
    path = os.path.expanduser(os.environ.get(variable) or default_path)
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):
        raise ValueError(f"{path} is not a valid AWS settings file") from None  # the error would quote its lines
    return dict(parser[section]) if parser.has_section(section) else {}
