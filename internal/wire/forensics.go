package wire

import (
	"time"

	"github.com/soukhq/souk/internal/run"
)

// Calls from an invoker about evidence and files. It has no right to write to the
// store, or to read either from there, so a gateway checks and carries every part.
var (
	EvidenceRooms    = Call[RoomRequest, Room]{Route: fromHost("evidence-room")}
	MachineUploads   = Call[MachinePart, MachineAck]{Route: fromHost("machine-upload")}
	MachineDownloads = Call[PartRequest, Sealed]{Route: fromHost("machine-download")}
	Recordings       = Call[PartRequest, []Event]{Route: fromHost("recording")}
	InputFiles       = Call[PartRequest, run.File]{Route: fromHost("input-file")}
)

// Calls from a gateway about an inspection. The host holds its state, so any gateway can make any of them.
var (
	InspectionStarts  = Call[Inspection, InspectionReply]{Route: toHost("inspect")}
	InspectionInputs  = Call[InspectionInput, InspectionReply]{Route: toHost("inspection-input")}
	InspectionOutputs = Call[InspectionPoll, InspectionReply]{Route: toHost("inspection-output")}
	InspectionEnds    = Call[InspectionPoll, InspectionReply]{Route: toHost("inspection-end")}
)

// MachinePartBytes is the size of every part of a sealed machine but the last.
const MachinePartBytes = 1 << 20

// MaxInspection is the longest that a command may run in a kept machine.
const MaxInspection = time.Hour

// RoomRequest asks how large the machine of a suspicious run may be. It fails until the run's end is stored.
type RoomRequest struct {
	Run   string `json:"run"`
	Epoch int64  `json:"epoch,omitempty"`
}

// Room answers a RoomRequest. With none, the host keeps nothing.
type Room struct {
	Bytes int64 `json:"bytes"`
}

// MachinePart is the Nth part, from 0, of a machine of Size bytes. Parts go in order, and may be repeated.
type MachinePart struct {
	Run   string `json:"run"`
	Epoch int64  `json:"epoch,omitempty"`
	Size  int64  `json:"size,omitempty"`
	N     int64  `json:"n,omitempty"`
	Data  Sealed `json:"data,omitempty"`
	// Failure says, in place of any part, why there is no machine.
	Failure string `json:"failure,omitempty"`
}

// MachineAck says that a part is stored, unless the gateways have Refused the machine for good.
type MachineAck struct {
	Refused bool `json:"refused,omitempty"`
}

// PartRequest asks for the Nth part of a run's machine or input files, or for the
// recorded events after the Nth. The host must hold the Inspection, or else the live run.
type PartRequest struct {
	Run        string `json:"run"`
	Epoch      int64  `json:"epoch,omitempty"`
	Inspection string `json:"inspection,omitempty"`
	N          int64  `json:"n"`
}

// The kinds of an Inspection.
const (
	InspectExec   = "exec"
	InspectReplay = "replay"
)

// Inspection asks a host to open or replay a run. Asking again is harmless.
type Inspection struct {
	ID   string `json:"id"`
	Kind string `json:"kind"`
	// Command and Stdin, which keeps its standard input open, are for InspectExec.
	Command []string `json:"command,omitempty"`
	Stdin   bool     `json:"stdin,omitempty"`
	// Offer is the one that started the run.
	Offer Offer        `json:"offer"`
	Key   RecordingKey `json:"key"`
	// MachineKey is set if the machine was stored by a suspension, whose key it has.
	MachineKey []byte `json:"machine_key,omitempty"`
	// MachineBytes is for a command, and the rest for a replay.
	MachineBytes int64  `json:"machine_bytes,omitempty"`
	Seed         Sealed `json:"seed,omitempty"`
	// Stop, if set, ends the replay of a run that did not end by itself.
	Stop *ReplayStop `json:"stop,omitempty"`
}

// ReplayStop ends a replay with its run's status.
type ReplayStop struct {
	After  time.Duration `json:"after_ns"`
	Status run.Status    `json:"status"`
}

// InspectionInput is more of a command's standard input.
type InspectionInput struct {
	ID string `json:"id"`
	// Offset is the number of bytes sent before, so that a piece can be sent twice.
	Offset int64  `json:"offset"`
	Data   []byte `json:"data,omitempty"`
	End    bool   `json:"end,omitempty"`
}

// InspectionPoll waits for the output after an entry, and lets the host forget the rest.
type InspectionPoll struct {
	ID    string        `json:"id"`
	After int64         `json:"after,omitempty"`
	Wait  time.Duration `json:"wait_ns,omitempty"`
}

// InspectionReply answers every call about an inspection.
type InspectionReply struct {
	// Refusal says why the host will not do what was asked.
	Refusal string `json:"refusal,omitempty"`
	// Busy means that the command has yet to read its earlier input.
	Busy bool `json:"busy,omitempty"`
	// Output's Replay lacks the divergences that only the run's record can show.
	Output    InspectionOutput `json:"output,omitzero"`
	Artifacts []run.Artifact   `json:"artifacts,omitempty"`
}

// InspectionOutput is an inspection's next output. Once it is Done, one of the last three is set.
type InspectionOutput struct {
	Items    []run.LogEntry `json:"items"`
	Done     bool           `json:"done"`
	ExitCode *int           `json:"exit_code,omitempty"`
	Replay   *run.Replay    `json:"replay,omitempty"`
	Error    string         `json:"error,omitempty"`
}

// ForensicsSubjects lists the subjects of this file's calls, for one host or for Any.
func ForensicsSubjects(host string) (fromHost, toHost []string) {
	for _, route := range []Route{EvidenceRooms.Route, MachineUploads.Route, MachineDownloads.Route, Recordings.Route, InputFiles.Route} {
		fromHost = append(fromHost, route.Subject(host))
	}
	for _, route := range []Route{InspectionStarts.Route, InspectionInputs.Route, InspectionOutputs.Route, InspectionEnds.Route} {
		toHost = append(toHost, route.Subject(host))
	}
	return fromHost, toHost
}
