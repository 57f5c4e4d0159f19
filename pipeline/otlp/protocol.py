"""What OTLP says on both transports: the answers to a request, and how they are encoded."""

import importlib.util
import json
from enum import Enum

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc import code_pb2
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import ExportProfilesServiceResponse

from pipeline.delivery.interfaces import Ack
from pipeline.terminal import UsageError
from symbolizer.common import compression

PROTOBUF, JSON = "application/x-protobuf", "application/json"
# The specification raises this number when the schema changes incompatibly. A request without it means 1.
VERSION_HEADER, VERSION = "otlp-profiles-development-version", "1"
RETRY_AFTER_SECONDS = 1
MESSAGE_BYTES = 1000  # gRPC carries an explanation in headers, which peers limit to 8 KiB

HeaderList = list[tuple[str, str]]


class Answer(Enum):
    """Why a listener does not acknowledge a request, as an HTTP status and a gRPC code."""

    MALFORMED = 400, code_pb2.INVALID_ARGUMENT
    UNAUTHENTICATED = 401, code_pb2.UNAUTHENTICATED
    UNKNOWN_PATH = 404, code_pb2.UNIMPLEMENTED
    WRONG_METHOD = 405, code_pb2.UNIMPLEMENTED
    ALREADY_EXISTS = 409, code_pb2.ALREADY_EXISTS
    OUT_OF_ORDER = 412, code_pb2.FAILED_PRECONDITION
    TOO_LARGE = 413, code_pb2.RESOURCE_EXHAUSTED
    UNSUPPORTED_ENCODING = 415, code_pb2.UNIMPLEMENTED
    UNAVAILABLE = 503, code_pb2.UNAVAILABLE

    def __init__(self, http_status: int, grpc_code: int) -> None:
        self.http_status, self.grpc_code = http_status, grpc_code


class Rejection(Exception):
    """The receiver's answer to a request that it does not acknowledge."""

    def __init__(self, answer: Answer, message: str) -> None:
        super().__init__(message.encode(errors="replace")[:MESSAGE_BYTES].decode(errors="ignore"))
        self.answer = answer

    def status(self) -> Status:
        status = Status(code=self.answer.grpc_code, message=str(self))
        if self.answer is Answer.UNAVAILABLE:
            status.details.add().Pack(RetryInfo(retry_delay={"seconds": RETRY_AFTER_SECONDS}))
        return status


class TryAgain(Exception):
    """An exporter's attempt failed, and the record is not known to be at fault."""

    def __init__(self, why: str, after: float = 0.0) -> None:
        super().__init__(why)
        self.after = after


class TenantRefused(TryAgain):
    """The backend throttles the sender or refuses its credentials, which may be so for one tenant alone."""


class TenantThrottled(TenantRefused):
    """The backend throttles the sender."""


FAILURES_OF_ONE_TENANT: dict[int, type[TryAgain]] = {401: TenantRefused, 403: TenantRefused, 429: TenantThrottled}


class ServerError(TryAgain):
    """An attempt failed in a way that an outage and a bad record share. `ServerErrors` tells them apart."""


def require_grpc(feature: str = "OTLP over gRPC") -> None:
    if not importlib.util.find_spec("grpclib"):
        raise UsageError(f"{feature} needs one more package: pip install 'otlp-symbolizer[grpc]'")


def response_for(ack: Ack) -> Message:
    response = ExportProfilesServiceResponse()
    if ack.rejected_profiles or ack.message:
        response.partial_success.rejected_profiles = ack.rejected_profiles
        response.partial_success.error_message = ack.message
    return response


def encode(message: Message, content_type: str) -> bytes:
    if content_type == JSON:
        return json_format.MessageToJson(message, indent=None).encode()
    return message.SerializeToString()


def read_response(body: bytes, content_type: str = PROTOBUF) -> Ack:
    """The status has already said that the request is accepted, so an odd body changes nothing."""
    response = ExportProfilesServiceResponse()
    try:
        if content_type == JSON:
            json_format.Parse(body, response, ignore_unknown_fields=True)
        else:
            response.ParseFromString(body)
    except (DecodeError, json_format.ParseError, ValueError):
        return Ack()
    return Ack(max(response.partial_success.rejected_profiles, 0), response.partial_success.error_message)


def read_explanation(body: bytes, content_type: str) -> str:
    """The message of a `Status`, or else the body as it is: Pyroscope and proxies answer in plain text."""
    try:
        if content_type == PROTOBUF:
            return str(Status.FromString(body).message)
        if content_type == JSON:
            return str(json.loads(body)["message"])
    except (DecodeError, ValueError, LookupError, TypeError, RecursionError):
        pass
    return body.decode(errors="replace").strip()


def read_retry_delay(status: bytes) -> float | None:
    retry = RetryInfo()
    try:
        found = any(detail.Unpack(retry) for detail in Status.FromString(status).details)
    except DecodeError:
        return None
    return retry.retry_delay.seconds + retry.retry_delay.nanos / 1e9 if found else None


def decompress(data: bytes, encoding: str, limit: int) -> bytes:
    """`encoding` is as a header names it. Raises `Rejection`."""
    if encoding in ("", "identity", "none"):
        return data
    if data and encoding not in ("gzip", "deflate", "zlib", "zstd"):
        raise Rejection(Answer.UNSUPPORTED_ENCODING, "that compression is not supported; use gzip, zstd or none")
    try:
        return compression.decompress(encoding.replace("deflate", "zlib"), data, limit)
    except compression.ExpandsTooFar as error:
        raise Rejection(Answer.TOO_LARGE, f"the request is too large: {error}") from None
    except compression.BadCompression as error:
        raise Rejection(Answer.MALFORMED, f"the body cannot be read: {error}") from None
