"""Running calls in threads: requests, which mostly wait, and libraries that release the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

THREADS = 32
MAX_THREADS = 512
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_threads(
    call: Callable[[_Item], _Result],
    items: Iterable[_Item],
    threads: int = THREADS,
    ahead: int | None = None,
) -> Generator[_Result, None, None]:
    """Like `map`, in a thread pool. Results and errors come in the order of the items.

    Each call runs in a copy of the caller's context, and so under the caller's lease. `ahead` is
    how many calls may run before their results are asked for. Closing this ends the threads.
    """
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[_Result]] = deque()
    try:
        for future in _submitted(pool, call, items):
            pending.append(future)
            if len(pending) > (ahead or 2 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _submitted(
    pool: ThreadPoolExecutor, call: Callable[[_Item], _Result], items: Iterable[_Item]
) -> Iterator[Future[_Result]]:
    try:
        for item in items:
            yield pool.submit(copy_context().run, call, item)
    except Exception as error:  # raised after the results of the items before it
        failed: Future[_Result] = Future()
        failed.set_exception(error)
        yield failed
