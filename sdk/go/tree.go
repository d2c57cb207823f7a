package souk

// CalledListing is one that a version can have run, itself or through others.
type CalledListing struct {
	// Listing is "publisher/name", and CalledBy the nearest to the root that has its scope.
	Listing  string `json:"listing"`
	CalledBy string `json:"called_by"`
	// Version is the one that would run for the account that asks, or else the catalog's. It is empty if there is none.
	Version string `json:"version,omitempty"`
	// Permissions are that version's.
	Permissions *Permissions `json:"permissions,omitempty"`
	// NotInstalled is set, in a proposal or an install, while calls to it are refused for want of the account's consent.
	NotInstalled bool `json:"not_installed,omitempty"`
}
