package wire

import (
	"encoding/json"
	"time"

	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/reach/verdict"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
)

// Limits on what a run carries.
const (
	MaxInputBytes  = 4 << 20
	MaxResultBytes = 4 << 20
	MaxLogBytes    = 8 << 20
	// MaxMessageBytes is the max_payload that the NATS servers must allow.
	MaxMessageBytes = 8 << 20
)

// Offer asks a host to take a queued run. Offering a run again is harmless.
type Offer struct {
	run.Identity
	// Epoch is that of the attempt on offer. The host repeats it in all that it says of the run.
	Epoch          int64  `json:"epoch,omitempty"`
	SnapshotDigest string `json:"snapshot_digest"`
	// Needs is the identity that took the snapshot.
	Needs vm.Identity `json:"needs"`
	// Manifest gives the limits. Its scopes and hosts are those the run is granted.
	Manifest *manifests.Manifest `json:"manifest"`
	// Hurried means that the timeout among those is the caller's, and shorter than the listing's.
	Hurried bool `json:"hurried,omitempty"`
	// OutputSchema, if set, is a JSON Schema that the result must pass.
	OutputSchema []byte `json:"output_schema,omitempty"`
	// Settings are the tenant's, one for each that the manifest declares.
	Settings map[string]string `json:"settings,omitempty"`
	// Input is absent if it is large. It is then the last of the parts, named InputPart.
	Input json.RawMessage `json:"input,omitempty"`
	// FileParts is how many parts of input files the host is to fetch.
	FileParts int64 `json:"file_parts,omitempty"`
	// Machine, if set, is resumed in place of a new fork. It opens with the ClaimReply's MachineKey.
	Machine *run.Machine `json:"machine,omitempty"`
	// Resumes means that Machine is this run's own, in the middle of a call. The offer then has no input or files.
	Resumes bool `json:"resumes,omitempty"`
	// Turn is set if the run is a turn of a session. Its MachineKey is then the session's.
	Turn *Turn `json:"turn,omitempty"`
	// Now has the host refuse, as busy, a run that it would otherwise queue.
	Now bool `json:"now,omitempty"`
}

// InputPart is a name that no file can have.
const InputPart = "\x00input"

// Refusal is why a host did not take a run.
type Refusal string

// Only a host that is full or busy may accept the same run a moment later.
const (
	RefusedFull         Refusal = "full"
	RefusedBusy         Refusal = "busy"
	RefusedDraining     Refusal = "draining"
	RefusedIncompatible Refusal = "incompatible"
	RefusedTooLarge     Refusal = "too_large"
	RefusedDiskFull     Refusal = "disk_full"
)

// OfferReply says whether the host took the run, to start at once or from its queue.
type OfferReply struct {
	// Refusal is empty if it did.
	Refusal Refusal `json:"refusal,omitempty"`
	Detail  string  `json:"detail,omitempty"`
	// Capacity is fresher than the last heartbeat's.
	Capacity Capacity `json:"capacity"`
}

// Claim moves a run from queued to running, on this host and no other. The same
// incarnation may repeat it while the run is running, after a lost reply or a slow
// restore: it is granted again, with the same RecordingKey and a fresh token.
type Claim struct {
	Run   string `json:"run"`
	Epoch int64  `json:"epoch,omitempty"`
	// Incarnation is random, and new each time the invoker starts, or tries to resume a run.
	Incarnation string `json:"incarnation"`
	Hypervisor  string `json:"hypervisor"`
	// SnapshotDigest is the one that this host restores: a version has one for each kind of host.
	SnapshotDigest string `json:"snapshot_digest"`
}

// TokenSlack is how long a token outlives the run's timeout counted from the
// claim. An invoker that has not started the agent well within it claims again.
const TokenSlack = 5 * time.Second

// ClaimReply answers a Claim. If it is not granted, the host forgets the run.
type ClaimReply struct {
	Granted bool `json:"granted"`
	// Stop, in place of a token, means that the run is this host's only to report that it was stopped.
	Stop *Cancel `json:"stop,omitempty"`
	// Reason says why not.
	Reason       string         `json:"reason,omitempty"`
	Token        string         `json:"token,omitempty"`
	RecordingKey RecordingKey   `json:"recording_key,omitempty"`
	Denials      verdict.Policy `json:"denials,omitzero"`
	// Oversight is as the tenant has it at this claim.
	Oversight run.Oversight `json:"oversight,omitzero"`
	// Tree is nil for a run that stands alone.
	Tree *Tree `json:"tree,omitempty"`
	// KeepMachine asks for a snapshot of the VM, should the run be suspicious.
	KeepMachine bool `json:"keep_machine,omitempty"`
	// CacheKey keeps the tenant's prompts apart from others' in model providers' caches.
	CacheKey []byte `json:"cache_key,omitempty"`
	// ForUser means that the run is for one of its tenant's end users.
	ForUser bool `json:"for_user,omitempty"`
	// MachineKey, of 32 bytes, seals the run's suspended machines. It is the same in every attempt.
	MachineKey []byte `json:"machine_key,omitempty"`
	// Resumed is set if the offer Resumes.
	Resumed *Resumption `json:"resumed,omitempty"`
}

// Cancel stops a run. One that was claimed ends with a Finish of this status;
// one that was not is forgotten, and it is for the gateway to end it.
type Cancel struct {
	Run string `json:"run"`
	// Epoch is that of the latest attempt to stop. A later one is left alone.
	Epoch int64 `json:"epoch,omitempty"`
	// Status is cancelled, revoked, lost, or timed_out for a run that has waited too long.
	Status run.Status `json:"status"`
	Reason string     `json:"reason,omitempty"`
}

// CancelReply confirms that the run can reach neither the broker nor the network.
type CancelReply struct{}

// CredentialRequest asks for a secret of the run's tenant. The gateway answers
// only for a running run claimed by the asking host, and only within its grant.
type CredentialRequest struct {
	Run   string `json:"run"`
	Epoch int64  `json:"epoch,omitempty"`
	Scope string `json:"scope"`
}

// Credential answers a CredentialRequest.
type Credential struct {
	// Found is false if the tenant has stored nothing for the scope.
	Found bool   `json:"found"`
	Value string `json:"value,omitempty"`
	// Retry means that the gateway cannot reach its database, and knows nothing yet.
	Retry bool `json:"retry,omitempty"`
}

// Progress tells waiting gateways that more is stored about a run or a build.
// It is only a hint to read the database, and may be lost.
type Progress struct {
	Done bool `json:"done,omitempty"`
}
