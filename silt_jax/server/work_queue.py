"""Runs requests one at a time, so that memory use does not grow with their number."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

T = TypeVar("T")

_CLIENT_CLOSED = 499, "The client closed the request."
_POLL_SECONDS = 0.03


class WorkQueue:
    """A first-in, first-out queue. Waiting requests hold no thread."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def run_job(self, request: Request, job_fn: Callable[[], T]) -> T:
        """Returns `job_fn()`, unless the client of `request` has disconnected by its turn."""
        async with self._lock:
            if await request.is_disconnected():
                raise HTTPException(*_CLIENT_CLOSED)
            return await run_in_threadpool(job_fn)

    async def run_cancellable_job(self, request: Request, job_fn: Callable[[Callable[[], None]], T]) -> T:
        """Like `run_job`. `job_fn` gets a function to call between its steps, which raises once the client has left."""

        async def wait_for_disconnect() -> None:
            while not await request.is_disconnected():
                await asyncio.sleep(_POLL_SECONDS)

        def check_connection() -> None:
            if disconnect.done():
                raise HTTPException(*_CLIENT_CLOSED)

        disconnect = asyncio.create_task(wait_for_disconnect())
        try:
            return await self.run_job(request, lambda: job_fn(check_connection))
        finally:
            disconnect.cancel()
