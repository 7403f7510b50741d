"""The system calls that Landlock does not govern, and that would reach outside its sandbox."""

import errno
import tempfile
from functools import cache

from rankwise.errors import SandboxError

# Sockets, other processes, the kernel's shared objects, and ways around this filter.
REFUSED = """
socket ptrace process_vm_readv process_vm_writev pidfd_getfd process_madvise kcmp migrate_pages move_pages
io_uring_setup bpf perf_event_open userfaultfd fanotify_init memfd_create keyctl add_key request_key syslog
shmget shmat shmctl msgget msgsnd msgrcv msgctl semget semop semtimedop semctl mq_open mq_unlink
unshare setns mount umount2 pivot_root chroot fsopen open_tree open_by_handle_at truncate
setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr ioprio_set setpriority
""".split()  # noqa: SIM905
# These succeed and do nothing. So no file's mode, owner or time changes, and no process leaves the command's group.
IGNORED = """
chmod fchmod fchmodat chown fchown lchown fchownat utime utimes futimesat utimensat setsid setpgid
""".split()  # noqa: SIM905
FOR_ITSELF_ONLY = ("prlimit64", "sched_setaffinity", "sched_setparam", "sched_setscheduler", "sched_setattr")
SIGNALS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "pidfd_send_signal")

_NEWER_CALLS = range(452, 512)  # From fchmodat2 on, the same on every architecture. Programs fall back to older ones.
_FILE_FLAG_REQUESTS = (0x40086602, 0x401C5820)  # FS_IOC_SETFLAGS and FS_IOC_FSSETXATTR.
_SET_OWNER, _SET_OWNER_REQUESTS = (8, 15), (0x8901, 0x8902)  # F_SETOWN, F_SETOWN_EX; FIOSETOWN, SIOCSPGRP.
_CLONE_NEWUSER, _SOCK_DGRAM = 0x10000000, 2


@cache
def filter_program(confines_signals: bool) -> bytes:
    """As BPF. Where Landlock cannot keep signals inside, none can be sent at all."""
    try:
        import pyseccomp as seccomp
    except (OSError, RuntimeError):
        raise SandboxError("libseccomp is not installed.") from None

    rules, refuse, unknown = (
        seccomp.SyscallFilter(seccomp.ALLOW),
        seccomp.ERRNO(errno.EPERM),
        seccomp.ERRNO(errno.ENOSYS),
    )
    for name in (*REFUSED, *(() if confines_signals else SIGNALS)):
        rules.add_rule(refuse, name)
    for name in IGNORED:
        rules.add_rule(seccomp.ERRNO(0), name)
    for name in FOR_ITSELF_ONLY:
        rules.add_rule(refuse, name, seccomp.Arg(0, seccomp.NE, 0))
    for call in ("clone3", *_NEWER_CALLS):  # A filter cannot read clone3's flags.
        rules.add_rule(unknown, call)
    for command in () if confines_signals else _SET_OWNER:  # The owner of a file gets signals from it.
        rules.add_rule(refuse, "fcntl", seccomp.Arg(1, seccomp.MASKED_EQ, 0xFFFFFFFF, command))
    for request in (*_FILE_FLAG_REQUESTS, *_SET_OWNER_REQUESTS):
        rules.add_rule(refuse, "ioctl", seccomp.Arg(1, seccomp.MASKED_EQ, 0xFFFFFFFF, request))
    rules.add_rule(refuse, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_NEWUSER, _CLONE_NEWUSER))
    # One end of a pair of datagram sockets could send to any named socket. The mask also catches SOCK_RAW.
    rules.add_rule(refuse, "socketpair", seccomp.Arg(1, seccomp.MASKED_EQ, _SOCK_DGRAM, _SOCK_DGRAM))
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
