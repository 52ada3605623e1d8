"""Confines the calling process, and all that it starts, with Landlock, seccomp and resource limits.

None of the three needs a privilege or a user namespace, so they also hold inside a container.
"""

import contextlib
import ctypes
import errno
import os
import resource
import site
import socket
import sys
from collections.abc import Iterable, Iterator
from glob import glob
from pathlib import Path

from py_landlock import AccessFs, Landlock, LandlockError

from warpsmith.errors import HostError
from warpsmith.evaluators.worker import boot
from warpsmith.limits import SCRATCH_FILE_BYTES

# Named one by one: /etc, /proc, /usr and /opt as wholes hold keys, command lines and projects.
SYSTEM = """
    /bin /sbin /lib* /usr/bin /usr/sbin /usr/lib* /usr/include /usr/share /usr/local/bin /usr/local/lib*
    /usr/local/include /usr/local/cuda* /usr/local/nvidia /opt/nvidia /opt/rocm* /opt/amdgpu /sys
    /etc/ld.so.* /etc/alternatives /etc/localtime /etc/passwd /etc/nsswitch.conf /etc/os-release
    /proc/cpuinfo /proc/meminfo /proc/stat /proc/devices /proc/modules /proc/driver /proc/sys/vm
    /dev/urandom /dev/random
"""
WRITABLE = "/dev/null /dev/zero /proc/self"
GPUS = "/dev/nvidia* /dev/kfd /dev/dri /dev/dxg"

# What Landlock leaves open: file metadata, other processes, and the kernel's own services.
FORBIDDEN_CALLS = """
    connect accept accept4 io_uring_setup setsid setpgid ptrace process_vm_readv process_vm_writev
    pidfd_getfd pidfd_send_signal tkill rt_sigqueueinfo rt_tgsigqueueinfo setpriority ioprio_set
    chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes utimensat futimesat truncate
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr unshare setns mount bpf keyctl
    add_key request_key perf_event_open userfaultfd shmget shmat msgget semget mq_open
"""
CAP_DAC_OVERRIDE = 1 << 1


def confine(reads: Iterable[Path], writes: Iterable[Path], *, gpu: bool) -> None:
    """Must run while the process has one thread, as Landlock binds only the caller and its descendants."""
    try:
        _limit_files(reads, writes, gpu)
        _limit_calls()
    except (LandlockError, OSError, RuntimeError) as error:
        raise HostError(
            f"this host cannot sandbox candidates ({error}). It needs Linux 5.13 with Landlock, and "
            "libseccomp; pass --no-sandbox only for code that you trust"
        ) from error
    _drop_capabilities()
    resource.setrlimit(resource.RLIMIT_FSIZE, (SCRATCH_FILE_BYTES, SCRATCH_FILE_BYTES))


def _expand(patterns: str) -> Iterator[Path]:
    return (Path(match) for pattern in patterns.split() for match in glob(pattern))  # noqa: PTH207


def _python_folders() -> Iterator[Path]:
    """The installed libraries, but not all of `sys.path`, which may hold a project and its `.env`."""
    for prefix in {sys.prefix, sys.base_prefix}:
        yield from (Path(prefix, part) for part in ("bin", "lib", "lib64", "include", "pyvenv.cfg"))
    yield from map(Path, [*site.getsitepackages(), site.getusersitepackages()])
    yield from map(Path, boot.folders_of("triton", *boot.NEEDS))  # some may be borrowed from another environment
    yield Path(__file__).parents[2]


def _limit_files(reads: Iterable[Path], writes: Iterable[Path], gpu: bool) -> None:
    read = AccessFs.READ_FILE | AccessFs.READ_DIR | AccessFs.EXECUTE
    use = AccessFs.READ_FILE | AccessFs.READ_DIR | AccessFs.WRITE_FILE | AccessFs.TRUNCATE | AccessFs.IOCTL_DEV
    own = ~(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK)
    of_files = (read | use) & ~AccessFs.READ_DIR
    rules = Landlock(strict=False)
    for access, paths in (
        (read, [*_expand(SYSTEM), *_python_folders(), *reads]),
        (use, _expand(f"{WRITABLE} {GPUS if gpu else ''}")),
        (own, writes),
    ):
        for path in filter(Path.exists, paths):
            rules.add_path_rule(path, access=access if path.is_dir() else access & of_files)
    rules.apply()


def _limit_calls() -> None:
    import pyseccomp as seccomp  # raises where the host has no libseccomp

    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    refuse = seccomp.ERRNO(errno.EPERM)
    for call in FORBIDDEN_CALLS.split():
        with contextlib.suppress(OSError):  # a call newer than this libseccomp
            rules.add_rule(refuse, call)
    # The CUDA driver wants a local socket. Without `connect`, only a datagram could leave through one.
    rules.add_rule(refuse, "socket", seccomp.Arg(0, seccomp.NE, socket.AF_UNIX))
    for call in ("socket", "socketpair"):
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
            rules.add_rule(refuse, call, seccomp.Arg(1, seccomp.MASKED_EQ, 0xF, kind))
    for call in ("kill", "tgkill"):
        rules.add_rule(refuse, call, seccomp.Arg(0, seccomp.NE, os.getpid()))
    rules.add_rule(refuse, "prlimit64", seccomp.Arg(0, seccomp.NE, 0))
    rules.load()


def _drop_capabilities() -> None:
    """Root keeps only its way past file modes, which Landlock overrules."""
    libc = ctypes.CDLL(None)
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    libc.capget(header, sets)
    kept = sets[1] & CAP_DAC_OVERRIDE
    if libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)):
        raise HostError("a worker could not drop its capabilities")
