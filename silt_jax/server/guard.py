"""The checks that every request passes before its body is parsed: its host, origin, token and size."""

import dataclasses
import secrets
import urllib.parse

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from silt_jax.server.responses import create_error_response

MAX_UPLOAD_BYTES = 200 * 2**20  # Of a multipart body, whose files are spooled to disk.
MAX_JSON_BYTES = 8 * 2**20  # Of any other body, which is held in memory.

_LOOPBACK_NAMES = {"localhost", "127.0.0.1", "::1"}
_CONTENT_SECURITY_POLICY = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; base-uri 'none'"


@dataclasses.dataclass
class AccessPolicy:
    host_names: set[str]  # Accepted in `Host`, besides loopback's names and the address that was connected to.
    proxy_names: set[str]  # Accepted in `Host`, and in `Origin` whatever `Host` is.
    token: str | None
    allows_framing: bool


class Guard:
    """ASGI middleware that enforces `policy` and the size limits."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        self._app, self._policy = app, policy
        self._headers = {
            "content-security-policy": _CONTENT_SECURITY_POLICY
            + "; frame-ancestors 'none'" * (not policy.allows_framing),
            "x-content-type-options": "nosniff",
            "referrer-policy": "same-origin",
            "cache-control": "no-cache",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, received_size = Request(scope), 0

        async def receive_within_limit() -> Message:  # A chunked body declares no size.
            nonlocal received_size
            message = await receive()
            received_size += len(message.get("body", b""))
            _check_size(request, received_size)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in self._headers.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        try:
            self._check_source(request)
            app = self._authenticate_request(request)
            _check_size(request, int(request.headers.get("content-length", 0)))
        except HTTPException as error:
            app = create_error_response(error.status_code, error.detail)
        await app(scope, receive_within_limit, send_with_headers)

    def _check_source(self, request: Request) -> None:
        """Refuses DNS rebinding by `Host`, and other sites' requests by `Origin` and `Sec-Fetch-Site`."""
        policy, headers = self._policy, request.headers
        host, origin = headers.get("host", ""), headers.get("origin")
        own_names = {*_LOOPBACK_NAMES, *policy.host_names, *policy.proxy_names, request.scope["server"][0]}
        if _parse_host_name(f"//{host}") not in own_names:
            raise HTTPException(403, f"The Host {host!r} is not this server's. Start it with --allow-host NAME.")
        if origin not in (None, f"http://{host}") and _parse_host_name(origin) not in policy.proxy_names:
            raise HTTPException(403, f"The Origin {origin!r} is not this server's. Use the page that it serves.")
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") and request.scope["path"] != "/":
            raise HTTPException(403, "The request is from another site. Use the page that this server serves.")

    def _authenticate_request(self, request: Request) -> ASGIApp:
        """Returns the application, or a redirect that moves the token from the address bar to a cookie."""
        if (token := self._policy.token) is None:
            return self._app
        cookie_name = f"silt_token_{request.scope['server'][1]}"  # Browsers share cookies between ports.

        def is_token(value: str) -> bool:
            return secrets.compare_digest(value.encode(), token.encode())

        if request.scope["path"] == "/" and is_token(request.query_params.get("token", "")):
            response = RedirectResponse("./", 303)
            response.set_cookie(cookie_name, token, httponly=True)
            return response
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if not (is_token(bearer) or is_token(request.cookies.get(cookie_name, ""))):
            raise HTTPException(
                401, "The token is missing or wrong. Open the printed address, or send 'Authorization: Bearer TOKEN'."
            )
        return self._app


def _parse_host_name(url: str | None) -> str | None:
    try:
        return urllib.parse.urlsplit(url or "").hostname
    except ValueError:
        return None


def _check_size(request: Request, size: int) -> None:
    is_upload = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
    if size > (limit := MAX_UPLOAD_BYTES if is_upload else MAX_JSON_BYTES):
        raise HTTPException(
            413, f"The request is over the limit of {limit >> 20} MiB. Use `silt remove` for this file."
        )
