"""Taps the C library where a process gets the time, entropy and its environment.

Python, NumPy, SQLite, OpenSSL and Rust all come through these few functions. Until the
snapshot, each jumps to a stand-in that makes the system call itself, and raises a signal, whose
handler sees the Python frame that was the cause. An image may have no compiler, so the stand-ins
are written out as x86-64 code. Calling Python from them could deadlock.
"""

import ctypes
import os
import signal
import struct

# It is ignored by default, so a forked child that keeps the stand-ins does no harm.
SIGNAL = signal.SIGURG
CLOCK, STOPWATCH, ENTROPY, VARIABLE = _KINDS = range(4)

_SYS_KILL, _SYS_GETTIMEOFDAY, _SYS_TIME, _SYS_CLOCK_GETTIME, _SYS_GETRANDOM = 62, 96, 201, 228, 318
_CLOCKS = {0: CLOCK, 5: CLOCK, 11: CLOCK, 1: STOPWATCH}  # Real, coarse, TAI; monotonic.
_GRND_INSECURE = 4  # For the keys of hash tables.
_PAGE, _READ_WRITE_EXECUTE, _PRIVATE_ANONYMOUS = 4096, 7, 0x22


class Taps:
    def __init__(self, variables: list[str], openssl_lag: int, stopwatch: bool) -> None:
        """Raises OSError or AttributeError if this interpreter cannot be tapped."""
        self._libc = ctypes.CDLL(None)
        self._libc.mmap.restype = ctypes.c_ssize_t
        # It is never unmapped, since a thread may be in it.
        page = self._libc.mmap(None, _PAGE, _READ_WRITE_EXECUTE, _PRIVATE_ANONYMOUS, -1, None)
        if page == -1 or os.uname().machine != "x86_64":
            raise OSError("no room for x86-64 code")
        self._seen = (ctypes.c_uint64 * len(_KINDS)).from_address(page)
        entries = [f"{name}={name}".encode() for name in variables]
        self._variables = (ctypes.c_char_p * (len(entries) + 1))(*entries)
        self._originals: dict[int, bytes] = {}

        self._lag, self._stopwatch = openssl_lag, stopwatch
        self._install()

    def follow_fork(self) -> None:
        """Call it in a child, whose stand-ins would go on signalling its parent."""
        if self._originals:
            self._install()

    def _install(self) -> None:
        at = ctypes.addressof(self._seen) + ctypes.sizeof(self._seen)
        for name, code in self._stand_ins(self._lag).items():
            ctypes.memmove(at, code, len(code))
            function, jump = self._address(name), _load_rax(at) + _x("ff e0")  # jmp rax
            self._originals.setdefault(function, ctypes.string_at(function, len(jump)))
            _overwrite(function, jump)
            at += len(code)

    def take(self, kind: int) -> int:
        """Zero, unless there was such a call since the last time."""
        seen, self._seen[kind] = self._seen[kind], 0
        return int(seen)

    def take_variable(self) -> str | None:
        found = self.take(VARIABLE)
        return ctypes.string_at(found).decode() if found else None

    def remove(self) -> None:
        for function, code in self._originals.items():
            _overwrite(function, code)
        self._originals.clear()
        self._variables[0] = None

    def _address(self, name: str) -> int:
        return ctypes.cast(self._libc[name], ctypes.c_void_p).value or 0

    def _note(self, kind: int) -> bytes:
        """Store rax, which must not be zero, and raise the signal."""
        return (
            _x("50 57 56")  # push rax, rdi, rsi
            + _x("48 a3", "Q", ctypes.addressof(self._seen) + 8 * kind)  # mov [seen], rax
            + _x("bf", "i", os.getpid())  # mov edi
            + _x("be", "i", SIGNAL)  # mov esi
            + _x("b8", "i", _SYS_KILL)  # mov eax
            + _x("0f 05 5e 5f 58")  # syscall; pop rsi, rdi, rax
        )

    def _stand_ins(self, openssl_lag: int) -> dict[str, bytes]:
        failed = (
            _x("f7 d8 50")  # neg eax; push rax
            + _load_rax(self._address("__errno_location"))
            + _x("ff d0 59 89 08 48 83 c8 ff c3")  # call rax; pop rcx; mov [rax], ecx; return -1
        )
        call = _x("0f 05 48 3d 01 f0 ff ff") + _unless(_BELOW, failed)  # syscall; cmp rax, -4095
        entropy = _x("f6 c2", "B", _GRND_INSECURE) + _unless(_UNEQUAL, self._note(ENTROPY))  # test
        clocks = b"".join(
            _x("83 ff", "B", clock) + _unless(_UNEQUAL, self._note(kind))  # cmp edi
            for clock, kind in _CLOCKS.items()
            if kind != STOPWATCH or self._stopwatch
        )
        # OpenSSL asks time(NULL), and must find it slow: see OpenSSLLag in guestlink.
        start, end = _mapping_of(self._address("Py_IsInitialized"))
        unless_python = (
            _x("48 b9", "q", -start)  # mov rcx
            + _x("48 03 0c 24 48 81 f9", "i", end - start)  # add rcx, [return address]; cmp rcx
            + _unless(_BELOW, _x("48 2d", "i", openssl_lag))  # sub rax
        )
        slow = _x("48 85 ff") + _unless(_UNEQUAL, unless_python)  # test rdi, rdi
        # Each argument moves up one register, and the first is the call's number.
        shift = _x("48 89 f8 48 89 f7 48 89 d6 48 89 ca 4d 89 c2 4d 89 c8 4c 8b 4c 24 08")
        any_call = shift + _x("3d", "i", _SYS_GETRANDOM) + _unless(_UNEQUAL, entropy)  # cmp eax
        no_flags, zero = _x("31 d2"), _x("31 c0")  # xor edx, edx; xor eax, eax
        bodies = {
            "clock_gettime": _load_rax(_SYS_CLOCK_GETTIME) + clocks + call,
            "gettimeofday": _load_rax(_SYS_GETTIMEOFDAY) + self._note(CLOCK) + call,
            "time": _load_rax(_SYS_TIME) + self._note(CLOCK) + call + slow,
            "getrandom": _load_rax(_SYS_GETRANDOM) + entropy + call,
            "getentropy": _load_rax(_SYS_GETRANDOM) + no_flags + entropy + call + zero,
            "syscall": any_call + call,
        }
        if self._variables[0]:
            bodies["getenv"] = (
                _x("48 be", "Q", ctypes.addressof(self._variables))  # mov rsi
                + _LOOK_UP
                + _x("48 85 c0")  # test rax, rax
                + _unless(_EQUAL, self._note(VARIABLE))
                + _load_rax(self._address("environ"))
                + _x("48 8b 30")  # mov rsi, [rax]
                + _LOOK_UP
            )
        return {name: body + _x("c3") for name, body in bodies.items() if hasattr(self._libc, name)}


def _x(code: str, layout: str = "", *operands: int) -> bytes:
    return bytes.fromhex(code) + struct.pack("<" + layout, *operands)


def _load_rax(value: int) -> bytes:
    return _x("48 b8", "Q", value)


_BELOW, _EQUAL, _UNEQUAL = "72", "74", "75"


def _unless(condition: str, code: bytes) -> bytes:
    return _x(condition, "b", len(code)) + code


# Finds the name at rdi among the NAME=VALUE strings listed at rsi, and leaves its value in rax.
_LOOK_UP = _x(
    "48 ad 48 85 c0 74 1d 48 89 fa "  # entry: lodsq; test rax, rax; jz end; mov rdx, rdi
    "8a 0a 84 c9 74 0c "  # letter: mov cl, [rdx]; test cl, cl; jz name
    "3a 08 75 ec 48 ff c2 48 ff c0 eb ee "  # cmp cl, [rax]; jne entry; inc rdx, rax; jmp letter
    "80 38 3d 75 df 48 ff c0"  # name: cmp byte [rax], '='; jne entry; inc rax; end:
)


def _mapping_of(address: int) -> tuple[int, int]:
    with open("/proc/self/maps") as maps:
        ranges = [[int(edge, 16) for edge in line.split()[0].split("-")] for line in maps]
    return next((start, end) for start, end in ranges if start <= address < end)


def _overwrite(address: int, code: bytes) -> None:
    with open("/proc/self/mem", "r+b", buffering=0) as memory:
        os.pwrite(memory.fileno(), code, address)
