"""Lets `multiprocessing`, which most evaluators of code use, work inside the sandbox.

Its locks are files in /dev/shm, and its managers listen on Unix sockets. To allow either would
also open those of other programs. Forks need neither: they inherit memory and socket pairs.
"""

import ctypes
import functools
import itertools
import mmap
import multiprocessing
import os
import socket
import threading
from collections.abc import Iterator
from multiprocessing import heap, managers, synchronize, util
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any

NamedSemaphore: Any = vars(synchronize)["_multiprocessing"].SemLock
SEMAPHORE_BYTES = 64  # more than any C library's sem_t
MOST_SEMAPHORES = 1 << 20
_libc = ctypes.CDLL(None)
_forking = threading.RLock()
_serial_numbers = itertools.count()


def use_no_sockets_or_shared_files() -> None:
    multiprocessing.set_start_method("fork", force=True)
    os.register_at_fork(
        before=_forking.acquire, after_in_parent=_forking.release, after_in_child=_forking.release
    )
    vars(synchronize)["_multiprocessing"].SemLock = _unnamed_semaphore
    vars(managers)["listener_client"][__name__] = _PairListener, _connect
    vars(managers)["SyncManager"] = _PairManager
    setattr(heap.Arena, "_dir_candidates", [])  # noqa: B010 - shared values then lie in TMPDIR


def _unnamed_semaphore(kind: int, value: int, most: int, *_: object) -> Any:
    memory, offsets = _semaphore_memory(os.getpid())
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory, next(offsets)))
    _libc.sem_init(ctypes.c_void_p(address), 1, value)
    return NamedSemaphore._rebuild(address, kind, most, None)


@functools.cache
def _semaphore_memory(pid: int) -> tuple[mmap.mmap, Iterator[int]]:
    """Return the memory for a process's semaphores, which its forks share, and its free places."""
    return mmap.mmap(-1, MOST_SEMAPHORES * SEMAPHORE_BYTES), itertools.count(0, SEMAPHORE_BYTES)


class _PairManager(managers.SyncManager):
    """A manager whose address is a socket pair. A client connects by sending it a new socket."""

    def __init__(self, **options: Any) -> None:
        super().__init__(serializer=__name__, **options)

    def start(self, *args: Any, **kwargs: Any) -> None:
        # Only the manager's process may keep the listening end. If another thread's fork held it,
        # a call to a manager that has ended would hang, and a right program would time out.
        with _forking:
            listening, calling = socket.socketpair()
            # Proxies are cached by address, and a descriptor's number is soon used again.
            self._address = listening.fileno(), calling.fileno(), next(_serial_numbers)
            util.Finalize(self, os.close, [calling.detach()])  # does nothing in a fork
            with listening:
                super().start(*args, **kwargs)


class _PairListener:
    def __init__(self, address: tuple[int, ...], backlog: int) -> None:
        self.address = address

    def accept(self) -> Connection:
        with socket.fromfd(self.address[0], socket.AF_UNIX, socket.SOCK_STREAM) as listening:
            return Connection(socket.recv_fds(listening, 1, 1)[1][0])

    def close(self) -> None:
        pass


def _connect(address: tuple[int, ...], authkey: bytes) -> Connection:
    ours, theirs = socket.socketpair()
    with theirs, socket.fromfd(address[1], socket.AF_UNIX, socket.SOCK_STREAM) as listening:
        socket.send_fds(listening, [b"."], [theirs.fileno()])
    connection = Connection(ours.detach())
    answer_challenge(connection, authkey)
    deliver_challenge(connection, authkey)
    return connection
