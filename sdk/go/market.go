package souk

import "time"

// Permissions are all that a version asks for: what an operator reviews and a tenant agrees to.
type Permissions struct {
	// Scopes are used with the tenant's credentials.
	Scopes []string `json:"scopes"`
	// PublisherScopes are used with the publisher's credentials, so the publisher may see what is sent.
	PublisherScopes []string `json:"publisher_scopes"`
	// Connections are the APIs with a key that the listing declares itself. It can send them anything that it reads.
	Connections []Connection `json:"connections,omitempty"`
	// Egress lists the hosts that a run may reach. A ${name} in one stands for a setting.
	Egress []string `json:"egress"`
	// Limits has the keys and the notation of souk.yaml.
	Limits map[string]string `json:"limits"`
	// Price is charged for each run that succeeds.
	Price Micros `json:"price_micros"`
}

// Setting is a value, not a secret, that a listing asks of each tenant.
type Setting struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// Default is nil if the tenant must give a value.
	Default *string `json:"default,omitempty"`
	// Choices, if there are any, are the only values allowed.
	Choices []string `json:"choices,omitempty"`
	// InHost means that the value becomes part of a host name, and so must be letters, digits and hyphens.
	InHost bool `json:"in_host,omitempty"`
}

// The kinds of a Change.
const (
	ChangeScope          = "scope"
	ChangePublisherScope = "publisher_scope"
	ChangeConnection     = "connection"
	ChangeHost           = "host"
	ChangeLimit          = "limit"
	ChangePrice          = "price"
)

// The actions of a Change.
const (
	ChangeAdded   = "added"
	ChangeRemoved = "removed"
	ChangeRaised  = "raised"
	ChangeLowered = "lowered"
)

// Change is one difference between the permissions of two versions.
type Change struct {
	Kind   string `json:"kind"`
	Action string `json:"action"`
	// Name is the scope, the host or the limit; or a connection with one of its hosts, in words.
	Name string `json:"name"`
	// From and To are the values of a limit or a price.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// Widens means that it allows something that was not allowed before.
	Widens bool `json:"widens"`
}

// Diff says how one version's permissions differ from another's.
type Diff struct {
	// From is empty if there is no version to compare with. Everything is then added.
	From    string   `json:"from,omitempty"`
	To      string   `json:"to"`
	Widens  bool     `json:"widens"`
	Changes []Change `json:"changes"`
}

// ReviewStatus is the operator's word on a version. Only an approved one reaches other accounts.
type ReviewStatus string

// The statuses of a review.
const (
	ReviewPending  ReviewStatus = "pending"
	ReviewApproved ReviewStatus = "approved"
	ReviewRejected ReviewStatus = "rejected"
)

// Review is a version as the operator judges it.
type Review struct {
	Listing
	// Diff is against the version in the catalog: as it is now while the review is pending, and otherwise as it was then.
	Diff Diff `json:"diff"`
	// DecidedBy is the operator's account. It is empty if the version passed by policy.
	DecidedBy string    `json:"decided_by,omitempty"`
	DecidedAt time.Time `json:"decided_at,omitzero"`
	Reason    string    `json:"reason,omitempty"`
	// Unchanged answers an approval or a rejection that had been made before. The earlier one stands, with its reason.
	Unchanged bool `json:"unchanged,omitempty"`
}

// ReviewRequest is the body that approves or rejects a version.
type ReviewRequest struct {
	// Reason is shown to the publisher. A rejection needs one.
	Reason string `json:"reason,omitempty"`
}

// Proposal is what a tenant reads before agreeing to a version.
type Proposal struct {
	Listing
	// Diff is against the version that the tenant last agreed to, if any.
	Diff Diff `json:"diff"`
	// MissingCredentials are the scopes for which the tenant has yet to store one.
	MissingCredentials []string `json:"missing_credentials"`
}

// Install is a tenant's consent to a listing, with their settings for it.
type Install struct {
	// Listing is "publisher/name".
	Listing string `json:"listing"`
	// Version is the one that an invoke runs now.
	Version string `json:"version"`
	// Runs is that version, without its input schema: what a run may do, and costs.
	Runs Listing `json:"runs"`
	// State says whether that invoke would be accepted, and Reason why not.
	State  InstallState `json:"state"`
	Reason string       `json:"reason,omitempty"`
	// CatalogVersion is the one in the catalog, if any is. Installing it moves a pin, and leaves a revoked version.
	CatalogVersion string `json:"catalog_version,omitempty"`
	// AgreedVersion is the one whose Permissions the tenant agreed to. No run exceeds them.
	AgreedVersion string `json:"agreed_version"`
	Permissions
	// Pinned means that Version stays as it is, whatever is published.
	Pinned   bool              `json:"pinned"`
	Settings map[string]string `json:"settings"`
	Approval ApprovalMode      `json:"approval"`
	// An invoke is refused while any setting or credential is missing.
	MissingSettings    []string `json:"missing_settings"`
	MissingCredentials []string `json:"missing_credentials"`
	// Update is set while the catalog's version is held back for being wider. Installing Update.To accepts it.
	Update      *Diff     `json:"update,omitempty"`
	InstalledAt time.Time `json:"installed_at"`
	AgreedAt    time.Time `json:"agreed_at"`
}

// InstallRequest is the body that agrees to a version.
type InstallRequest struct {
	// Version is required: consent is to the version that the tenant saw, not to whatever is newest.
	Version string `json:"version"`
	// Settings are added to any given before.
	Settings map[string]string `json:"settings,omitempty"`
	// Pin keeps to this version. A pin that is already there moves to it in any case.
	Pin bool `json:"pin,omitempty"`
	// Approval, if absent, stays as it was. A new install has ApproveUnvouched.
	Approval ApprovalMode `json:"approval,omitempty"`
}

// InstallChange is the body that changes an install, within what was agreed. What it leaves out stays.
type InstallChange struct {
	// Pin is the version to keep to, or empty to follow new versions again.
	Pin      *string      `json:"pin,omitempty"`
	Approval ApprovalMode `json:"approval,omitempty"`
	// Settings holds new values. An empty one removes the setting.
	Settings map[string]string `json:"settings,omitempty"`
}
