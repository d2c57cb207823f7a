"""An HTTP server on loopback, for throwaway clients to call.

It answers from a signal's handler, since a ready fork may run no second thread. It uses the
sockets of the C module, which no instrumentation can have patched.
"""

import _socket
import contextlib
import fcntl
import os
import re
import signal
import struct
from _thread import get_native_id
from collections.abc import Callable, Iterator
from types import FrameType

# From a request, to the type and the body of its reply.
Answer = Callable[[bytes], tuple[bytes, bytes]]

_F_SETOWN_EX, _F_OWNER_TID = 15, 0
_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n"


@contextlib.contextmanager
def serving(answer: Answer) -> Iterator[str]:
    """Gives its host and port."""
    server = _Server(answer)
    previous = signal.signal(signal.SIGIO, server.attend)
    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGIO])
    try:
        yield server.listen()
    finally:
        server.close()
        signal.signal(signal.SIGIO, previous)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Server:
    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._listener = _socket.socket()
        self._unanswered: dict[_socket.socket, bytes] = {}
        self._busy = self._again = False

    def listen(self) -> str:
        self._listener.bind(("127.0.0.1", 0))
        self._listener.listen()
        _signal_on_input(self._listener)
        return f"127.0.0.1:{self._listener.getsockname()[1]}"

    def attend(self, _signal: int, _frame: FrameType | None) -> None:
        self._again = True
        while self._again and not self._busy:  # One signal may interrupt another's handler.
            self._busy, self._again = True, False
            with contextlib.suppress(BlockingIOError):
                while True:
                    connection = _socket.socket(fileno=self._listener._accept()[0])  # type: ignore[attr-defined]
                    _signal_on_input(connection)
                    self._unanswered[connection] = b""
            for connection in list(self._unanswered):
                with contextlib.suppress(OSError):
                    self._read(connection)
            self._busy = False

    def _read(self, connection: _socket.socket) -> None:
        while more := connection.recv(1 << 16):
            request = self._unanswered[connection] = self._unanswered[connection] + more
            head, whole, body = request.partition(b"\r\n\r\n")
            length = _LENGTH.search(head)
            if whole and len(body) >= (int(length[1]) if length else 0):
                self._unanswered[connection] = b""
                kind, reply = self._answer(request)
                connection.sendall(_HEAD % (kind, len(reply)) + reply)
                if b" HTTP/1.0\r\n" in head:
                    del self._unanswered[connection]
                    return _reset(connection)

    def close(self) -> None:
        self._busy = True
        for each in (*self._unanswered, self._listener):
            _reset(each)


def _reset(connection: _socket.socket) -> None:
    """This way of closing leaves the kernel no timer, and no trace of the connection."""
    connection.setsockopt(_socket.SOL_SOCKET, _socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def _signal_on_input(connection: _socket.socket) -> None:
    fcntl.fcntl(connection, _F_SETOWN_EX, struct.pack("ii", _F_OWNER_TID, get_native_id()))
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
