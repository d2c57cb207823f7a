package firecracker

import (
	"encoding/hex"
	"testing"
)

func TestAFilterThatAllowsEveryCallIsNone(t *testing.T) {
	// As libseccomp 2.5.4, which compiles Firecracker's, makes them.
	const (
		everything = "2000000004000000150000043e0000c02000000000000000350000010000004015000001ffffffff060000000000ff7f0600000000000000"
		onlyRead   = "2000000004000000150000063e0000c02000000000000000350000010000004015000003ffffffff15000100000000000600000000000300060000000000ff7f0600000000000000"
	)
	with := func(filters string) error {
		code, err := hex.DecodeString(filters)
		check(t, err)
		options := standInPrograms(t, "")
		options.Firecracker = script(t, "firecracker", "Firecracker v1.16.1", "exit 1\n"+string(code))
		_, err = New(options)
		return err
	}
	check(t, with(onlyRead+onlyRead+"20000000040000001500"))
	wantError(t, with(onlyRead+everything), "no seccomp filters")
}
