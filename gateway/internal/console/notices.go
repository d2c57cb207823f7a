package console

import (
	"net/url"

	souk "github.com/soukhq/souk/sdk/go"
)

type notice struct{ Tone, Text string }

// notices are all that a link can have a page announce.
var notices = map[string]notice{
	"installed":    {"good", "You have agreed to this version's permissions."},
	"uninstalled":  {"good", "Uninstalled. Its settings are forgotten."},
	"saved":        {"good", "Saved."},
	"connected":    {"good", "The account is connected."},
	"stored":       {"good", "The credential is stored. It will not be shown again."},
	"removed":      {"good", "The credential is removed."},
	"unscheduled":  {"good", "The schedule is deleted."},
	"cancelled":    {"good", "The run was told to stop."},
	"erased":       {"good", "The run's content is erased."},
	"approved":     {"good", "Approved."},
	"rejected":     {"good", "Rejected. The publisher can read your reason."},
	"rolled-back":  {"good", "Rolled back."},
	"restored":     {"good", "The version is back."},
	"made-current": {"good", "The version is back, as the current one. Any higher release is rolled back."},
	"lifted":       {"good", "The revocation is lifted."},
	"disabled":     {"good", "The account is disabled, and its work has ended."},
	"enabled":      {"good", "The account is enabled."},

	"client-revoked": {"good", "The client is revoked. Its tokens no longer work."},

	"answered":      {"good", "The run has your answer, and goes on."},
	"call-approved": {"good", "Approved. The call is on its way."},
	"call-vouched":  {"good", "Approved, and vouched for. The call is on its way."},
	"call-denied":   {"good", "Denied. Nothing was sent, and the run goes on without it."},

	"unconfirmed":      {"warn", "The account is disabled, but a host has not confirmed that its runs have stopped. They lose their tools and network when its lease runs out."},
	"had-ended":        {"warn", "The run had already ended, so nothing was cancelled."},
	"had-been-decided": {"warn", "That decision had already been made. It stands with its own reason, and yours was not recorded."},
	"was-current":      {"warn", "That version was already the current one, so nothing was changed."},
}

type link struct{ URL, Label string }

// remedy finds the page that mends the visit's refusal, if the visitor has one.
func (v *visit) remedy() *link {
	if v.refusal == nil {
		return nil
	}
	switch code, trying := v.refusal.Code, v.section() == "try" || v.section() == "chat"; {
	case code == souk.CodeSpendingCapReached && v.can(souk.RoleTenant):
		return &link{root + "usage#cap", "Change your cap"}
	case code == souk.CodeMissingCredential && trying && v.lacksCredential():
		return &link{root + "connections", "Connect an account"}
	case code == souk.CodeMissingSetting && trying:
		return &link{root + "catalog/" + v.listing(), "Give the setting"}
	case code == souk.CodeConsentRequired && trying:
		return &link{root + "catalog/" + v.listing(), "Read what it asks for"}
	case code == souk.CodeLimitReached && trying && v.can(souk.RoleTenant):
		return &link{root + "runs", "Find runs to erase"}
	case code == souk.CodeRevoked && trying:
		return &link{root + "installs", "See what you have installed"}
	case code == souk.CodeWrongState && v.section() == "reviews":
		return &link{root + "kill-switch/confirm?" + url.Values{"target": {v.listing()}}.Encode(), "Revoke it"}
	case code == souk.CodeWrongState && v.section() == "kill-switch" && v.revocation().Publisher != "":
		return &link{root + "accounts/" + v.revocation().Publisher + "/disable", "Disable it"}
	case code == souk.CodeWrongState && v.section() == "kill-switch" && v.refusal.Cause != "":
		return &link{root + "accounts", "Enable it"}
	}
	return nil
}

// lacksCredential tells a credential of the tenant's from one that only the publisher can store.
func (v *visit) lacksCredential() bool {
	runs, err := v.api.Listing(v.ctx, v.listing())
	if err != nil || !v.can(souk.RoleTenant) {
		return false
	}
	proposal, err := v.api.Proposal(v.ctx, runs.Name+"@"+runs.Version)
	return err == nil && len(proposal.MissingCredentials) > 0
}

// ownRevocation finds the revocation of the visitor as a publisher, which every page shows. No page fails for want of it.
func (v *visit) ownRevocation() *souk.Revocation {
	if !v.can(souk.RolePublisher) || v.api == nil {
		return nil
	}
	// Every purged version has one, so there may be thousands. A revoked publisher's own is among the newest.
	newest, _, _ := first(v.api.Revocations(v.ctx, &souk.RevocationFilter{Publisher: v.key.Account}), maxListed)
	for _, revocation := range newest {
		if revocation.Listing == "" {
			return &revocation
		}
	}
	return nil
}

// question asks before something that cannot be undone. Its form is sent to the page's own address.
type question struct {
	Verb, Subject, Back string
	Effects             []string
	WantsReason         bool
}

func (v *visit) ask(q question) error { return v.render("question", q.Verb+" "+q.Subject, q) }
