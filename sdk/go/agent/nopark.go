//go:build !souk

package agent

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"time"
)

// Only Souk's build has a Go runtime that can be made unique after a fork.
const parks, linked = false, false

var awaitTask func() (task, error)

func report(failure error) { exit(failure) }

func sendEvent(event []byte) error {
	_, err := fmt.Fprintf(os.Stderr, "%s\n", event)
	return err
}

// unwind runs the goroutine's deferred calls, and then the function. Only a
// list of all stacks tells that a goroutine has ended.
func unwind(then func()) {
	stacks := make([]byte, 1<<20)
	name, _, _ := bytes.Cut(bytes.Clone(stacks[:runtime.Stack(stacks, false)]), []byte("["))
	go func() {
		for bytes.Contains(stacks[:runtime.Stack(stacks, true)], append(name, '[')) {
			time.Sleep(time.Millisecond)
		}
		then()
	}()
	runtime.Goexit()
}
