import atexit
import logging.handlers
import sys
import threading
import weakref

log = logging.getLogger()
log.addHandler(logging.handlers.MemoryHandler(100, target=logging.StreamHandler(sys.stdout)))
log.warning("buffered")
atexit.register(print, "atexit")
weakref.finalize(log, print, "finalize")
threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
print("no newline", end=" ")
