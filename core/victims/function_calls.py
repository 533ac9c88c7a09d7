"""Calls a user's function, which may be remote: with a timeout, retries and a log of answers."""

import hashlib
import json
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypedDict

import torch
from torch import Tensor

from meshwb.core.errors import MeshwbError
from meshwb.core.victims.query_count import QueryLimitError, current_count

RETRY_DELAYS = (0.0, 0.0, 0.05, 0.2, 0.8)
"""The seconds to wait before each retry."""
DEFAULT_TIMEOUT = 300.0
"""The seconds after which a call is interrupted, unless the user sets another limit."""


class _Answer(TypedDict):
    key: str
    """The digest of the function's input."""
    scores: list[list[float]]
    attempts: int


class AnswerLog:
    """A file with one line of JSON for each answer. It is created with the first answer.

    Args:
        path: The file, which may hold the answers of an earlier process.
        make_folder: Creates the file's folder, which it is given.
    """

    def __init__(self, path: Path, make_folder: Callable[[Path], None]) -> None:
        self._path = path
        self._make_folder = make_folder
        self._earlier: dict[str, _Answer] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError):  # A process that is killed may leave half a line.
                answer = json.loads(line)
                self._earlier[answer["key"]] = answer

    def find(self, key: str) -> _Answer | None:
        """Return the answer with this key, if the file held it when it was opened."""
        return self._earlier.get(key)

    def append(self, answer: _Answer) -> None:
        """Write an answer at once."""
        self._make_folder(self._path.parent)
        with self._path.open("a") as file:
            file.write(f"\n{json.dumps(answer)}")


_active: ContextVar[AnswerLog | None] = ContextVar("answer_log", default=None)


@contextmanager
def logging_answers(log: AnswerLog) -> Iterator[None]:
    """Reuse and extend `log` for the calls to a user's function in this block and thread."""
    token = _active.set(log)
    try:
        yield
    finally:
        _active.reset(token)


def call_function(
    call: Callable[[int], Tensor],
    inputs: Tensor,
    timeout: float | None,
    padding: int = 0,
    seed: int = 0,
) -> Tensor:
    """Return the scores (B, C) for `inputs` (B, ...), from the log or from `call`.

    A logged answer is counted as it was the first time, so that a resumed search takes the same
    course and keeps the same limit.

    Args:
        call: Calls the function, given the number of attempts that have failed so far.
        inputs: What the function is asked about.
        timeout: The seconds after which an attempt is interrupted and has failed, if any.
        padding: How many more inputs each attempt sends, only to fill its batch.
        seed: Tells apart the draws of a random function on equal inputs.
    """
    if not (log := _active.get()):
        return _call_with_retries(call, len(inputs), padding, timeout)[0]
    key = f"{hashlib.sha256(inputs.detach().cpu().numpy().tobytes()).hexdigest()} {seed}"
    if answer := log.find(key):
        current_count().add(answer["attempts"] * (len(inputs) + padding) - len(inputs))
        return torch.tensor(answer["scores"], dtype=inputs.dtype, device=inputs.device)
    scores, attempts = _call_with_retries(call, len(inputs), padding, timeout)
    log.append(_Answer(key=key, scores=scores.tolist(), attempts=attempts))
    return scores


def _call_with_retries(
    call: Callable[[int], Tensor], size: int, padding: int, timeout: float | None
) -> tuple[Tensor, int]:
    """Return the first valid answer, and the number of attempts that it took."""
    count = current_count()
    failures = 0
    while True:
        try:
            with count.attempt(size, padding), _time_limit(timeout):
                return call(failures), failures + 1
        except MeshwbError as error:
            if isinstance(error, QueryLimitError) or failures == len(RETRY_DELAYS):
                raise
        time.sleep(RETRY_DELAYS[failures])
        failures += 1


@contextmanager
def _time_limit(seconds: float | None) -> Iterator[None]:
    """Interrupt the block with a `MeshwbError` after `seconds`, and again if it catches that.

    A signal leaves the user's code in its own thread, and leaves no abandoned call running. Only
    the main thread can receive one. An alarm that the caller has set is postponed.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if seconds is None or not is_main_thread or not hasattr(signal, "SIGALRM"):
        yield
        return

    def interrupt(*_: object) -> None:
        raise MeshwbError(f"the victim gave no answer within its timeout of {seconds:g} s")

    start = time.monotonic()
    earlier_delay, earlier_interval = signal.setitimer(signal.ITIMER_REAL, 0)
    earlier_handler = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier_handler or signal.SIG_DFL)
        if earlier_delay:
            remaining = max(earlier_delay - (time.monotonic() - start), 1e-6)
            signal.setitimer(signal.ITIMER_REAL, remaining, earlier_interval)
