"""The writes as coroutines. Each runs in a thread, and ends when its task is cancelled."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from mergesink._calls import cancelled
from mergesink.writing import run, write, write_all

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _awaitable(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, Coroutine[Any, Any, _Result]]:
    @functools.wraps(function)
    async def in_thread(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        # At the top, it would take longer than all of the package's other imports.
        import asyncio

        is_cancelled = threading.Event()

        def work() -> _Result:
            cancelled.set(is_cancelled)
            return function(*args, **kwargs)

        running = asyncio.ensure_future(asyncio.to_thread(work))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            is_cancelled.set()
            with contextlib.suppress(Exception):
                await running
            raise

    in_thread.__name__ = in_thread.__qualname__ = f"{function.__name__}_async"
    return in_thread


write_async = _awaitable(write)
write_all_async = _awaitable(write_all)
run_async = _awaitable(run)
