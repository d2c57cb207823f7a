package python

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/soukhq/souk/manifests"
)

func TestAHandlerEndsAsAProcessDoes(t *testing.T) {
	const agent = `
import asyncio, atexit, concurrent.futures, gzip, logging.handlers, sys, threading, time, zipfile
log = logging.getLogger()
log.addHandler(logging.handlers.MemoryHandler(100, target=logging.StreamHandler(sys.stdout)))
atexit.register(print, "atexit")
early, pool = open("early.txt", "w"), concurrent.futures.ThreadPoolExecutor()
class Batch:
    def __del__(self):
        print("finalizer")
batch = Batch()
async def forever():
    try:
        await asyncio.Event().wait()
    finally:
        print("task")
def after_the_handler():
    threading.main_thread().join()
    print("thread")
async def handler(input):
    global kept
    log.warning("record")
    kept = open("late.txt", "w"), gzip.open("packed.gz", "wt"), zipfile.ZipFile("all.zip", "w"), asyncio.create_task(forever())
    early.write("1"), kept[0].write("2"), kept[1].write("3"), kept[2].writestr("name", "4")
    pool.submit(time.sleep, 0.01)
    threading.Thread(target=after_the_handler).start()
    threading.Thread(target=time.sleep, args=[9999], daemon=True).start()
    await asyncio.sleep(0)
    return `
	for ending, want := range map[string]string{"7": "7", "1 / 0": "ZeroDivisionError: division by zero"} {
		got := onHost.Run(t, manifests.Manifest{Entrypoint: handler}, files{"agent.py": agent + ending})
		if got.Result != want || got.Output != "parked task thread atexit record finalizer" || ending == "7" && got.Errors != "" {
			t.Errorf("got %+v", got)
		}
		read := exec.CommandContext(t.Context(), Interpreter, "-c", `import gzip, zipfile
print(open("early.txt").read(), open("late.txt").read(), gzip.open("packed.gz").read(), zipfile.ZipFile("all.zip").read("name"))`)
		read.Dir = got.Bundle
		if written, err := read.CombinedOutput(); strings.TrimSpace(string(written)) != "1 2 b'3' b'4'" {
			t.Errorf("the files that were left open hold %s, %v", written, err)
		}
	}
}

func TestWhatNativeCodeBufferedIsFlushed(t *testing.T) {
	// A mapped file under site-packages passes for an extension.
	const agent = `
import ctypes, mmap, os
def load():
    global extension
    os.mkdir("site-packages")
    with open("site-packages/native", "w+b", buffering=0) as file:
        file.write(b"0")
        extension = mmap.mmap(file.fileno(), 0)
    import colorsys
def handler(input):
    global library
    libc = ctypes.pythonapi
    libc.fdopen.restype = ctypes.c_void_p
    libc.fputs(b"native", ctypes.c_void_p(libc.fdopen(1, b"w")))
`
	for name, rest := range map[string]string{
		"loaded at import": "load()", "loaded in the run": "    load()", "through ctypes": "    library = ctypes.CDLL(None)",
	} {
		got := onHost.Run(t, manifests.Manifest{Entrypoint: handler}, files{"agent.py": agent + rest})
		if got.Output != "parked native" {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
