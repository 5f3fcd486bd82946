"""Bearer tokens for SASL OAUTHBEARER, from an OAuth token endpoint or from AWS's signer for MSK.

No message here quotes a secret, a token, the endpoint's address or the free text of its answer.
"""

import base64
import json
import logging
import math
import re
import ssl
import threading
import time
import urllib.request
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode

from streamrasch.core.errors import InputError, StreamraschError
from streamrasch.kafka.connection import MSK_IAM, KafkaSettings
from streamrasch.kafka.ports import Unavailable

log = logging.getLogger(__name__)

_TIMEOUT_S = 5
_MAX_ANSWER_BYTES = 1 << 20
_DEFAULT_LIFETIME_S = 60  # for a token that does not say when it expires
_BEARER = re.compile(r"[\w.~+/-]+=*", re.ASCII)  # RFC 6750's syntax for a token
_TRY_LATER = (408, 429)  # HTTP statuses, besides those from 500 up


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    expires_at: float  # by `time.time`


class Tokens:
    """One token for all the clients of a cluster.

    It is renewed after half its life. The clients ask again later than that, so they then get a new one.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._fetch = _from_aws if settings.mechanism == MSK_IAM else _from_endpoint
        self._lock = threading.Lock()
        self._token = Token("", 0)
        self._renew_at = 0.0

    def current(self) -> Token:
        """Raises `Unavailable` if a retry may help. A failure to renew is only logged while the old token lasts."""
        with self._lock:
            if time.time() >= self._renew_at:
                try:
                    self._token = self._fetch(self._settings)
                except StreamraschError as error:
                    if time.time() >= self._token.expires_at:
                        raise
                    log.warning("%s; using the old token until it expires", error)
                self._renew_at = (time.time() + self._token.expires_at) / 2
            return self._token


def _from_aws(settings: KafkaSettings) -> Token:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise InputError(
            f"the mechanism {MSK_IAM} needs AWS's signer: pip install 'streamrasch[msk]'"
        ) from None
    try:
        value, expires_at_ms = MSKAuthTokenProvider.generate_auth_token(settings.aws_region)
    except Exception as error:
        # The signer fails with an AttributeError when it finds no credentials. That can be a passing fault
        # of the service that hands them out, like the other errors.
        why = "none were found" if isinstance(error, AttributeError) else type(error).__name__
        raise Unavailable(f"cannot get AWS credentials ({why}); check the role or AWS_PROFILE") from None
    return Token(value, expires_at_ms / 1000)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the client's secret to wherever it points."""

    def redirect_request(self, *_: Any) -> None:
        return None


def _from_endpoint(settings: KafkaSettings) -> Token:
    """Ask for a token with the client's id and secret, as in section 4.4 of RFC 6749."""
    login = f"{quote_plus(settings.client_id or '')}:{quote_plus(settings.client_secret or '')}"
    form = {"grant_type": "client_credentials"} | ({"scope": settings.scope} if settings.scope else {})
    headers = {
        "Authorization": f"Basic {base64.b64encode(login.encode()).decode()}",
        "Accept": "application/json",
    }
    request = urllib.request.Request(settings.token_url or "", urlencode(form).encode(), headers)
    opener = urllib.request.build_opener(_NoRedirects, urllib.request.HTTPSHandler(context=_trust(settings)))
    try:
        with opener.open(request, timeout=_TIMEOUT_S) as response:
            return _token_in(response.read(_MAX_ANSWER_BYTES))
    except HTTPError as error:
        error.close()
        if error.code >= 500 or error.code in _TRY_LATER:
            raise Unavailable(f"the token endpoint failed with HTTP {error.code}") from None
        raise StreamraschError(
            f"the token endpoint refused with HTTP {error.code}; "
            "check token_url, client_id, client_secret and scope"
        ) from None
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise StreamraschError(
                f"cannot trust the certificate of the token endpoint ({cause.verify_message}); "
                "add its authority to ca_file"
            ) from None
        why = getattr(cause, "strerror", None) or type(cause).__name__
        raise Unavailable(f"cannot reach the token endpoint: {why}") from None


def _trust(settings: KafkaSettings) -> ssl.SSLContext:
    """The endpoint may be public while the brokers are private, so trust both the system and `ca_file`."""
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as for the brokers
    if settings.ca_file:
        context.load_verify_locations(settings.ca_file)
    return context


def _token_in(body: bytes) -> Token:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        answer = json.loads(body)
        value, lifetime_s = answer["access_token"], float(answer.get("expires_in") or _DEFAULT_LIFETIME_S)
        if _BEARER.fullmatch(value) and 0 < lifetime_s < math.inf:
            return Token(value, time.time() + lifetime_s)
    raise StreamraschError("the token endpoint's answer holds no usable access_token; check token_url")
