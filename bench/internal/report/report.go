// Package report holds what a benchmark measured, and writes it in each format.
package report

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Format is the version of a report's JSON.
const Format = 1

// Report is the results of one or more runs on one host.
type Report struct {
	Format int     `json:"format"`
	Host   Host    `json:"host"`
	Suites []Suite `json:"suites"`
}

// Host is what the figures were measured on.
type Host struct {
	// Gateway is set if the runs were sent to one. The machine below is then only their client.
	Gateway         string `json:"gateway,omitempty"`
	CPU             string `json:"cpu"`
	Cores           int    `json:"cores"`
	MemoryBytes     uint64 `json:"memory_bytes"`
	Kernel          string `json:"kernel"`
	Hypervisor      string `json:"hypervisor"`
	HypervisorBuild string `json:"hypervisor_build,omitempty"`
	Emulated        bool   `json:"emulated"`
}

// Suite is one group of measures of one listing. Its ratios compare only what it measured itself.
type Suite struct {
	Name      string    `json:"name"`
	Listing   string    `json:"listing"`
	StartedAt time.Time `json:"started_at"`
	Seconds   float64   `json:"seconds"`
	// Commit is that of the souk binary that measured.
	Commit string `json:"commit"`
	// Load is the one-minute load average before the command began. A busy host's figures mean little.
	Load    float64  `json:"load"`
	Timings []Timing `json:"timings,omitempty"`
	Figures []Figure `json:"figures,omitempty"`
	// Notes say what was left out, and why.
	Notes []string `json:"notes,omitempty"`
	// Error is why the suite could not finish.
	Error string `json:"error,omitempty"`
}

// Figure is one number, with the bound that Souk aims to keep it within, if any.
type Figure struct {
	// Name is stable, and Label is for people.
	Name  string  `json:"name"`
	Label string  `json:"label"`
	Value float64 `json:"value"`
	Unit  string  `json:"unit"`
	// Basis gives the measurements behind the value.
	Basis   string  `json:"basis,omitempty"`
	AtMost  float64 `json:"at_most,omitempty"`
	AtLeast float64 `json:"at_least,omitempty"`
	// None means that the target is zero.
	None bool `json:"none,omitempty"`
	// Needs is the size that the target is set for, if this measure fell short of it.
	Needs string `json:"needs,omitempty"`
}

// MarshalJSON adds the verdict.
func (f Figure) MarshalJSON() ([]byte, error) {
	type plain Figure
	return json.Marshal(struct {
		plain
		Verdict string `json:"verdict,omitempty"`
	}{plain(f), f.Verdict()})
}

// Verdict is "met", "missed", "too small to judge", or empty if there is no target.
func (f Figure) Verdict() string {
	switch {
	case f.AtMost == 0 && f.AtLeast == 0 && !f.None:
		return ""
	case f.Needs != "":
		return "too small to judge"
	case (f.AtMost != 0 || f.None) && f.Value > f.AtMost, f.Value < f.AtLeast:
		return "missed"
	}
	return "met"
}

// Target is the bound in words.
func (f Figure) Target() string {
	var target string
	switch {
	case f.None:
		target = "none"
	case f.AtMost != 0:
		target = "at most " + withUnit(f.AtMost, f.Unit)
	case f.AtLeast != 0:
		target = "at least " + withUnit(f.AtLeast, f.Unit)
	default:
		return ""
	}
	if f.Needs != "" {
		target += ", with " + f.Needs
	}
	return target
}

// Shown is the value with its unit.
func (f Figure) Shown() string { return withUnit(f.Value, f.Unit) }

func withUnit(value float64, unit string) string {
	if unit == "x" {
		return Number(value) + unit
	}
	return strings.TrimSpace(Number(value) + " " + unit)
}

// Number has three significant digits, or all that come before the point.
func Number(value float64) string {
	if value >= 1000 {
		return humanize.Comma(int64(value + 0.5))
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// Time shows milliseconds in the unit that suits them.
func Time(ms float64) string {
	if ms >= 1000 {
		return Number(ms/1000) + " s"
	}
	return Number(ms) + " ms"
}

// Title names the suite and its listing.
func (s Suite) Title() string { return s.Name + ", " + s.Listing }

// Timing returns the named one, or nil. s may be nil.
func (s *Suite) Timing(name string) *Timing {
	for i := 0; s != nil && i < len(s.Timings); i++ {
		if s.Timings[i].Name == name {
			return &s.Timings[i]
		}
	}
	return nil
}

// Value returns the named figure's, or 0. s may be nil.
func (s *Suite) Value(name string) float64 {
	for i := 0; s != nil && i < len(s.Figures); i++ {
		if s.Figures[i].Name == name {
			return s.Figures[i].Value
		}
	}
	return 0
}

// Remarks lists what a reader must know to trust the suite's figures.
func (s Suite) Remarks() []string {
	remarks := slices.Clone(s.Notes)
	if s.Error != "" {
		remarks = append(remarks, "failed: "+s.Error)
	}
	for _, t := range s.Timings {
		if t.Failed() > 0 {
			remarks = append(remarks, fmt.Sprintf("%s: %d of %d failed (%s), and are in no percentile. The first: %s",
				t.Name, t.Failed(), t.Failed()+t.Samples, t.causes(), t.FirstError))
		}
	}
	return remarks
}

// Suite returns the results of a suite on a listing, or nil.
func (r *Report) Suite(name, listing string) *Suite {
	for i, s := range r.Suites {
		if s.Name == name && s.Listing == listing {
			return &r.Suites[i]
		}
	}
	return nil
}

// Put adds a suite, in place of any earlier one of its name and listing.
func (r *Report) Put(s Suite) {
	if earlier := r.Suite(s.Name, s.Listing); earlier != nil {
		*earlier = s
		return
	}
	r.Suites = append(r.Suites, s)
}

// Merge puts other's suites in r. Figures of different hosts do not mix.
func (r *Report) Merge(other *Report) error {
	if err := r.Host.CheckSame(other.Host); err != nil {
		return err
	}
	if r.Host.Hypervisor == "" {
		r.Host = other.Host
	}
	for _, s := range other.Suites {
		r.Put(s)
	}
	return nil
}

// CheckSame fails if other's figures cannot go with h's. A gateway's hypervisor is unknown until a run has shown it.
func (h Host) CheckSame(other Host) error {
	if h.Gateway != "" && (h.Hypervisor == "" || other.Hypervisor == "") {
		h.Hypervisor = other.Hypervisor
	}
	if ours, theirs := h.kind(), other.kind(); ours != theirs {
		return fmt.Errorf("it was measured on another host: %s, and not %s", theirs, ours)
	}
	return nil
}

func (h Host) kind() string {
	if h.Gateway != "" {
		return strings.TrimSpace(strings.TrimRight(h.Gateway, "/") + " " + h.Hypervisor)
	}
	return fmt.Sprintf("%s with %d cores and %s %s", h.CPU, h.Cores, h.Hypervisor, h.HypervisorBuild)
}

// A Fact is one line of a report's heading.
type Fact struct{ Name, Value string }

// Facts say where, when and with what the figures were measured.
func (r *Report) Facts() []Fact {
	h := r.Host
	machine := fmt.Sprintf("%s, %d cores, %s, Linux %s", h.CPU, h.Cores, humanize.IBytes(h.MemoryBytes), h.Kernel)
	facts, commit := []Fact{{"Host", machine}}, "Commit"
	if h.Gateway != "" {
		facts, commit = []Fact{{"Gateway", h.Gateway}, {"Client", machine}}, "Client's commit"
	}
	hypervisor := strings.TrimSpace(h.Hypervisor + " " + h.HypervisorBuild)
	if h.Emulated {
		hypervisor += " (emulated: trust the ratios, not the times)"
	}
	var (
		commits, days []string
		load          float64
	)
	for _, s := range r.Suites {
		commits, days, load = append(commits, s.Commit), append(days, s.StartedAt.Format(time.DateOnly)), max(load, s.Load)
	}
	distinct := func(values []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(values))), ", ")
	}
	return append(facts, Fact{"Hypervisor", hypervisor}, Fact{commit, distinct(commits)},
		Fact{"Measured", fmt.Sprintf("%s, from a load average of at most %.2f", distinct(days), load)})
}
