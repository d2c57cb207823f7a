package wire

import (
	"crypto/ed25519"
	"time"

	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/run"
)

// HeartbeatInterval is the longest an invoker stays silent. It also speaks at
// once when it starts, begins to drain, gains an image or hears a RollCall,
// and when it has room again after it refused a run.
const HeartbeatInterval = 2 * time.Second

// Heartbeat announces an invoker to every gateway.
type Heartbeat struct {
	Identity vm.Identity `json:"identity"`
	Capacity Capacity    `json:"capacity"`
	// Images are the snapshot digests in the host's cache.
	Images []string `json:"images,omitempty"`
	// Runs are all that the host still answers for: waiting, live, or ended with
	// events undelivered, those recovered from an earlier incarnation included.
	// A run accepted a moment ago may be missing.
	Runs []string `json:"runs,omitempty"`
	// Epochs are those of their attempts, where they are not 0.
	Epochs map[string]int64 `json:"epochs,omitempty"`
	// CredentialScopes are those for which the host's broker needs a stored credential.
	// Gateways do not read the operator's map of tools, which may hold secrets.
	CredentialScopes []string `json:"credential_scopes,omitempty"`
	// Exposures are by scope.
	Exposures map[string]run.Exposure `json:"exposures,omitempty"`
	// Offering is nil if any scope will do, as in `souk run`.
	Offering *run.Offering `json:"offering,omitempty"`
	// Draining hosts finish what they have and accept nothing.
	Draining bool `json:"draining,omitempty"`
	// Gateway, if set, is the one that is to answer. The others only listen.
	Gateway string `json:"gateway,omitempty"`
}

// Capacity is how much a host can hold, and how much it does.
type Capacity struct {
	Slots         int `json:"slots"`
	SlotsUsed     int `json:"slots_used"`
	MemoryMiB     int `json:"memory_mib"`
	MemoryUsedMiB int `json:"memory_used_mib"`
	Queue         int `json:"queue"`
	QueueUsed     int `json:"queue_used"`
}

// Fits reports whether there is room for a run of this size. Only a tenant within its share may take it, however many others wait.
func (c Capacity) Fits(memoryMiB int) bool {
	return c.SlotsUsed < c.Slots && c.MemoryUsedMiB+memoryMiB <= c.MemoryMiB
}

// Lease answers a Heartbeat. Once it runs out, the invoker serves no tool call
// and no egress until it has another.
type Lease struct {
	// Duration counts from when the heartbeat was sent, on the invoker's clock.
	Duration time.Duration `json:"duration_ns"`
	// Keys verify run tokens: every key that a live token may be signed with.
	Keys []ed25519.PublicKey `json:"keys"`
	// Stop lists runs of the heartbeat that must not go on, because they were
	// cancelled or given up for lost. It makes up for a Cancel that never arrived.
	Stop []Cancel `json:"stop,omitempty"`
	// ModelFields replace those of the last lease.
	ModelFields run.ModelFields `json:"model_fields,omitempty"`
	// Gateway names the process that answered, for the next Heartbeat.
	Gateway string `json:"gateway,omitempty"`
}

// RollCall is sent by a gateway that has just started and knows no hosts.
type RollCall struct{}
