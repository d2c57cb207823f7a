// Package manifests defines souk.yaml, the file that describes a listing.
package manifests

import (
	"encoding/json"
	"time"

	souk "github.com/soukhq/souk/sdk/go"
)

// FileName is the manifest's name at the top of a bundle.
const FileName = "souk.yaml"

// Manifest is a valid souk.yaml with its defaults applied. Its JSON form has
// the same keys and units as the file.
type Manifest struct {
	Name        string `json:"name"`
	Version     string `json:"version"`
	Description string `json:"description,omitempty"`
	// Runtime is empty only for an image whose entrypoint is a command.
	Runtime string `json:"runtime,omitempty"`
	// Image, if set, replaces Souk's base: an OCI reference, or an archive in the bundle.
	Image string `json:"image,omitempty"`
	// Entrypoint is "dir/agent.py:handler", "package.module:object", or "agent.py"
	// for a script, and likewise for Node; a Go package; or a command in the image.
	Entrypoint string `json:"entrypoint,omitempty"`
	// Serve is nil unless the entrypoint is a server.
	Serve *Serve `json:"serve,omitempty"`
	// Python is one of PythonVersions. Where souk.yaml has none, reading the bundle settles it.
	Python string `json:"python,omitempty"`
	// Packages are Debian's, and are installed before the dependencies.
	Packages []string `json:"packages,omitempty"`
	// Build is a shell command that runs after them. What it changes is kept.
	Build string `json:"build,omitempty"`
	Hooks Hooks  `json:"hooks,omitzero"`
	// InputSchema is the path of a JSON Schema inside the bundle, or empty.
	InputSchema string `json:"input_schema,omitempty"`
	// OutputSchema is the same for the result.
	OutputSchema string `json:"output_schema,omitempty"`
	// AllowCredentials are files and folders that are uploaded even if they hold credentials.
	AllowCredentials []string `json:"allow_credentials,omitempty"`
	// Selftest is nil when the build is only to prove that the imports work.
	Selftest *Selftest `json:"selftest,omitempty"`
	Scopes   []string  `json:"scopes,omitempty"`
	// PublisherSecrets are those of Scopes for which the broker uses the publisher's credential, not the tenant's.
	PublisherSecrets []string `json:"publisher_secrets,omitempty"`
	// Connections are the APIs with a key that the listing declares itself, by name.
	Connections map[string]Connection `json:"connections,omitempty"`
	// Env is the publisher's own settings. It is set before the imports.
	Env map[string]string `json:"env,omitempty"`
	// Settings are asked of each tenant, and set only in a run.
	Settings map[string]Setting `json:"settings,omitempty"`
	// Warm is WarmEntrypoint or WarmDependencies. Empty leaves it to the build, which loads all that is the same in every run.
	Warm   string `json:"warm,omitempty"`
	Egress Egress `json:"egress"`
	Limits Limits `json:"limits"`
	// Price is what a tenant pays for each run that succeeds. The file gives it as a decimal, under "price".
	Price souk.Micros `json:"price_micros,omitempty"`
	// RunToken says whether the guest is given its run's token. It defaults to
	// true. Without one, the broker knows the run by its socket alone.
	RunToken bool `json:"run_token"`
}

// Egress is what a run may reach besides the broker.
type Egress struct {
	// Allow holds canonical "host" or "host:port" entries, which may name settings. Empty denies all.
	Allow []string `json:"allow,omitempty"`
}

// Limits are the caps that the host puts on one run. Zero allows none.
type Limits struct {
	Timeout Duration `json:"timeout"`
	// Wait is the most that a run may spend waiting, in all. That time does not count against Timeout.
	Wait        Duration `json:"wait"`
	Memory      Size     `json:"memory"`
	CPUs        int      `json:"cpus"`
	Disk        Size     `json:"disk"`
	ToolCalls   int      `json:"tool_calls"`
	ModelTokens int64    `json:"model_tokens"`
	// EgressConnections and EgressBytes cap a run's total to declared hosts, in both directions.
	EgressConnections int  `json:"egress_connections"`
	EgressBytes       Size `json:"egress_bytes"`
	// Spend caps the prices of all the runs beneath one. The file gives it as a decimal, under "spend".
	Spend souk.Micros `json:"spend_micros,omitempty"`
}

// DefaultLimits returns the limits of a manifest that sets none.
func DefaultLimits() Limits {
	return Limits{
		Timeout:           Duration(10 * time.Minute),
		Wait:              Duration(24 * time.Hour),
		Memory:            512 * MiB,
		CPUs:              1,
		Disk:              GiB,
		ToolCalls:         40,
		ModelTokens:       1_000_000,
		EgressConnections: 1000,
		EgressBytes:       GiB,
	}
}

// Selftest is a run that must succeed before a version is published. It
// reaches no upstream: the broker answers with the canned replies.
type Selftest struct {
	// Input defaults to {}.
	Input json.RawMessage `json:"input"`
	// Settings stand in for a tenant's.
	Settings map[string]string `json:"settings,omitempty"`
	// Answers are given to the agent's questions, in order.
	Answers []json.RawMessage `json:"answers,omitempty"`
	// Tools holds a reply for each tool name.
	Tools map[string]json.RawMessage `json:"tools,omitempty"`
	// Listings holds a result for each listing that it calls.
	Listings map[string]json.RawMessage `json:"listings,omitempty"`
	// Models holds the replies of each model provider.
	Models map[string]json.RawMessage `json:"models,omitempty"`
	// Connections holds the replies of each connection.
	Connections map[string]json.RawMessage `json:"connections,omitempty"`
}
