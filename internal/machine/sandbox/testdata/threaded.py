"""Leaves a thread and a process drawing random numbers, stamped with their time."""

import os
import random
import subprocess
import threading
import time

draws = []
stamps = []


def draw():
    while True:
        draws.append(random.random())
        stamps.append(time.time())
        time.sleep(0.005)


threading.Thread(target=draw, daemon=True).start()
TICKING = "exec 9<> <(:); while :; do echo $EPOCHREALTIME >>/dev/shm/ticks; read -t 0.02 -u 9; done"
subprocess.Popen(["bash", "-c", TICKING])
while not os.path.exists("/dev/shm/ticks"):
    time.sleep(0.05)


def handler(input):
    began = time.time()
    time.sleep(1)
    while not any(tick > began for tick in _ticks()):
        time.sleep(0.05)
    ticks = _ticks()
    return {
        "draws": draws,
        "ticks": [int(tick) for tick in ticks],
        "stamps": {"thread": stamps, "process": ticks},
    }


def _ticks():
    with open("/dev/shm/ticks") as file:
        return [float(tick) for tick in file]
