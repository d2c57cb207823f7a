package openapi

import (
	"reflect"

	souk "github.com/soukhq/souk/sdk/go"
)

// enumerations lists the values of the SDK's named strings, which reflection cannot find.
var enumerations = map[reflect.Type]any{
	reflect.TypeFor[souk.Role](): []souk.Role{souk.RoleOperator, souk.RolePublisher, souk.RoleTenant, souk.RoleInvoke, souk.RoleWitness, souk.RoleMonitor},
	reflect.TypeFor[souk.Status](): []souk.Status{
		souk.StatusQueued, souk.StatusRunning, souk.StatusSucceeded, souk.StatusFailed, souk.StatusTimedOut,
		souk.StatusOutOfMemory, souk.StatusCancelled, souk.StatusRevoked, souk.StatusLost,
	},
	reflect.TypeFor[souk.BuildStatus]():  []souk.BuildStatus{souk.BuildQueued, souk.BuildRunning, souk.BuildSucceeded, souk.BuildFailed, souk.BuildCancelled},
	reflect.TypeFor[souk.ReviewStatus](): []souk.ReviewStatus{souk.ReviewPending, souk.ReviewApproved, souk.ReviewRejected},
	reflect.TypeFor[souk.ApprovalMode](): []souk.ApprovalMode{souk.ApproveAlways, souk.ApproveUnvouched, souk.ApproveNever},
	reflect.TypeFor[souk.Ruling]():       []souk.Ruling{souk.RulingAllow, souk.RulingAsk, souk.RulingDeny},
	reflect.TypeFor[souk.Verdict]():      []souk.Verdict{souk.VerdictClean, souk.VerdictSuspicious},
	reflect.TypeFor[souk.Decision]():     []souk.Decision{souk.DecisionAllow, souk.DecisionDeny},
	reflect.TypeFor[souk.WaitKind]():     []souk.WaitKind{souk.WaitForApproval, souk.WaitForAnswer, souk.WaitForRun},
	reflect.TypeFor[souk.WaitResult](): []souk.WaitResult{
		souk.WaitPending, souk.WaitApproved, souk.WaitDenied, souk.WaitAnswered, souk.WaitFailed, souk.WaitExpired, souk.WaitAbandoned,
	},
	reflect.TypeFor[souk.VersionState](): []souk.VersionState{
		souk.VersionRevoked, souk.VersionRejected, souk.VersionRolledBack, souk.VersionPending, souk.VersionPrerelease, souk.VersionCurrent, souk.VersionSuperseded,
	},
	reflect.TypeFor[souk.InstallState](): []souk.InstallState{
		souk.InstallRevoked, souk.InstallNeedsSetting, souk.InstallNeedsCredential, souk.InstallNeedsPublisher, souk.InstallReady,
	},
	reflect.TypeFor[souk.EvidenceState](): []souk.EvidenceState{
		souk.EvidenceCapturing, souk.EvidenceKept, souk.EvidencePartial, souk.EvidenceSkipped, souk.EvidenceErased,
	},
}

// required lists the fields that a request must have.
var required = map[string][]string{
	"AccountRequest": {"name", "roles"},
	"AnswerRequest":  {"input"},
	"CapRequest":     {"cap_micros"},
	"FileRequest":    {"name"},
	"InspectRequest": {"kind"},
	"InstallRequest": {"version"},
	"SecretRequest":  {"value"},
}

func says(description string) object { return object{"description": description} }

// details adds, to a "Schema.field", what its name and type do not tell.
var details = map[string]object{
	"AccountRequest.name":           {"pattern": `^[a-z0-9]([a-z0-9_-]{0,61}[a-z0-9])?$`},
	"AccountRequest.roles":          {"minItems": 1},
	"AccountRequest.created_at":     says("Ignored."),
	"CapRequest.cap_micros":         {"minimum": 0},
	"FileRequest.name":              says("A relative path. The agent finds the file under /run/in."),
	"InspectRequest.kind":           OneOf(souk.InspectExec, souk.InspectReplay).schema,
	"InspectRequest.stdin":          says("Keeps the command's standard input open."),
	"InspectionInputRequest.offset": says("How many bytes were sent before, so that a piece can be sent twice."),
	"InstallRequest.version":        says("The version that the tenant saw. Consent is never to whatever is newest."),
	"InstallChangeRequest.pin":      says("The version to keep to, or empty to follow new versions again."),
	"InstallChangeRequest.settings": says("New values. An empty one removes the setting."),
	"InvokeRequest.input":           says("Any JSON value, and {} if absent. It is checked against the listing's input schema."),
	"InvokeRequest.metadata": {
		"description":   "Your own labels, to find the run by. Each value is one line of at most 512 bytes. The agent does not see them.",
		"maxProperties": souk.MaxMetadataKeys, "propertyNames": object{"pattern": souk.MetadataKeyPattern},
	},
	"InvokeRequest.timeout":             {"minimum": souk.MinTimeout.Seconds(), "description": "In seconds. It counts where it is shorter than the listing's limits.timeout."},
	"InvokeRequest.async":               says("Answer at once, with the queued run."),
	"InvokeRequest.webhook_url":         says("Where to send a signed run.finished."),
	"InvokeRequest.waiting_webhook_url": says("Where to send a signed run.waiting, for each question and each held call."),
	"AnswerRequest.input":               says("The answer: any JSON value of up to 1 MiB."),
	"AnswerRequest.id":                  says("The question's. It may be left out if the run has only one."),
	"ApproveRequest.vouch":              says("Also add the approval's `unvouched` values to your list."),
	"DenyRequest.reason":                says("Given to the agent. At most 1000 bytes."),
	"KeyRequest.roles":                  says("The default is the account's own. A tenant's key with only `invoke` runs what is installed, and cannot consent."),
	"RevokeRequest.listing":             says("publisher/name, or publisher/name@version. Give this or `publisher`."),
	"RotateRequest.overlap_seconds":     {"minimum": 0, "maximum": 30 * 24 * 3600, "description": "How long the old key goes on working. The default is an hour."},
	"SecretRequest.value":               {"minLength": 1, "description": "One line, of at most 16 KiB. No route returns it."},

	"Audit.incomplete":        says("The run's host was lost, with events that may never have arrived."),
	"Audit.redacted":          says("You are only the run's publisher, so `denials` stands in for its exit code, start, end, calls, traffic and usage."),
	"Build.error":             says("The real error of a failed install, import or self-test."),
	"Build.queue_position":    says("Counts from 1 while it waits. A publisher with fewer builds under way may yet go ahead."),
	"Build.hosts":             says("The hosts that the install contacted."),
	"Change.widens":           says("It allows something that was not allowed before."),
	"Charge.amount_micros":    says("The commission plus the payout, plus what was charged for models."),
	"DenialSummary.at_least":  says("1, 10 or 100."),
	"EgressDenial.fix":        says("The line of souk.yaml that would allow the attempt, if any would."),
	"EgressDenial.port":       says("0 for a name lookup, and for protocols that have no ports."),
	"Install.catalog_version": says("The version in the catalog. Installing it moves a pin, and leaves a revoked version."),
	"Install.reason":          says("Why the state is not ready, for people."),
	"Install.runs":            says("The version that an invoke runs now, without its input schema: what a run may do, and costs."),
	"Install.update":          says("Set while the catalog's version is held back for being wider. Installing its `to` accepts it."),
	"Install.version":         says("The version that an invoke runs now."),
	"Key.token":               says("Only in the answer that creates the key."),
	"Listing.egress":          says("The hosts that a run may reach. A ${name} in one stands for a setting."),
	"Listing.output_schema":   says("A JSON Schema that the result of every run which succeeds has passed."),
	"Listing.restorable":      says("A rollback that names it would be accepted, and change something."),
	"LogEntry.data":           says("The exact bytes, which need not be text or end at a line."),
	"LogEntry.stream":         OneOf(souk.Stdout, souk.Stderr).schema,
	"Problem.cause":           says("If `detail` goes on to name a command of the CLI, the same without that."),
	"Problem.code":            says("Names the cause. A code never changes, and new ones may be added."),
	"Problem.detail":          says("The cause, for people."),
	"Receipt.record":          says("The run's Audit, as it was logged. Only its white space may change."),
	"Review.unchanged":        says("The same decision had been made before. That one stands, with its reason."),
	"Run.error":               says("Why the run did not succeed. For an exception, the agent's traceback."),
	"Run.exit_code":           says("Null until the run ends, and when none is known. 124 after a timeout."),
	"Run.notes":               says("What was cut or refused."),
	"Run.redacted":            says("You are only the run's publisher, and its tenant has not shared it."),
	"Run.result":              says("What the agent returned: any JSON value. Null in a list."),
	"Run.waiting":             says("The oldest question or held call of the run or of one beneath it, or else the child that it waits for. Its status stays `running`."),
	"Waiting.run":             says("The run beneath this one whose question or held call this is, if any."),
	"Waiting.question":        says("What the agent asks: any JSON value. Absent in a list of runs."),
	"Waiting.suspended":       says("The run is stored, and holds nothing on any host."),
	"Approval.request":        says("The request as it will be sent, less its credential. Absent once the run's content is erased."),
	"HeldRequest.body_base64": says("In place of `body`, if that is not UTF-8."),
	"Run.stderr":              says("The last 8000 bytes, as text."),
	"Run.stdout":              says("The last 8000 bytes, as text."),
	"Statement.redacted":      says("It is a publisher's, so it has the runs and the money, and its usage is 0."),
	"TimelineEntry.completes": says("On a call's outcome, the `seq` of the entry that began the call."),
	"ToolCall.status":         says("The HTTP status that the agent got, or 0 if no outcome was recorded."),
}
