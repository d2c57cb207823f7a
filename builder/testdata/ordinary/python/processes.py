import asyncio
import math
import multiprocessing
import os
import pty
import subprocess
import sys
from multiprocessing import shared_memory


async def shell():
    child = await asyncio.create_subprocess_shell("echo async >/dev/stdout", stdout=subprocess.PIPE)
    return await child.communicate()


if __name__ == "__main__":
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.map(math.sqrt, [4, 9]))
    memory = shared_memory.SharedMemory(create=True, size=1 << 20)
    memory.close()
    memory.unlink()
    print(asyncio.run(shell()), subprocess.getoutput("yes | head -1; [ -S /dev/fd/3 ]; echo $?"))
    print(os.isatty(pty.openpty()[1]), sys.stdout.encoding, flush=True)
    multiprocessing.get_context("fork").Process(target=print, args=["joined at exit"]).start()
