package run

import "time"

// Decision is the broker's answer to a call.
type Decision string

// The decisions of the broker.
const (
	Allow Decision = "allow"
	Deny  Decision = "deny"
)

// The ways in which a call comes to the broker.
const (
	ToolCall       = "tool"
	ModelCall      = "model"
	ConnectionCall = "connection"
	// AskCall is a question to the run's caller.
	AskCall = "ask"
	// ListingCall is a call to another listing, which becomes a child run.
	ListingCall = "listing"
)

// CountsAsTool reports whether calls of a kind count against limits.tool_calls.
func CountsAsTool(kind string) bool {
	return kind != ModelCall && kind != AskCall && kind != ListingCall
}

// Call is one request to the broker. The agent chose its Tool, Method and Path.
type Call struct {
	Time time.Time `json:"time"`
	Kind string    `json:"kind"`
	// Tool names the tool, the model provider or the connection.
	Tool  string `json:"tool"`
	Scope string `json:"scope,omitempty"`
	// Method and Path are those of a model or connection request. The path has no query.
	Method   string   `json:"method,omitempty"`
	Path     string   `json:"path,omitempty"`
	Decision Decision `json:"decision"`
	// Reason is empty if the upstream's whole answer was passed on, else a code for why it was not.
	Reason string `json:"reason"`
	// Status is the HTTP status that the agent got, or 0 until it has one.
	Status      int     `json:"status"`
	DurationMS  float64 `json:"duration_ms"`
	ModelTokens int64   `json:"model_tokens,omitempty"`
	// Searches counts the provider's searches of the web in a model call. Each is one of the run's tool calls.
	Searches int64 `json:"searches,omitempty"`
	// RefusedFields are those of a model request for which it was refused. The agent chose their names.
	RefusedFields []string `json:"refused_fields,omitempty"`
	// TenantReplaced means that the agent gave a tool's tenant field another value, which was not sent.
	TenantReplaced bool `json:"tenant_replaced,omitempty"`
	// Harmless means that the operator lists this refusal as one that leaves the verdict clean.
	Harmless bool `json:"harmless,omitempty"`
}

// Denial counts a run's refused attempts to reach one destination. Port is 0 for a name lookup.
type Denial struct {
	Host     string `json:"host"`
	Port     int    `json:"port"`
	Count    int64  `json:"count"`
	Protocol string `json:"protocol,omitempty"`
	Reason   string `json:"reason,omitempty"`
	// Fix is the line of souk.yaml that would allow the attempt, if any would.
	Fix      string `json:"fix,omitempty"`
	Harmless bool   `json:"harmless,omitempty"`
}

// Traffic is what a run exchanged with one declared host.
type Traffic struct {
	Host          string `json:"host"`
	Port          int    `json:"port"`
	Connections   int64  `json:"connections"`
	BytesSent     int64  `json:"bytes_sent"`
	BytesReceived int64  `json:"bytes_received"`
}
