"""File locks and atomic writes that also work on NFS, and the limit on open files."""

import errno
import fcntl
import json
import logging
import os
import resource
import uuid
import weakref
from pathlib import Path
from typing import IO, BinaryIO

from opencompass_fastvllm.errors import StorageError

log = logging.getLogger(__name__)
NO_LOCK_SUPPORT = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def write_failure(path: Path, error: OSError) -> StorageError:
    return StorageError(
        f"Cannot write {path}: {error.strerror}. Free some space or fix the folder's permissions, "
        "then run again with -r. Saved samples are kept."
    )


def close_in_forks(handle: IO[bytes]) -> None:
    """Close `handle` in forked children, so that it does not stay open after its owner exits."""
    _closed_in_forks.add(handle)


def _close_after_fork() -> None:
    for handle in list(_closed_in_forks):
        handle.close()


_closed_in_forks: "weakref.WeakSet[IO[bytes]]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_close_after_fork)


def allow_open_files(wanted: int = 1 << 15) -> int:
    """Raise the limit on open files towards `wanted`, and return how many are allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = wanted if hard == resource.RLIM_INFINITY else min(hard, wanted)
    if 0 <= soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return allowed


def lock(path: Path, *, shared: bool = False, wait: bool = False) -> BinaryIO:
    """Lock `path` until the returned file is closed or the process exits.

    Raises BlockingIOError if another process holds the lock and `wait` is false.
    """
    handle = path.open("a+b")
    close_in_forks(handle)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(handle, mode if wait else mode | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in NO_LOCK_SUPPORT:
            handle.close()
            raise
        if not wait:
            log.warning("%s has no file locks, so do not start a second run there.", path.parent)
    return handle


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=4, ensure_ascii=False))


def write_text(path: Path, text: str) -> None:
    """Write a file atomically, because OpenCompass treats any existing file as complete."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A lone surrogate comes out as \udXXX, which is its JSON escape.
        with temporary.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise write_failure(path, error) from error
    finally:
        temporary.unlink(missing_ok=True)
