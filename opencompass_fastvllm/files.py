"""Open files: locks and atomic writes that also hold on NFS, and their limits."""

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
        f"Cannot write {path}: {error.strerror}. Free some space or mend the folder, then run "
        "again with -r; what the journal holds is kept."
    )


def close_in_forks(handle: IO[bytes]) -> None:
    """A forked child that kept this open would hide its owner's death."""
    _private.add(handle)


def _close_private() -> None:
    for handle in list(_private):
        handle.close()


_private: "weakref.WeakSet[IO[bytes]]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_close_private)


def allow_open_files(wanted: int = 1 << 15) -> int:
    """Raise the limit on open files as far as is allowed, and give the result."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = wanted if hard == resource.RLIM_INFINITY else min(hard, wanted)
    if 0 <= soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return allowed


def lock(path: Path, *, shared: bool = False, wait: bool = False) -> BinaryIO:
    """Hold `path` until the result is closed or the process ends. Raises BlockingIOError."""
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
            log.warning("%s has no file locks, so a second run here goes unnoticed.", path.parent)
    return handle


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=4, ensure_ascii=False))


def write_text(path: Path, text: str) -> None:
    """Write all of it or nothing: OpenCompass takes any file that exists as done."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A lone surrogate comes out as \udXXX, which is its JSON escape.
        with draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise write_failure(path, error) from error
    finally:
        draft.unlink(missing_ok=True)
