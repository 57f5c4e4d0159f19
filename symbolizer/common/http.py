"""What our HTTP clients share."""

import base64
import hashlib
import ipaddress
import re
import time
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

USER_AGENT = "otlp-symbolizer"
REDIRECTS, MOST_REDIRECTS = (301, 302, 303, 307, 308), 5


def basic_authorization(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def public_name(url: str) -> str:
    """For logs and labels. A path may hold a token, so only a short hash of it tells two addresses apart."""
    parts = urlsplit(url)
    path = parts.path.strip("/")
    hidden = f"/[path-{hashlib.sha256(path.encode()).hexdigest()[:6]}]" if path else ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{hidden}"


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False


def proxy_from_environment(scheme: str, host: str | None, port: int | None) -> str | None:
    """What HTTP_PROXY, HTTPS_PROXY and NO_PROXY choose."""
    proxy = None if proxy_bypass(f"{host}:{port}") else getproxies().get(scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def retry_after(header: str) -> float:
    """Seconds or an HTTP date. Anything else leaves the wait to our own backoff."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
        return float(header)
    try:
        return max(parsedate_to_datetime(header).replace(tzinfo=UTC).timestamp() - time.time(), 0.0)
    except (ValueError, OverflowError):
        return 0.0
