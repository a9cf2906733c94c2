"""Runs a case: a process for each contender, set up one after the other, and then taking turns."""

import gc
import importlib.util
import math
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import environments
import worker
from plan import Case, Contender, Settings
from timing import Result, Turns

OUT_OF_TIME = "the time limit was reached"

_MOST_ROUNDS = 9
# No further round is begun once this many are done and they have taken this many seconds.
_ENOUGH = ((2, 12.0), (3, 5.0))
_SECONDS_TO_EXIT = 30
_SETTLE_SECONDS = 0.02  # OpenMP's threads spin for a while after their work
_THREAD_VARIABLES = "OMP_NUM_THREADS MKL_NUM_THREADS RAYON_NUM_THREADS LK_NUM_THREADS"


class Runner:
    """This process only directs. It starts no thread pool and no CUDA, so that it can fork.

    Attributes:
        forks: Whether our own contenders inherit this process's imports, or start an interpreter.
        deadline: The `time.monotonic()` at which contenders are stopped, and no more are started.
    """

    def __init__(self, settings: Settings, logs: Path, rounds: int | None) -> None:
        self.settings, self.logs, self.rounds = settings, logs, rounds
        self.forks, self.deadline = True, math.inf

    def run(self, case: Case) -> dict[str, Result]:
        if case.left_out:
            return {one.name: Result("not run", case.left_out) for one in case.contenders}
        if case.prepare:
            data = self.once(Contender(f"{case.key} data", partial(_call, case.prepare)))
            if data.status != "ok":
                return {one.name: Result(data.status, data.reason) for one in case.contenders}
        seats = [Seat(self, case.key, contender) for contender in case.contenders]
        fixed = 1 if case.rounds == 1 else self.rounds or case.rounds
        try:
            for seat in seats:
                seat.start()
            start = time.monotonic()
            for done in range(fixed or _MOST_ROUNDS):
                spent = time.monotonic() - start
                if not fixed and any(done >= n and spent > limit for n, limit in _ENOUGH):
                    break
                for seat in seats:
                    seat.take_turn()
        finally:
            for seat in seats:
                seat.dismiss()
            for seat in seats:
                seat.wait_for_exit()
        return {seat.contender.name: seat.result for seat in seats}

    def once(self, contender: Contender) -> Result:
        """Untimed work, kept out of this process."""
        seat = Seat(self, "", contender)
        seat.start()
        return seat.result


def _call(function: Callable[[], object], turns: Turns) -> None:
    function()


class Seat:
    """A contender, its process while it has one, and all that its processes have measured."""

    def __init__(self, runner: Runner, case: str, contender: Contender) -> None:
        self.contender, self.result = contender, Result()
        self._settings, self._deadline = runner.settings, runner.deadline
        self._log = runner.logs / (re.sub(r"\W+", "-", f"{case} {contender.name}".strip()) + ".log")
        self._finished: list[Result] = []
        self._process: multiprocessing.process.BaseProcess | None = None
        self._python = None if runner.forks and contender.may_fork else Path(sys.executable)
        self._variables = dict.fromkeys(_THREAD_VARIABLES.split(), str(self._settings.threads))
        if contender.left_out:
            self.result = Result("not run", contender.left_out)
        elif contender.peer and (python := environments.find(self._settings.peers, contender.peer)):
            self._python = python
            self._variables |= environments.VARIABLES
        elif contender.peer and not _is_here(contender.anywhere):
            self.result = Result("missing", f"no {contender.peer} environment; see --make-peers")

    def start(self) -> None:
        """Returns when the contender is set up and warm."""
        if self.result.status == "ok" and time.monotonic() > self._deadline:
            self.result = Result("not run", OUT_OF_TIME)
        if self.result.status != "ok":
            return
        self._connection, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(
            None, self._serve, args=[theirs]
        )
        gc.freeze()  # or the fork's first collection would copy all that the imports made
        self._process.start()
        gc.unfreeze()
        theirs.close()
        self._ask((self.contender.work, self._settings.device, self._settings.threads))

    def take_turn(self) -> None:
        if self._process is None:
            self.start()
        if self._process is not None:
            time.sleep(_SETTLE_SECONDS)
            self._ask(True)

    def dismiss(self) -> None:
        if self._process is not None:
            with suppress(OSError):  # after Ctrl-C it is gone already
                self._connection.send(False)

    def wait_for_exit(self) -> None:
        if self._process is not None:
            self._process.join(_SECONDS_TO_EXIT)
            self._process.kill()
            self._process = None

    def _ask(self, message: object) -> None:
        assert self._process is not None
        try:
            self._connection.send(message)
            # A dead contender's own workers can keep the pipe open.
            while not self._connection.poll(1):
                if not self._process.is_alive():
                    raise EOFError
                if time.monotonic() > self._deadline:
                    raise TimeoutError
            result, is_over = self._connection.recv()
        except TimeoutError:
            self._process.kill()
            result, is_over = Result("not run", OUT_OF_TIME), True
        except (EOFError, OSError):
            self._process.join()
            reason = f"its process ended with code {self._process.exitcode}"
            result, is_over = Result("failed", reason), True
        if self._finished:
            result.seconds[:0] = self._finished[-1].seconds
            result.cpu_seconds[:0] = self._finished[-1].cpu_seconds
        self.result = result
        if result.status == "failed":
            print(f"  {self.contender.name}: {result.reason}; see {self._log}", file=sys.stderr)
        if is_over:
            self._finished.append(replace(result))
            for name in ("setup_seconds", "first_batch_seconds"):
                if None not in (times := [getattr(one, name) for one in self._finished]):
                    setattr(result, name, statistics.median(times))
            self._process.join()
            self._process = None

    def _serve(self, connection: Connection) -> None:
        self._connection.close()
        log = self._log.open("a", buffering=1)
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        sys.stdout = sys.stderr = log
        # Whatever a contender writes goes here, and its set-up finds no prepared data.
        os.chdir(folder := tempfile.mkdtemp(dir=self._settings.scratch))
        os.environ.update({"FRESHBATCH_CACHE": folder} | self._variables)
        os.environ.update(self.contender.variables)
        if self._python is None:
            worker.serve(connection)
        else:
            os.set_inheritable(connection.fileno(), True)
            os.execl(self._python, self._python, worker.__file__, str(connection.fileno()))


def _is_here(module: str | None) -> bool:
    return module is not None and importlib.util.find_spec(module) is not None
