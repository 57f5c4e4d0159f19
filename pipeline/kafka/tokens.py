"""Tokens for SASL OAUTHBEARER, from a file or from an OAuth 2.0 token endpoint."""

import asyncio
import time
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote_plus

from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from pipeline.config.kafka_client import TokenSourceConfig
from pipeline.tls import client_context

_USABLE_SHARE_OF_LIFETIME = 0.5  # a broker ends a session when its token expires, so a nearly spent one is no use


class NoToken(KafkaConnectionError):  # type: ignore[misc]
    """Of a kind that aiokafka takes for a failed connection; any other would end its background tasks."""

    def __init__(self, why: str, *, for_good: bool = False) -> None:
        super().__init__(why)
        self.why, self.for_good = why, for_good


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, config: TokenSourceConfig) -> None:
        self._config, self._tls = config, client_context(config.tls)
        self._token, self._good_until = "", 0.0

    async def token(self) -> str:
        if self._config.token_file:
            return await asyncio.to_thread(_read, self._config.token_file)
        if time.monotonic() >= self._good_until:
            self._token, lifetime = await self._ask()
            self._good_until = time.monotonic() + lifetime * _USABLE_SHARE_OF_LIFETIME
        return self._token

    async def _ask(self) -> tuple[str, float]:
        """No error quotes the library or the server, either of which may repeat a secret."""
        import aiohttp

        config = self._config
        assert config.token_url
        form = {name: value.get_secret_value() for name, value in config.endpoint_params.items()}
        form |= {"grant_type": "client_credentials"} | ({"scope": " ".join(config.scopes)} if config.scopes else {})
        login = f"{quote_plus(config.client_id)}:{quote_plus(config.client_secret.get_secret_value())}"
        headers = {"Authorization": f"Basic {b64encode(login.encode()).decode()}"}
        url, timeout = config.token_url.get_secret_value(), aiohttp.ClientTimeout(config.timeout)
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, headers=headers, trust_env=True) as session,
                session.post(url, data=form, ssl=self._tls or True, allow_redirects=False) as response,
            ):
                if (status := response.status) != 200:
                    for_good = status < 500 and status not in (408, 429)
                    raise NoToken(f"token_url answered {status} to client_id {config.client_id}", for_good=for_good)
                answer = await response.json(content_type=None)
                return str(answer["access_token"]), float(answer.get("expires_in") or 0)
        except aiohttp.ClientConnectorCertificateError:
            raise NoToken("the certificate of token_url is not trusted", for_good=True) from None
        except (aiohttp.ClientError, OSError):
            raise NoToken("token_url cannot be reached") from None
        except (ValueError, KeyError, TypeError):
            raise NoToken("token_url answered without a token") from None


def _read(path: Path) -> str:
    try:
        token = path.read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise NoToken(f"token_file cannot be read: {error.strerror}", for_good=True) from None
    if not token:
        raise NoToken("token_file is empty")  # as it is for a moment while it is rewritten
    return token
