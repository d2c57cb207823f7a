import atexit
import sys

sys.excepthook = lambda kind, error, _: print("reported", kind.__name__, error)
atexit.register(print, "atexit")
raise KeyError("order")
