// Package public maps a run to the API's types. Nothing that it returns is stored, logged or sent to a host.
package public

import (
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// Run is the run as the API lists it.
func Run(r *records.Run) souk.Run {
	return souk.Run{
		ID: r.ID, Status: status(r), Waiting: waiting(r), Metadata: r.Metadata, ExitCode: r.Outcome.ExitCode, DurationMS: r.Outcome.Usage.DurationMS,
		Error: r.Outcome.Error, Notes: r.Outcome.Notes, Tags: tags(r), Host: r.Host, Hypervisor: r.Hypervisor,
		CreatedAt: r.CreatedAt, StartedAt: r.StartedAt, EndedAt: r.EndedAt, Parent: r.Parent(), Root: r.Root().Run,
		Phases:  records.Each(r.Outcome.Phases, func(p run.Phase) souk.Phase { return souk.Phase(p) }),
		Verdict: souk.Verdict(r.Verdict()), Charge: r.Charge(), Shared: r.Shared, Session: r.SessionName(), User: r.User, Schedule: r.Terms.Schedule,
		Erased: records.Each(r.Outcome.Erased, func(p run.Part) souk.Part { return souk.Part(p) }),
	}
}

// Whole is the run as the API shows it on its own.
func Whole(t *records.Transcript) souk.Run {
	r := Run(t.Run)
	r.Result, r.Stdout, r.Stderr = t.Result, t.Stdout, t.Stderr
	if t.Asked != nil {
		r.Waiting = Waiting(t.Run, t.Asked)
	}
	r.Artifacts = records.Each(t.Artifacts, func(a run.Artifact) souk.Artifact { return souk.Artifact(a) })
	return r
}

// Record is a run's record as the API shows it.
func Record(r *records.Record) souk.Audit {
	return souk.Audit{
		Run: r.ID, Tags: tags(r.Run), SnapshotDigest: r.Snapshot, Hypervisor: r.Hypervisor, Host: r.Host,
		CreatedAt: r.CreatedAt, StartedAt: r.StartedAt, EndedAt: r.EndedAt, Parent: r.Parent(), Root: r.Root().Run,
		Waits: records.Each(r.Waits, waitRecord), Attempts: records.Each(r.Attempts(), attempt),
		Status: status(r.Run), ExitCode: r.Outcome.ExitCode, Verdict: souk.Verdict(r.Verdict()), Revocation: r.Revocation,
		ToolCalls: records.Each(r.Calls, call), EgressDenials: records.Each(r.Denials, denial),
		Traffic: records.Each(r.Outcome.Traffic, func(t run.Traffic) souk.HostTraffic { return souk.HostTraffic(t) }),
		Usage:   souk.Usage(r.Outcome.Usage), Charge: r.Charge(), Incomplete: r.Incomplete(),
	}
}

// LogEntry is a piece of output as the API shows it.
func LogEntry(e run.LogEntry) souk.LogEntry { return souk.LogEntry(e) }

// TimelineEntry is a thing that a run did, as the API shows it.
func TimelineEntry(e records.TimelineEntry) souk.TimelineEntry {
	entry := souk.TimelineEntry{Seq: e.Seq, Time: e.Time, Log: (*souk.LogEntry)(e.Log), Completes: e.Completes, Denial: (*souk.EgressDenial)(e.Denial)}
	if e.Call != nil {
		entry.Call = new(call(*e.Call))
	}
	return entry
}

// InspectionOutput is the output of an inspection of the run id, as the API shows it.
func InspectionOutput(id string, o wire.InspectionOutput) souk.InspectionOutput {
	output := souk.InspectionOutput{Done: o.Done, ExitCode: o.ExitCode, Error: o.Error}
	output.Items = records.Each(o.Items, LogEntry)
	if r := o.Replay; r != nil {
		output.Replay = &souk.Replay{
			Run: id, Diverged: len(r.Divergences) > 0, Cut: r.Cut,
			Divergences: records.Each(r.Divergences, func(d run.Divergence) souk.Divergence { return souk.Divergence(d) }),
			Status:      souk.Status(r.Status), ExitCode: r.ExitCode, Error: r.Error, Result: r.Result, Stdout: r.Stdout, Stderr: r.Stderr,
			ToolCalls: records.Each(r.Calls, call), EgressDenials: records.Each(r.Denials, denial),
		}
	}
	return output
}

func tags(r *records.Run) souk.Tags {
	return souk.Tags{Listing: r.Listing, ListingVersion: r.Version, Publisher: r.Publisher, Tenant: r.Tenant, Trust: r.Trust}
}

func call(c run.Call) souk.ToolCall {
	return souk.ToolCall{
		Time: c.Time, Kind: c.Kind, Tool: c.Tool, Scope: c.Scope, Method: c.Method, Path: c.Path, Decision: souk.Decision(c.Decision),
		Reason: c.Reason, Status: c.Status, DurationMS: c.DurationMS, ModelTokens: c.ModelTokens, Searches: c.Searches, RefusedFields: c.RefusedFields,
		TenantReplaced: c.TenantReplaced, Harmless: c.Harmless,
	}
}

func denial(d run.Denial) souk.EgressDenial { return souk.EgressDenial(d) }
