"""Prepares cases in processes side by side, and times each while all the others are suspended.

A case that raises, hangs or kills its process loses only itself: a new process takes over the others.
"""

import contextlib
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, TypeVar

Case = TypeVar("Case")
#: Does a case's slow part in a worker, and returns what times it.
Prepare = Callable[[Case], Callable[[], Any]]


def serve(prepare: Prepare[Case], cases: list[Case], pipe: Connection) -> None:
    """A worker's life. After each case it waits to be told to `time` what it holds, or to go on to the `next`."""
    os.setpgid(0, 0)  # So that the compilers it starts are suspended and ended with it.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    held = []
    for case in cases:
        held.append(prepare(case))
        pipe.send("ready")
        while pipe.recv() == "time":
            pipe.send(held.pop(0)())


@dataclass(eq=False)
class Worker(Generic[Case]):
    process: multiprocessing.process.BaseProcess
    pipe: Connection
    #: The first of these is being prepared.
    unprepared: list[Case]
    held: list[Case] = field(default_factory=list)
    #: How long the present case has taken, suspensions aside.
    seconds: float = 0

    def signal(self, number: int) -> None:
        assert self.process.pid
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


class Workers(Generic[Case]):
    """The cases of a group share a process, so `prepare` can keep what they have in common."""

    def __init__(
        self,
        groups: Iterable[list[Case]],
        prepare: Prepare[Case],
        on_result: Callable[[Case, Any], None],
        on_failure: Callable[[Case, str], None],
        limit_s: float,
    ) -> None:
        self._waiting = [list(group) for group in groups if group]
        self._workers: list[Worker[Case]] = []
        self._prepare, self._on_result, self._on_failure, self._limit_s = prepare, on_result, on_failure, limit_s

    def __enter__(self) -> "Workers[Case]":
        return self

    def __exit__(self, *_: object) -> None:
        self._end(list(self._workers))

    def run(self, jobs: int, seconds: float, timing: bool = True) -> None:
        """Works until all is done or `seconds` are over, and leaves all workers suspended.

        Without `timing`, the workers hold their prepared cases for a later run.
        """
        deadline = time.monotonic() + seconds
        self._signal_all(signal.SIGCONT)
        if timing:
            self._time_held([worker for worker in self._workers if not worker.unprepared])
        while (started := time.monotonic()) < deadline and (busy := self._fill(jobs)):
            patience = min(self._limit_s - worker.seconds for worker in busy)
            answered = wait([worker.pipe for worker in busy], min(patience, deadline - started))
            waited = time.monotonic() - started
            for worker in busy:
                worker.seconds += waited
                if worker.pipe in answered:
                    self._take_case(worker, timing)
                elif worker.seconds >= self._limit_s:
                    self._give_up(worker, worker.unprepared, f"it was not ready after {self._limit_s:g} s")
        self._suspend_all()

    def _suspend_all(self) -> None:
        """Waits for each to stop: one that is inside the GPU's driver goes on using the GPU until it returns."""
        self._signal_all(signal.SIGSTOP)
        for worker in self._workers:
            assert worker.process.pid
            with contextlib.suppress(ChildProcessError):
                os.waitid(os.P_PID, worker.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def _signal_all(self, number: int) -> None:
        for worker in self._workers:
            worker.signal(number)

    def _fill(self, jobs: int) -> list[Worker[Case]]:
        """Starts workers until `jobs` are preparing, and returns those."""
        context = multiprocessing.get_context("fork")
        while self._waiting and sum(bool(worker.unprepared) for worker in self._workers) < jobs:
            cases, (ours, theirs) = self._waiting.pop(0), context.Pipe()
            process = context.Process(target=serve, args=(self._prepare, cases, theirs))
            process.start()
            theirs.close()
            assert process.pid
            os.setpgid(process.pid, process.pid)  # The worker does so too, but a signal may come first.
            self._workers.append(Worker(process, ours, cases))
        return [worker for worker in self._workers if worker.unprepared]

    def _take_case(self, worker: Worker[Case], timing: bool) -> None:
        try:
            worker.pipe.recv()
        except (EOFError, OSError):
            self._give_up(worker, worker.unprepared, "its process ended while preparing")
            return
        worker.held.append(worker.unprepared.pop(0))
        worker.seconds = 0
        if timing:
            self._time_held([worker])
        elif worker.unprepared:
            self._go_on(worker)

    def _time_held(self, workers: list[Worker[Case]]) -> None:
        self._suspend_all()
        for worker in workers:
            worker.signal(signal.SIGCONT)
            try:
                while worker.held:
                    worker.pipe.send("time")
                    if not worker.pipe.poll(self._limit_s):
                        raise TimeoutError
                    result = worker.pipe.recv()
                    self._on_result(worker.held.pop(0), result)
            except (EOFError, ConnectionError, TimeoutError):
                self._give_up(worker, worker.held, "its process ended or hung while being timed")
                continue
            worker.signal(signal.SIGSTOP)
            if worker.unprepared:
                self._go_on(worker)
        self._signal_all(signal.SIGCONT)
        self._end([worker for worker in self._workers if not worker.held and not worker.unprepared])

    @staticmethod
    def _go_on(worker: Worker[Case]) -> None:
        with contextlib.suppress(ConnectionError):  # The next read finds that the worker has ended.
            worker.pipe.send("next")

    def _end(self, workers: list[Worker[Case]]) -> None:
        """Waits until they are gone, since freeing their memory on the GPU would disturb a timing."""
        for worker in workers:
            worker.signal(signal.SIGKILL)
        for worker in workers:
            worker.process.join()
            self._workers.remove(worker)

    def _give_up(self, worker: Worker[Case], queue: list[Case], reason: str) -> None:
        """Drops the first case of `queue`, one of the worker's two, and leaves the others to a new worker."""
        self._end([worker])
        self._on_failure(queue.pop(0), reason)
        if others := worker.held + worker.unprepared:
            self._waiting.insert(0, others)
