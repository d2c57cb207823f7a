package wire

import (
	"time"

	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/run"
)

// BuildJob asks for an image. A job is delivered again if its builder dies.
type BuildJob struct {
	Build     string `json:"build"`
	Publisher string `json:"publisher"`
	// Listing is "publisher/name".
	Listing string `json:"listing"`
	Version string `json:"version"`
	// Bundle is the digest of the canonical bundle in the blob store.
	Bundle string `json:"bundle"`
	// Needs, if set, restricts the job to builders with this identity.
	Needs *vm.Identity `json:"needs,omitempty"`
	// Layers, if set, are those of a published version: the builder installs
	// nothing and only takes a new snapshot, so the version's digest stays.
	Layers *Layers `json:"layers,omitempty"`
	// ModelFields are for the self-test. A gateway sets them as it hands the job out.
	ModelFields run.ModelFields `json:"model_fields,omitempty"`
	// Trace is the W3C trace context of the request that queued it.
	Trace map[string]string `json:"trace,omitempty"`
}

// BuilderBeatInterval is how often a builder asks for work, and so how soon it hears of a cancellation.
const BuilderBeatInterval = 250 * time.Millisecond

// BuilderBeat tells the gateways what a builder has in hand, and asks for more.
type BuilderBeat struct {
	// Name is random, and new each time the builder starts.
	Name     string      `json:"name"`
	Identity vm.Identity `json:"identity"`
	// Parallel is how many new builds it can run at once, and 0 once it is leaving.
	Parallel int `json:"parallel"`
	// Jobs are all that it is running or stopping. One that it was given and leaves out goes back to the queue.
	Jobs []BuildJob `json:"jobs,omitempty"`
}

// BuildAttempt gives a builder a job. Attempt counts from 1.
type BuildAttempt struct {
	Job     BuildJob `json:"job"`
	Attempt int      `json:"attempt"`
}

// Layers names, by image index digest, the stored parts that a version is made
// of. Gateways keep it as it is, and hand it back for a new snapshot.
type Layers struct {
	// Image is the digest of the OCI image that Base was made from, if any. It names no stored part.
	Image     string `json:"image,omitempty"`
	Base      string `json:"base"`
	Toolchain string `json:"toolchain,omitempty"`
	Packages  string `json:"packages,omitempty"`
	Deps      string `json:"deps,omitempty"`
	Code      string `json:"code,omitempty"`
	// Cache is in no image, and only makes the next build faster.
	Cache string `json:"cache,omitempty"`
}

// BuildProgress is a piece of a build's log. The gateway stores each
// (build, attempt, seq) once.
type BuildProgress struct {
	// Attempt counts deliveries of the job, from 1. Seq counts up from a random number in each.
	Attempt int       `json:"attempt"`
	Seq     int64     `json:"seq"`
	Time    time.Time `json:"time"`
	// Step is such as "install", "snapshot" or "selftest".
	Step string `json:"step"`
	// Text is one or more lines, without the last newline. It may be a guest's.
	Text string `json:"text"`

	// Beat takes the place of all the above, under BuilderBeatKey. It has no subject
	// of its own, since the NATS servers of existing fleets would refuse that.
	Beat *BuilderBeat `json:"beat,omitempty"`
}

// BuildResult ends a build. The builder repeats it until a gateway has stored
// it, and the first one stored counts.
type BuildResult struct {
	// Error is what the publisher is shown. If it is set, nothing is runnable.
	Error          string      `json:"error,omitempty"`
	Digest         string      `json:"digest,omitempty"`
	SnapshotDigest string      `json:"snapshot_digest,omitempty"`
	Identity       vm.Identity `json:"identity"`
	Layers         Layers      `json:"layers"`
	// Hosts are those that the build VM contacted.
	Hosts    []string    `json:"hosts,omitempty"`
	Phases   []run.Phase `json:"phases,omitempty"`
	Warnings []string    `json:"warnings,omitempty"`
}

// BuildAck says that a gateway has stored a builder's message.
type BuildAck struct {
	// Done means that the build had already ended, so its builder can stop.
	Done bool `json:"done,omitempty"`
	// Start and Stop answer a beat. Stop names builds that have ended, or that another builder has.
	Start []BuildAttempt `json:"start,omitempty"`
	Stop  []string       `json:"stop,omitempty"`
}

// RegistryCredentialRequest asks for what a build's publisher has stored for an
// OCI registry. It is answered only while the build is under way.
type RegistryCredentialRequest struct {
	Host string `json:"host"`
}

// RegistryCredential is "user:password", or empty if none is stored.
type RegistryCredential struct {
	Value string `json:"value,omitempty"`
}
