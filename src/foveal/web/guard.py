"""Who may call the server. Every request passes here before its body is read."""

import ipaddress
import re
import secrets
import socket
from collections.abc import Sequence

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from foveal.errors import InputError

SHORTEST_TOKEN = 16
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^\s:/@\[\]]+))(?::\d+)?")


def new_token() -> str:
    return secrets.token_hex(24)


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


class Access:
    """The rules for a server that listens on `host`. `names` are further names by which it may be addressed.

    There is always a token, since other accounts on the machine can reach loopback. Without one, a new one is made.
    """

    def __init__(self, host: str = "127.0.0.1", token: str | None = None, names: Sequence[str] = ()) -> None:
        self.local = is_loopback(host) and not names
        if token is None and not self.local:
            raise InputError(
                f"other machines can reach {', '.join(names) or host!r}, so it needs a token: set FOVEAL_TOKEN to one"
                f" of {SHORTEST_TOKEN} or more characters, such as {secrets.token_urlsafe(18)}"
            )
        if token is not None and not re.fullmatch(f"[!-~]{{{SHORTEST_TOKEN},}}", token):
            raise InputError(f"a token has {SHORTEST_TOKEN} or more ASCII characters, and no spaces")
        self.token = token or new_token()
        self._names = {name.lower() for name in (host, socket.gethostname(), *names)}
        # A browser sends a cookie to every port of a host, so it holds a secret that ends with this process.
        self.cookie, self.session = f"foveal-{secrets.token_hex(4)}", secrets.token_urlsafe(32)
        # Other accounts can read a browser's command line, so the address that is opened has a token for one use.
        self.ticket: str | None = new_token()

    def admits(self, token: str) -> bool:
        """Whether a token in the page's address earns the cookie."""
        if self.ticket and _same(token, self.ticket):
            self.ticket = None
            return True
        return _same(token, self.token)

    def set_cookie(self, response: Response, secure: bool = False) -> None:
        response.set_cookie(self.cookie, self.session, httponly=True, samesite="strict", secure=secure)

    def refusal(self, request: HTTPConnection) -> JSONResponse | None:
        headers = request.headers
        host = headers.get("host", "").lower()
        if not self._known(host):
            return _refuse(403, "the Host header does not name this server; --allow-host adds a name")
        if "origin" in headers and headers["origin"].lower() not in (f"http://{host}", f"https://{host}"):
            return _refuse(403, "requests from another origin are refused")
        if not request.scope["path"].startswith("/api/"):
            return None  # the page's own files and the schema hold nothing of the user's
        if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return _refuse(403, "requests from another site are refused")
        if _same(headers.get("authorization", ""), f"Bearer {self.token}"):
            return None
        if _same(request.cookies.get(self.cookie, ""), self.session):
            return None
        return _refuse(401, "this server needs its token, as: Authorization: Bearer TOKEN")

    def _known(self, header: str) -> bool:
        """A name that somebody else controls could be pointed at this machine. A numeric address cannot."""
        if not (found := _HOST.fullmatch(header)):
            return False
        host = found[1] or found[2]
        return is_loopback(host) or (not self.local and (host in self._names or _address(host) is not None))


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app = app
        self.access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self.access.refusal(HTTPConnection(scope)) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, send_with_headers)


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())


def _refuse(status: int, why: str) -> JSONResponse:
    return JSONResponse({"detail": why}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
