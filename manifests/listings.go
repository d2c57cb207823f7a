package manifests

import (
	"fmt"
	"regexp"
	"strings"
)

// ListingScope begins a scope that lets a run call another listing, as in listing:acme/translate.
const ListingScope = "listing:"

var listingScopeSyntax = regexp.MustCompile(`^listing:[a-z0-9][a-z0-9_-]{0,62}/[a-z0-9][a-z0-9-]{0,62}$`)

// CalledListing returns the "publisher/name" that a scope names, if it is of that kind.
func CalledListing(scope string) (listing string, ok bool) {
	return strings.TrimPrefix(scope, ListingScope), listingScopeSyntax.MatchString(scope)
}

// CalledListings returns those that some scopes name.
func CalledListings(scopes []string) (listings []string) {
	for _, scope := range scopes {
		if listing, ok := CalledListing(scope); ok {
			listings = append(listings, listing)
		}
	}
	return listings
}

func checkScopeOrListing(scope string) (string, error) {
	if _, ok := CalledListing(scope); ok {
		return scope, nil
	}
	if strings.HasPrefix(scope, ListingScope) && !scopeSyntax.MatchString(scope) {
		return "", fmt.Errorf("%.80q must name a publisher and a listing, in lower case and with no version, as in listing:acme/translate", scope)
	}
	return checkScope(scope)
}
