package souk

import "time"

// Verdict is the host's judgement of a run's behaviour.
type Verdict string

// The verdicts of a run.
const (
	VerdictClean      Verdict = "clean"
	VerdictSuspicious Verdict = "suspicious"
)

// Decision is the broker's answer to a call.
type Decision string

// The decisions of the broker.
const (
	DecisionAllow Decision = "allow"
	DecisionDeny  Decision = "deny"
)

// Audit is the host's record of what a run did. Tool and host names in it were
// chosen by the agent: escape them before showing them.
type Audit struct {
	Run string `json:"run"`
	Tags
	SnapshotDigest string    `json:"snapshot_digest"`
	Hypervisor     string    `json:"hypervisor"`
	Host           string    `json:"host,omitempty"`
	CreatedAt      time.Time `json:"created_at"`
	StartedAt      time.Time `json:"started_at,omitzero"`
	EndedAt        time.Time `json:"ended_at,omitzero"`
	Status         Status    `json:"status"`
	ExitCode       *int      `json:"exit_code"`
	Verdict        Verdict   `json:"verdict"`
	// Revocation is the id of the one that stopped the run, if any did.
	Revocation string `json:"revocation,omitempty"`

	ToolCalls     []ToolCall     `json:"tool_calls"`
	EgressDenials []EgressDenial `json:"egress_denials"`
	Traffic       []HostTraffic  `json:"traffic"`
	Usage         Usage          `json:"usage"`
	Charge        Charge         `json:"charge"`
	// Parent and Root are as in Run. The run's own children are among its Waits.
	Parent string `json:"parent,omitempty"`
	Root   string `json:"root,omitempty"`
	// Waits are what the run waited for, with who decided each. Attempts are given for a run that was suspended.
	Waits    []WaitRecord `json:"waits,omitempty"`
	Attempts []Attempt    `json:"attempts,omitempty"`
	// Incomplete means that the run's host was lost with events that may never have arrived.
	Incomplete bool `json:"incomplete"`
	// Redacted means that the caller is only the run's publisher: it gets Denials in place of the exit code, the
	// start and end, the calls, the traffic and the usage.
	Redacted bool `json:"redacted,omitempty"`
	// Denials is set only in a redacted record, of a finished run that was refused something.
	Denials *DenialSummary `json:"denials,omitempty"`
}

// DenialSummary is what a publisher learns of the calls and connections that an unshared run was refused.
type DenialSummary struct {
	// Reason is the first of these that applies: scope_not_declared, unknown_tool, invalid_token,
	// host_not_declared, port_not_declared, budget_exhausted, other.
	Reason string `json:"reason"`
	// AtLeast is 1, 10 or 100.
	AtLeast int64 `json:"at_least"`
}

// The kinds of a ToolCall.
const (
	CallTool       = "tool"
	CallModel      = "model"
	CallConnection = "connection"
	CallListing    = "listing"
)

// ToolCall is one request to the broker.
type ToolCall struct {
	Time time.Time `json:"time"`
	// Kind is CallTool, CallModel, CallConnection or CallListing.
	Kind string `json:"kind"`
	// Tool names the tool, the model provider or the connection.
	Tool  string `json:"tool"`
	Scope string `json:"scope,omitempty"`
	// Method and Path are those of a model or connection request.
	Method   string   `json:"method,omitempty"`
	Path     string   `json:"path,omitempty"`
	Decision Decision `json:"decision"`
	// Reason is a stable code, such as "scope_not_declared" or "budget_exhausted".
	Reason string `json:"reason"`
	// Status is the HTTP status that the agent got, or 0 if no outcome was recorded.
	Status      int     `json:"status"`
	DurationMS  float64 `json:"duration_ms"`
	ModelTokens int64   `json:"model_tokens,omitempty"`
	// Searches counts the provider's searches of the web in a model call. Each is one of the run's tool calls.
	Searches int64 `json:"searches,omitempty"`
	// RefusedFields are those of a model request for which it was refused.
	RefusedFields []string `json:"refused_fields,omitempty"`
	// TenantReplaced means that the agent gave a tool's tenant field another value, and the broker sent the run's tenant instead.
	TenantReplaced bool `json:"tenant_replaced,omitempty"`
	// Harmless means that the operator lists this refusal as one that leaves the verdict clean.
	Harmless bool `json:"harmless,omitempty"`
}

// EgressDenial counts a run's refused attempts to reach one destination.
type EgressDenial struct {
	// Host is a name or an address.
	Host string `json:"host"`
	// Port is 0 for a name lookup, and for protocols that have no ports.
	Port     int    `json:"port"`
	Count    int64  `json:"count"`
	Protocol string `json:"protocol,omitempty"`
	// Reason is a stable code.
	Reason string `json:"reason,omitempty"`
	// Fix is the line of souk.yaml that would allow the attempt, if any would.
	Fix string `json:"fix,omitempty"`
	// Harmless is as in ToolCall.
	Harmless bool `json:"harmless,omitempty"`
}

// HostTraffic is what a run exchanged with one declared host.
type HostTraffic struct {
	Host          string `json:"host"`
	Port          int    `json:"port"`
	Connections   int64  `json:"connections"`
	BytesSent     int64  `json:"bytes_sent"`
	BytesReceived int64  `json:"bytes_received"`
}

// Usage is what a run consumed, measured by its host.
type Usage struct {
	DurationMS      int64 `json:"duration_ms"`
	CPUMS           int64 `json:"cpu_ms"`
	PeakMemoryBytes int64 `json:"peak_memory_bytes"`
	// MemoryMiBMS is the memory that the VM was given, in MiB, times DurationMS.
	MemoryMiBMS int64 `json:"memory_mib_ms"`
	ToolCalls   int64 `json:"tool_calls"`
	ModelTokens int64 `json:"model_tokens"`
	// EgressBytes counts both directions.
	EgressBytes int64 `json:"egress_bytes"`
	// EgressDenials is the total, including attempts too many to list.
	EgressDenials int64 `json:"egress_denials"`
}
