// Package tools is what the guest's init does when it is run as a command. It
// needs nothing of the root around it, which may be an OCI image with no shell.
package tools

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// Program is init's own file, wherever the root has moved.
const Program = "/proc/1/exe"

// The tools. Each name is the first argument.
const (
	// Write copies standard input to one file.
	Write = "write"
	// Append adds standard input to every file that its patterns match.
	Append = "append"
	// Exec runs a command in the image's environment.
	Exec = "exec"
	// Script parks, and in each fork runs a command, or else the image's own, under the script contract.
	Script = "script"
	// Serve is Script, unless the program has a file beside it, ending in ParksSuffix, which
	// says that it is a handler. Given a value for SOUK_PARK, a handler parks by itself.
	Serve = "serve"
	// Afresh parks, and in each fork starts a runtime, which finds its task in HandoverFile.
	Afresh = "afresh"
	// Front takes a serving.Spec as JSON, and serves tasks with the command after it, or else the image's own.
	Front = "front"
	// Unpack applies OCI layers, lowest first, to the folder that is named before them.
	Unpack = "unpack"
)

// ParksSuffix marks a program for Serve.
const ParksSuffix = ".parks"

// HandoverFile holds a task as init sent it.
const HandoverFile = "/dev/shm/souk-task"

// Run runs the tool that args names.
func Run(args []string) error {
	all := map[string]func([]string) error{Write: write, Append: appendTo, Exec: execute, Script: script, Serve: serve, Afresh: afresh, Front: front, Unpack: unpack}
	if len(args) == 0 || all[args[0]] == nil || len(args) == 1 && args[0] != Script {
		return errors.New("this program runs only as a guest's init")
	}
	return all[args[0]](args[1:])
}

func write(args []string) error {
	content, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	return os.WriteFile(args[0], content, 0o644)
}

func appendTo(patterns []string) error {
	addition, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	for _, pattern := range patterns {
		names, err := filepath.Glob(pattern)
		if err != nil {
			return err
		}
		for _, name := range names {
			content, err := os.ReadFile(name)
			if err != nil || bytes.Contains(content, addition) {
				continue // It is no file, or is a link to one that is done.
			}
			if err := os.WriteFile(name, fmt.Appendf(content, "\n%s\n", addition), 0o644); err != nil {
				return err
			}
		}
	}
	return nil
}
