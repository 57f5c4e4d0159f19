"""A library's network error in a few plain words. Its own text may quote a URL, and so a secret."""

import os
import socket
import ssl


def describe(error: BaseException) -> str:
    for cause in (getattr(error, "certificate_error", None), getattr(error, "os_error", None), error.__cause__):
        if isinstance(cause, OSError):
            return describe(cause)
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        if error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"):
            return "it does not speak TLS; for plain text, start the endpoint with http://"
        return f"TLS failed: {str(error.reason or 'no reason given').lower().replace('_', ' ')}"
    if isinstance(error, socket.gaierror | UnicodeError):
        return "the host's name does not resolve"
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return "the connection failed, or closed before an answer"
