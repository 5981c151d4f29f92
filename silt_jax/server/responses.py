"""JSON responses, and the translation of exceptions to them."""

import json
from typing import Any

import pydantic
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from silt_jax.errors import ImageTooLargeError, OverwriteError, SiltError


class ErrorBody(pydantic.BaseModel):
    error: str = pydantic.Field(description="The cause and the remedy")


class AsciiJsonResponse(JSONResponse):
    """Escapes all other characters, so that it can hold a file name that is not valid UTF-8."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":"), allow_nan=False).encode()


def create_error_response(status: int, message: str) -> Response:
    return AsciiJsonResponse({"error": message}, status)


def _translate_error(_: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            return create_error_response(error.status_code, error.detail)
        case RequestValidationError():
            causes = (f"{'.'.join(map(str, each['loc'][1:])) or 'body'}: {each['msg']}." for each in error.errors())
            return create_error_response(422, " ".join(causes))
        case OverwriteError():
            return create_error_response(409, f"{error.path} already exists, and may have changes of yours.")
        case SiltError():
            return create_error_response(413 if isinstance(error, ImageTooLargeError) else 400, str(error))
        case MemoryError():
            return create_error_response(
                507, "There is not enough memory. Close other programs, or use a smaller image."
            )
        case OSError():
            return create_error_response(500, f"{error}. Correct that, and try again.")
    return create_error_response(500, f"The server failed with {error!r}. Its terminal has the traceback.")


def add_error_handlers(app: FastAPI) -> None:
    """Only an error that is none of the specific types is logged with its traceback."""
    for error_type in (HTTPException, RequestValidationError, SiltError, MemoryError, OSError, Exception):
        app.add_exception_handler(error_type, _translate_error)
