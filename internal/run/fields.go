package run

// ModelFields are the request fields that the operator has allowed while Souk runs, by model provider.
type ModelFields map[string][]string
