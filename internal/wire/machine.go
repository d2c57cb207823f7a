package wire

import (
	"fmt"
	"regexp"

	"github.com/soukhq/souk/internal/run"
)

// Calls from an invoker about the objects of suspended machines, which it may neither write to the store nor read
// from there. A gateway carries them, for a run's live attempt only. An error means "ask again".
var (
	MachinePuts = Call[MachineObject, MachineObjectReply]{Route: fromHost("machine-put")}
	MachineGets = Call[MachineObject, MachineObjectReply]{Route: fromHost("machine-get")}
)

// MaxMachineObjectBytes bounds one object.
const MaxMachineObjectBytes = 4 << 20

// MachineObject names an object that a run's host has put, or that the machine on offer needs.
type MachineObject struct {
	Run   string `json:"run"`
	Epoch int64  `json:"epoch,omitempty"`
	// Name never stands for other bytes, and is not put again once a stored machine has stopped needing it.
	Name string `json:"name"`
	// Data is for a put.
	Data []byte `json:"data,omitempty"`
}

// MachineObjectReply says that an object is stored, or carries it.
type MachineObjectReply struct {
	// Refusal says why it never will be: the attempt is not the run's, the tenant's storage is full, or it is missing.
	Refusal string `json:"refusal,omitempty"`
	Data    []byte `json:"data,omitempty"`
}

// StoredMachine is a machine that a host has suspended.
type StoredMachine struct {
	run.Machine
	// Objects names all that it needs, those of the machine that it was resumed from included. The rest are collected.
	Objects []string `json:"objects"`
}

var machineObjectName = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{0,127}$`)

// CheckName refuses a name that is not safe in the key of an object.
func (o MachineObject) CheckName() error {
	if !machineObjectName.MatchString(o.Name) {
		return fmt.Errorf("%.200q is not the name of a machine's object", o.Name)
	}
	return nil
}

// SuspensionSubjects lists the subjects of waits and of suspended machines, for one host or for Any.
func SuspensionSubjects(host string) (fromHost, toHost []string) {
	return []string{Waits.Subject(host), MachinePuts.Subject(host), MachineGets.Subject(host)}, []string{WaitEnds.Subject(host)}
}
