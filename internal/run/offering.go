package run

// Offering is what a host's broker has for listings.
type Offering struct {
	Scopes map[string]OfferedScope `json:"scopes"`
	// Hosts are those of the operator's connections and providers, which no listing's own connection may name.
	Hosts []string `json:"hosts,omitempty"`
	// Providers are the names of its model providers.
	Providers []string `json:"providers,omitempty"`
}

// OfferedScope says what a scope allows.
type OfferedScope struct {
	Tools  []string `json:"tools,omitempty"`
	Hosts  []string `json:"hosts,omitempty"`
	APIs   []string `json:"apis,omitempty"`
	Models []string `json:"models,omitempty"`
	// SearchWith is, for a provider's web search, the scope of that provider.
	SearchWith string `json:"search_with,omitempty"`
}

// ModelFields are the request fields that the operator has allowed while Souk runs, by model provider.
type ModelFields map[string][]string
