"""Who may ask what: the token, the names and sites that a request may come by, and what the page may load."""

import hmac
import re

from flask import Request, abort
from werkzeug.datastructures import WWWAuthenticate

from streamrasch.core.errors import InputError, quote

_LOCAL_NAME = re.compile(r"(([\w.-]+\.)?localhost|[\d.]+|\[[\da-f:.]+\])(:\d+)?|", re.IGNORECASE)
# The host is spelled out and has ended before the first {item}, so no id can change it or the scheme.
_ITEM_URL = re.compile(
    r"(?P<origin>https?://([\w-][\w.-]*|\[[\da-f:.]+\])(:\d{1,5})?)(?=[/?#])(?=.*\{item\})[^\x00-\x1f\\]*",
    re.IGNORECASE | re.ASCII,
)


def clean_token(token: str | None) -> str | None:
    """A header cannot carry space at its ends, such as the newline that `echo` leaves in a file of secrets."""
    if token and not token.strip():
        raise InputError("the token of --http-token is blank")
    return token.strip() if token else None


def check(request: Request, token: str | None, on_loopback: bool) -> None:
    """Refuse a request for data that the rules do not allow."""
    if not token and not on_loopback and request.path.startswith("/api/"):
        _ask_for_token(
            "off loopback, the page and /api/* need a token, and none is set; "
            "start this process with STREAMRASCH_HTTP_TOKEN or --http-token"
        )
    # Another site can point its own name at 127.0.0.1, and then read the routes through a browser.
    if not token and on_loopback and not _LOCAL_NAME.fullmatch(request.headers.get("Host", "")):
        abort(403, "ask for localhost or an IP address, or set --http-token to allow other names")
    if request.method == "POST" and _is_from_another_site(request):
        abort(403, "a page on another site cannot post here")
    if token and not _has_token(request, token):
        _ask_for_token("the token is missing or wrong")


def _ask_for_token(reason: str) -> None:
    abort(401, reason, www_authenticate=WWWAuthenticate("bearer"))


def _has_token(request: Request, token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1").strip(), token.encode())


def _is_from_another_site(request: Request) -> bool:
    """A browser says where a POST comes from in one of two headers. Other programs send neither."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = request.origin
    return (
        origin is not None and origin.partition("://")[2].lower() != request.headers.get("Host", "").lower()
    )


def item_origin(template: str) -> str:
    """The scheme and host of every item's address. Raises `InputError` for a template that leaves them open."""
    if not (found := _ITEM_URL.fullmatch(template)):
        raise InputError(
            "--item-url must be an http or https address with {item} after its host, such as "
            f"https://example.org/photos/{{item}}.jpg, not {quote(template)}"
        )
    return found["origin"]


def headers(item_url: str | None) -> list[tuple[str, str]]:
    """For every reply. They keep users' text inert, and let the page show items from their one host."""
    items = item_origin(item_url) if item_url else ""
    shown = f"img-src 'self' {items}; media-src {items}; frame-src {items}" if items else "img-src 'self'"
    return [
        (
            "Content-Security-Policy",
            f"default-src 'none'; script-src 'self'; style-src 'self'; {shown}; connect-src 'self'; "
            "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
        ),
        ("X-Content-Type-Options", "nosniff"),
        ("Referrer-Policy", "no-referrer"),
        ("Cross-Origin-Resource-Policy", "same-origin"),
        ("Cache-Control", "no-store"),
    ]
