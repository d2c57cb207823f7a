package broker

import (
	"strings"

	"github.com/soukhq/souk/internal/reach/policy"
	"github.com/soukhq/souk/internal/run"
)

const (
	changing   = "POST,PATCH,PUT,DELETE "
	slackReads = `api.test auth.test team.info conversations.list conversations.info
		conversations.history conversations.replies conversations.members users.list users.info
		users.lookupByEmail users.conversations reactions.get pins.list chat.getPermalink search.messages`
	stripeTargets = `object customer customer_account charge payment_intent invoice subscription payment_method source
		email instructions_email destination on_behalf_of`
)

// shippedLabels say what each vendor's routes do, and the first that fits counts. They are apart from the scopes,
// so that they still hold where an operator writes scopes of its own.
var shippedLabels = map[string][]Route{
	"github": {
		reading("GET,HEAD /**"),
		writing(changing+"/repos/{repo}/{repo}/**", "repo"),
		writing(changing+"/repositories/{repo}/**", "repo"),
		writing(changing+"/orgs/{org}/**", "org"),
		writing(changing+"/{resource}/**", "resource"),
	},
	"slack": append(each(rules("GET,POST /api/", slackReads), reading),
		writing("GET,HEAD,"+changing+"/**", "channel channel_id channels user users")),
	"stripe": {
		reading("GET,HEAD /**"),
		reading("POST /v1/invoices/create_preview"),
		writing(changing+"/v1/*/{object}/**", stripeTargets),
		writing(changing+"/**", stripeTargets),
	},
}

func reading(route string) Route { return Route{route, policy.Label{Effect: run.Reads}} }

func writing(route, targets string) Route {
	return Route{route, policy.Label{Effect: run.Writes, Targets: strings.Fields(targets)}}
}

func each(routes []string, label func(string) Route) (labelled []Route) {
	for _, route := range routes {
		labelled = append(labelled, label(route))
	}
	return labelled
}

// unlabelled makes routes of a shipped connection's scopes.
func unlabelled(scopes map[string][]string) map[string][]Route {
	routes := map[string][]Route{}
	for scope, texts := range scopes {
		routes[scope] = each(texts, func(text string) Route { return Route{Route: text} })
	}
	return routes
}
