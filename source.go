// Package souk holds the part of this repository that the souk program carries as source.
// The client is in sdk/go.
package souk

import "embed"

// InitSource is a module from which cmd/souk-init builds, for a souk that was
// installed without it.
//
//go:embed go.mod go.sum cmd/souk-init/*.go guest/pid1/*.go guest/procs/*.go guest/proto/*.go guest/serving/*.go guest/tools/*.go
var InitSource embed.FS
