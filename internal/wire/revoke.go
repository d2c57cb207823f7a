package wire

// Revokes goes from a gateway to one invoker, keyed by its host name.
var Revokes = Call[Revoke, Revoked]{Route: toHost("revoke")}

// Revoke stops many runs at once, as a Cancel of the status revoked would each. The host need not have them all.
type Revoke struct {
	Runs   []string `json:"runs"`
	Reason string   `json:"reason"`
	// Target is the publisher, listing or "listing@version" whose ready forks must go. Without it, all must.
	Target string `json:"target,omitempty"`
}

// Revoked confirms that none of the runs can reach the broker or the network, and that their VMs run no more.
type Revoked struct{}
