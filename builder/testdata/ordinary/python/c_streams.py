import ctypes

libc = ctypes.CDLL(None)
libc.fdopen.restype = ctypes.c_void_p
libc.fputs(b"left in a buffer of C's", ctypes.c_void_p(libc.fdopen(libc.dup(1), b"w")))
