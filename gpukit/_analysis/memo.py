"""Answers that several panels ask for at once are worked out once."""

from collections.abc import Callable
from functools import lru_cache, wraps
from threading import Lock
from typing import TypeVar

from gpukit._scope import Scope

Answer = TypeVar("Answer")


def remembered(question: Callable[[Scope], Answer]) -> Callable[[Scope], Answer]:
    """Keeps the last few answers, for as long as the database file is unchanged."""
    lock = Lock()

    @lru_cache(maxsize=4)
    def answer(scope: Scope, *_state: object) -> Answer:
        return question(scope)

    @wraps(question)
    def ask(scope: Scope) -> Answer:
        # Reading comes first: it keeps writers out, so the lock's holder never waits for one.
        with scope.database.reading(), lock:
            path = scope.database.path
            files = [file.stat() for file in (path, path.with_name(f"{path.name}.wal")) if file.exists()]
            return answer(scope, *((file.st_mtime_ns, file.st_size) for file in files))

    return ask
