# SPDX-License-Identifier: GPL-2.0
"""Other processes that make calls for a test, since locks belong to processes."""

import multiprocessing
import os
import signal

from harness.posix import outcome
from hmlab.process import PATIENCE


def _serve(connection):
    # The test's own files, and the locks that go with them, stay the test's.
    os.closerange(3, connection.fileno())
    os.closerange(connection.fileno() + 1, 1 << 16)
    while True:
        function, arguments = connection.recv()
        connection.send(outcome(function, *arguments))


class Actor:
    """actor(function, *arguments) gives the call's result there, or the name of its errno."""

    def __init__(self):
        self._connection, theirs = multiprocessing.Pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                _serve(theirs)
            finally:
                os._exit(1)
        theirs.close()

    def __call__(self, function, *arguments):
        self.start(function, *arguments)
        return self.result()

    def start(self, function, *arguments):
        self._connection.send((function, arguments))

    def has_result(self, timeout=0):
        return self._connection.poll(timeout)

    def result(self):
        assert self.has_result(PATIENCE), "the call did not return"
        return self._connection.recv()

    def close(self):
        """Kill the process. On return it holds no file."""
        if not self._connection.closed:
            self._connection.close()
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
