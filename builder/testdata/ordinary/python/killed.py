import os
import signal

signal.signal(signal.SIGALRM, lambda *_: print("alarm", flush=True))
signal.raise_signal(signal.SIGALRM)
os.kill(os.getpid(), signal.SIGTERM)
signal.pause()
