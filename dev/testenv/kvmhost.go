package testenv

import (
	"os"
	"testing"
)

// KVMHostDir holds what `make test-firecracker` prepared for the emulated KVM host, and is empty on any other:
// "store" has the layers that all listings share, and "skewable-souk" is for the drills of clocks.
func KVMHostDir() string { return os.Getenv("SOUK_TEST_KVMHOST") }

// NotOnKVMHost skips a test in the emulated KVM host. why completes "this test".
func NotOnKVMHost(t testing.TB, why string) {
	t.Helper()
	if KVMHostDir() != "" {
		t.Skipf("not in the emulated KVM host: this test %s", why)
	}
}
