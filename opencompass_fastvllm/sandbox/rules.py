"""What a confined process may do. Landlock guards files, and seccomp the other system calls.

Neither needs root or a user namespace, which unprivileged containers seldom have.
"""

import ctypes
import errno
import os
import resource
import socket
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyseccomp as seccomp
from landlockpy import AccessFS, Ruleset, Scope

from opencompass_fastvllm.sandbox import forking

PROGRAM_BYTES = 4 << 30
FILE_BYTES = 1 << 30
# The parts of /usr and of a Python environment that hold programs, and not their owner's files.
INSTALLED = ("bin", "include", "lib", "lib32", "lib64", "libexec", "pyvenv.cfg", "sbin", "share")
# Not all of /etc or /proc, which hold passwords and other processes' command lines.
SYSTEM_FILES = (
    "/dev/random", "/dev/urandom", "/dev/zero", "/etc/group", "/etc/ld.so.cache", "/etc/localtime",
    "/etc/mime.types", "/etc/nsswitch.conf", "/etc/os-release", "/etc/passwd", "/nix/store",
    "/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/sys/devices/system/cpu",
)  # fmt: skip
READ_FILE = AccessFS.READ_FILE | AccessFS.EXECUTE
ALL_BUT_DEVICES = ~(AccessFS.MAKE_BLOCK | AccessFS.MAKE_CHAR)

# Calls that an older libseccomp cannot name. Their numbers are the same on all architectures.
IO_URING_SETUP, OPENAT2, FCHMODAT2, SETXATTRAT, REMOVEXATTRAT, FILE_SETATTR = (
    425, 437, 452, 463, 466, 469
)  # fmt: skip
REFUSED_CALLS = (
    "socket", "bind", "connect", IO_URING_SETUP,  # every network, and Unix sockets such as Docker's
    "add_key", "keyctl", "request_key", "mq_open", "mq_unlink",
    "msgctl", "msgget", "msgrcv", "msgsnd", "semctl", "semget", "semop", "semtimedop",
    "shmat", "shmctl", "shmget", "bpf", "perf_event_open", "ptrace", "setns", "syslog", "unshare",
    "truncate",  # Landlock guards this only since Linux 6.2
)  # fmt: skip
# These report success and do nothing, so that a program which copies a file still works. Landlock
# does not guard a file's metadata, and the server finds processes by their group.
IGNORED_CALLS = (
    "chmod", "fchmod", "fchmodat", FCHMODAT2, "chown", "fchown", "fchownat", "lchown",
    "utime", "utimes", "utimensat", "futimesat", "setxattr", "fsetxattr", "lsetxattr", SETXATTRAT,
    "removexattr", "fremovexattr", "lremovexattr", REMOVEXATTRAT, FILE_SETATTR,
    "setpgid", "setsid", "setpriority",
)  # fmt: skip
CAPABILITY_VERSION, CAP_DAC_OVERRIDE = 0x20080522, 1


def readable_paths(extra: Sequence[Path]) -> list[Path]:
    """Return the system's and Python's files, and `extra`, but never the home or working folder."""
    prefixes = ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix)
    installed = [Path(prefix, part) for prefix in prefixes for part in INSTALLED]
    installed += [Path(each) for each in sys.path if str(each).endswith("-packages")]
    # An editable install shares a folder with other files, so only its packages are readable.
    modules = (vars(module) for name, module in list(sys.modules.items()) if _is_top(name, module))
    files = (str(module.get("__file__")) for module in modules)
    others = [Path(file).resolve().parent for file in files if file.endswith("__init__.py")]
    others += map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    paths = _not_holding(Path.cwd(), [*others, *extra])
    return _not_holding(Path.home(), [*map(Path, SYSTEM_FILES), *installed, *paths])


def _is_top(name: str, module: object) -> bool:
    return "." not in name and isinstance(module, type(sys))


def _not_holding(private: Path, paths: Iterable[Path]) -> list[Path]:
    existing = {path.resolve() for path in paths if os.access(path, os.R_OK)}
    private = private.resolve()
    return [path for path in existing if not private.is_relative_to(path)]


def confine(scratch: Path, readable: Sequence[Path], memory: int) -> None:
    """Confine this process and all that it starts, for good. It must have only one thread."""
    os.chdir(scratch)
    os.environ.update(HOME=str(scratch), TMPDIR=str(scratch))
    tempfile.tempdir = str(scratch)
    forking.use_no_sockets_or_shared_files()
    _limit_resources(memory)
    _drop_capabilities()
    with Ruleset(scoped=Scope.SIGNAL) as ruleset:
        for path in (*readable, Path("/proc/self")):
            ruleset.allow_path(path, READ_FILE | AccessFS.READ_DIR if path.is_dir() else READ_FILE)
        ruleset.allow_path(os.devnull, READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE)
        ruleset.allow_path(scratch, ALL_BUT_DEVICES)
        ruleset.restrict()
    _filter_system_calls()


def _limit_resources(memory: int) -> None:
    statm = os.open("/proc/self/statm", os.O_RDONLY)

    def allow_more(size: int) -> None:
        """Limit the address space to `size` more than the evaluator's own."""
        wanted = int(os.pread(statm, 100, 0).split()[0]) * resource.getpagesize() + size
        # Only the soft limit, because some evaluators set their own. The server enforces the total.
        resource.setrlimit(resource.RLIMIT_AS, _at_most(resource.RLIMIT_AS, wanted))

    allow_more(memory)
    os.register_at_fork(after_in_child=lambda: allow_more(PROGRAM_BYTES))
    for limit, size in ((resource.RLIMIT_FSIZE, FILE_BYTES), (resource.RLIMIT_CORE, 0)):
        size, _ = _at_most(limit, size)
        resource.setrlimit(limit, (size, size))


def _at_most(limit: int, size: int) -> tuple[int, int]:
    _, hard = resource.getrlimit(limit)
    return (size if hard == resource.RLIM_INFINITY else min(size, hard)), hard


def _drop_capabilities() -> None:
    """Take away root's powers, except to read a Python environment that another user owns."""
    libc = ctypes.CDLL(None, use_errno=True)
    header, sets = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    libc.capget(header, sets)
    kept = sets[0] & 1 << CAP_DAC_OVERRIDE
    if libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)):
        raise OSError(ctypes.get_errno(), "Capabilities cannot be dropped")


def _filter_system_calls() -> None:
    calls, refuse = seccomp.SyscallFilter(seccomp.ALLOW), seccomp.ERRNO(errno.EPERM)
    for name in REFUSED_CALLS:
        calls.add_rule(refuse, name)
    for name in IGNORED_CALLS:
        calls.add_rule(seccomp.ERRNO(0), name)

    def has_bits(argument: int, mask: int, bits: int) -> seccomp.Arg:
        return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, bits)

    # A datagram socket can send to any address, even if it is one of a pair.
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
        calls.add_rule(refuse, "socketpair", has_bits(1, 0xF, kind))
    calls.add_rule(refuse, "prlimit64", seccomp.Arg(0, seccomp.NE, 0))  # of another process
    # Older versions of Landlock guard neither signals, nor emptying a file that is opened to read.
    calls.add_rule(refuse, "kill", has_bits(0, 0xFFFFFFFF, 0xFFFFFFFF))  # -1, for every process
    for name, flags in (("open", 1), ("openat", 2)):
        for mode in (os.O_RDONLY, os.O_ACCMODE):
            calls.add_rule(
                refuse, name, has_bits(flags, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC)
            )
    calls.add_rule(seccomp.ERRNO(errno.ENOSYS), OPENAT2)  # its flags cannot be inspected
    calls.load()
