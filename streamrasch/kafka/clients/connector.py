"""Opens kafka-python's clients, limits how long a call may wait, and turns their errors into ours.

Many of kafka-python's calls wait for ever while the broker is down. So they are run on a background thread,
and the caller waits for that thread with a timeout.
"""

import ssl
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from kafka import errors

from streamrasch.core.errors import InputError, StreamraschError
from streamrasch.kafka.clients import patches
from streamrasch.kafka.connection import KafkaSettings
from streamrasch.kafka.ports import CALL_TIMEOUT_S, Unavailable
from streamrasch.kafka.tokens import Tokens

T = TypeVar("T")

CLIENT_ID = "streamrasch"
CLOSE_TIMEOUT_S = 0.5  # short, because a daemon that stops closes several clients in turn
RECONNECT_MAX_MS = 1000
_BOOTSTRAP_TIMEOUT_MS = 10_000
_REFUSAL_CHECK_S = 0.05  # how often a waiting call looks whether the broker has refused the connection


def in_background(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a daemon thread. An executor is of no use here: its threads would block the exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="streamrasch-kafka", daemon=True).start()
    return future


def close_promptly(close: Callable[[], object]) -> None:
    """Call `close`, but wait only briefly, because it may never return while the broker is down."""
    wait([in_background(close)], CLOSE_TIMEOUT_S)


class Connector:
    """Opens the clients of one cluster, and remembers why the latest connection failed, to explain errors."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self._failure: Exception | None = None  # None if the latest attempt to connect succeeded
        self.tokens = Tokens(settings) if settings.uses_tokens else None
        self._options: dict[str, Any] = {
            "bootstrap_servers": settings.server_list,
            "client_id": CLIENT_ID,
            "bootstrap_timeout_ms": _BOOTSTRAP_TIMEOUT_MS,
            "reconnect_backoff_max_ms": RECONNECT_MAX_MS,
            "security_protocol": settings.protocol,
            "ssl_context": _tls_context(settings) if settings.tls else None,
            "sasl_mechanism": settings.sasl_mechanism,
            "sasl_plain_username": settings.username,
            "sasl_plain_password": settings.password,
        }
        if tokens := self.tokens:
            provider = patches.TokenProvider(lambda: tokens.current().value, settings.extension_map)
            self._options["sasl_oauth_token_provider"] = provider

    def open(self, kind: Callable[..., T], **options: Any) -> T:
        """Open a consumer, producer or admin client. This waits for a broker, so call it in the background."""
        self.check_login()
        return patches.open_client(kind, self._on_connect, **self._options, **options)

    def check_login(self) -> None:
        """Raise if a token is needed and none can be had. A client that found this out would hide the cause."""
        if self.tokens:
            self.tokens.current()

    def result(self, future: Future[T]) -> T:
        """The future's result. Waits up to `CALL_TIMEOUT_S`, but raises at once if the connection is refused."""
        deadline = time.monotonic() + CALL_TIMEOUT_S
        while not wait([future], _REFUSAL_CHECK_S).done:
            if self._refusal() or time.monotonic() > deadline:
                raise self._refusal() or self._unavailable("it did not answer")
        with self.plain_errors():
            return future.result()

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        """Turn kafka-python's errors into `Unavailable` if a retry may help, or else `StreamraschError`."""
        try:
            yield
        except errors.KafkaError as error:
            if isinstance(error, errors.RetriableError | errors.UnknownBrokerIdError):
                raise self._refusal() or self._unavailable(describe(error)) from error
            raise self._refusal() or StreamraschError(f"Kafka refused: {describe(error)}") from error

    def _on_connect(self, failure: Exception | None) -> None:
        self._failure = failure

    def _refusal(self) -> StreamraschError | None:
        """The error to give if the latest connection failed in a way that waiting will not mend."""
        failure, where = self._failure, f"Kafka at {self.settings.servers}"
        if isinstance(failure, errors.SaslAuthenticationFailedError):
            login = "token" if self.tokens else "username and password"
            return StreamraschError(f"{where} did not accept the {login}")
        if isinstance(failure, errors.UnsupportedSaslMechanismError | errors.IllegalSaslStateError):
            return StreamraschError(
                f"{where} does not take the SASL mechanism {self.settings.sasl_mechanism}"
            )
        no_token = failure.__cause__ if failure else None
        if isinstance(no_token, StreamraschError) and not isinstance(no_token, Unavailable):
            return no_token
        if failure and isinstance(cause := failure.__context__, ssl.SSLCertVerificationError):
            advice = "check ca_file and the server's name"
            return StreamraschError(
                f"cannot trust the certificate of {where} ({cause.verify_message}); {advice}"
            )
        return None

    def _unavailable(self, otherwise: str) -> Unavailable:
        why = describe(self._failure) if self._failure else otherwise
        return Unavailable(f"cannot reach Kafka at {self.settings.servers}: {why}")


def describe(error: BaseException) -> str:
    """An error of kafka-python's, in words that are fit to show to a user."""
    text = str(error).removeprefix("KafkaConnectionError: ")
    if (
        "socket disconnected" in text or "Invalid frame length" in text
    ):  # the second is a TLS alert, read as Kafka
        return "it hung up, as it does when the security settings do not suit the port"
    return text.partition(": Request '")[0]  # the admin client appends the whole request and response


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError:
        raise InputError(f"the ca_file {settings.ca_file} holds no PEM certificate") from None
    # From Python 3.13, strict checking is the default. It refuses the certificates of many private
    # authorities that other Kafka clients trust.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        if settings.cert_file:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(settings.cert_file, settings.key_file, settings.key_password or "")
    except OSError:
        raise InputError(
            "cannot load cert_file and key_file: check that they are PEM, and key_password"
        ) from None
    return context
