import fcntl
import mmap
import os
import sqlite3
import stat
import tempfile

for folder in ("/tmp", "/var/tmp", "/dev/shm"):
    print(stat.filemode(os.stat(folder).st_mode))
for device in ("null", "zero", "full", "urandom", "tty"):
    print(stat.filemode(os.stat("/dev/" + device).st_mode))
with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as file:
    file.write(b"mapped")
    file.flush()
    fcntl.flock(file, fcntl.LOCK_EX)
    print(mmap.mmap(file.fileno(), 0)[:])
    print(sqlite3.connect(folder + "/größe.db").execute("pragma journal_mode=wal").fetchall())
    os.link(folder + "/größe.db", folder + "/linked")
    os.mkfifo(folder + "/pipe")
    print(os.stat(folder + "/linked").st_nlink, os.path.exists("/etc/os-release"))
