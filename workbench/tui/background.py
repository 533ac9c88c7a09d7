"""Work kept off the interface thread: anything that reads a file, the database or a mesh."""

import threading
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Generic, TypeVar

from textual.message_pump import MessagePump

from meshwb.core.errors import MeshwbError

T = TypeVar("T")
Subject = TypeVar("Subject")

THREAD_NAME = "meshwb-background"
REST = 6
"""A feed rests this many times as long as it computed, so a long list cannot slow the keys."""


def in_background(
    owner: MessagePump,
    work: Callable[[], T],
    done: Callable[[T], object],
    failed: Callable[[str], object],
) -> None:
    """Run `work` in a thread; hand its value, or the cause of its failure, to `owner`'s loop."""

    def run() -> None:
        try:
            deliver = partial(done, work())
        except (MeshwbError, OSError) as error:
            deliver = partial(failed, str(error))
        except Exception as error:
            deliver = partial(failed, f"{type(error).__name__}: {error}")
        owner.call_later(lambda: deliver())

    threading.Thread(target=run, name=THREAD_NAME, daemon=True).start()


class Lane:
    """Runs one job at a time. Of those that wait, only the newest is still wanted."""

    def __init__(self, owner: MessagePump, failed: Callable[[str], object]) -> None:
        self._owner = owner
        self._failed = failed
        self._waiting: tuple[Callable[[], Any], Callable[[Any], object]] | None = None
        self.busy = False

    def run(self, work: Callable[[], T], done: Callable[[T], object] = lambda _: None) -> None:
        if self.busy:
            self._waiting = (work, done)
            return
        self.busy = True
        in_background(
            self._owner,
            work,
            lambda value: self._finish(done, value),
            lambda cause: self._finish(self._failed, cause),
        )

    def _finish(self, deliver: Callable[[T], object], value: T) -> None:
        waiting, self._waiting, self.busy = self._waiting, None, False
        if waiting:
            self.run(*waiting)
        deliver(value)


class Feed(Generic[Subject, T]):
    """Keeps what a screen shows of some subject in step with the workspace.

    `subject` and `show` run on the interface thread. `stamp` and `read` run in the background:
    `read` only when the subject, or its cheap stamp, has changed.
    """

    def __init__(
        self,
        owner: MessagePump,
        subject: Callable[[], Subject],
        stamp: Callable[[Subject], Hashable],
        read: Callable[[Subject], T],
        show: Callable[[T], object],
        failed: Callable[[str], object],
    ) -> None:
        self._subject, self._stamp, self._read, self._show = subject, stamp, read, show
        self._failed = failed
        self._lane = Lane(owner, self._fail)
        self._shown: tuple[Subject, Hashable] | None = None
        self._cause: str | None = None
        self._rested = 0.0

    def poll(self) -> None:
        """Look for changes, unless the feed is busy or resting."""
        if not self._lane.busy and time.monotonic() >= self._rested:
            self.refresh()

    def refresh(self) -> None:
        """Look for changes now."""
        subject = self._subject()

        def look() -> tuple[Hashable, T, float] | None:
            started, stamp = time.thread_time(), self._stamp(subject)
            if (subject, stamp) == self._shown:
                return None
            return stamp, self._read(subject), time.thread_time() - started

        def deliver(news: tuple[Hashable, T, float] | None) -> None:
            if subject != self._subject():
                self.refresh()
            elif news:
                stamp, value, cost = news
                self._shown, self._cause = (subject, stamp), None
                self.rest(REST * cost)
                self._show(value)

        self._lane.run(look, deliver)

    def rest(self, seconds: float) -> None:
        self._rested = max(self._rested, time.monotonic() + seconds)

    def _fail(self, cause: str) -> None:
        self._shown = None
        self.rest(2)
        if cause != self._cause:
            self._cause = cause
            self._failed(cause)
