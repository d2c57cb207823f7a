package broker

import (
	"cmp"
	"slices"
	"strings"
)

// shipped are the connections that an operator turns on by name. Their rules list what is allowed,
// and leave out whatever mints a credential, adds a webhook or changes who has access. Their masks
// come from each vendor's OpenAPI description of the replies to those rules.
var shipped = map[string]Connection{
	"github": {
		Hosts:      []string{"api.github.com"},
		Env:        map[string]string{"GITHUB_TOKEN": placeholder("ghp_", 36), "GH_TOKEN": placeholder("ghp_", 36)},
		DropParams: []string{"access_token"},
		Mask:       []string{"temp_clone_token", "download_url?token", "body_html?jwt"},
		// Further pages, and whatever was renamed, are linked by number.
		Scopes: unlabelled(map[string][]string{
			"github:read": slices.Concat(
				rules("GET,HEAD /", `user user/repos user/orgs issues rate_limit search/*
					users/* users/*/repos user/[0-9]* user/[0-9]*/repos
					orgs/* orgs/*/repos organizations/[0-9]* organizations/[0-9]*/repos repos/*/* repositories/[0-9]*`),
				inRepository("GET,HEAD", `branches/** commits/** compare/** contents/** contributors git/** issues/** labels/**
					languages milestones/** pulls/** readme/** releases/** tags`)),
			"github:issues": inRepository("GET,POST,PATCH,PUT,DELETE", "issues/** labels/** milestones/**"),
			// Not all of POST pulls/**, which would start a codespace at the tenant's cost.
			"github:pulls": slices.Concat(
				inRepository("GET,PATCH", "pulls/**"),
				inRepository("POST", "pulls pulls/comments/** pulls/*/comments/** pulls/*/requested_reviewers/** pulls/*/reviews/**"),
				inRepository("PUT", "pulls/*/merge")),
			"github:contents": inRepository("GET,POST,PATCH,PUT,DELETE", "contents/** git/**"),
		}),
	},
	"slack": {
		Hosts:      []string{"slack.com", "www.slack.com"},
		Env:        map[string]string{"SLACK_BOT_TOKEN": placeholder("xoxb-", 40)},
		DropParams: []string{"token"},
		Mask:       []string{"permalink_public", "channel_email_addresses"},
		// Slack's methods take GET or POST alike, so only their names tell reading from writing.
		Scopes: unlabelled(map[string][]string{
			"slack:read": rules("GET,POST /api/", slackReads),
			"slack:write": rules("GET,POST /api/", `auth.test chat.postMessage chat.postEphemeral chat.scheduleMessage
				chat.update chat.delete reactions.add reactions.remove conversations.open conversations.join`),
		}),
	},
	"stripe": {
		Hosts:      []string{"api.stripe.com"},
		Env:        map[string]string{"STRIPE_API_KEY": placeholder("sk_test_", 20), "STRIPE_SECRET_KEY": placeholder("sk_test_", 20)},
		DropParams: []string{"key"},
		// These would turn a platform's key on the accounts connected to it.
		DenyHeaders: []string{"Stripe-Account", "Stripe-Context"},
		// Whoever holds one of these can see or finish a payment, or read a document, with no key.
		Mask: strings.Fields(`client_secret client_token next_action redirect.url klarna.*redirect_url native_url qr_code_url
			checkout_session.url recovery.url hosted_invoice_url invoice_pdf pdf receipt_url links.data.url mandate_url *_debit.url`),
		Unmask: []string{"next_action.type", "next_action.display_details", "rendering.pdf", "metadata.pdf"},
		Scopes: unlabelled(map[string][]string{
			"stripe:read": rules("GET /v1/", `balance balance_transactions/** charges/** coupons/** credit_notes/**
				customers/** disputes/** invoiceitems/** invoices/** payment_intents/** payouts/** prices/** products/**
				refunds/** subscription_items/** subscriptions/**`),
			"stripe:customers": slices.Concat(
				rules("GET,POST /v1/", "customers customers/*"),
				// The further pages of the lists within a customer.
				rules("GET /v1/customers/*/", "sources subscriptions tax_ids")),
			"stripe:invoices": rules("GET,POST,DELETE /v1/", "invoices/** invoiceitems/**"),
			"stripe:refunds":  rules("GET,POST /v1/", "refunds/**"),
		}),
	},
}

func inRepository(methods, paths string) []string {
	return slices.Concat(rules(methods+" /repos/*/*/", paths), rules(methods+" /repositories/[0-9]*/", paths))
}

func rules(prefix, paths string) []string {
	all := strings.Fields(paths)
	for i, path := range all {
		all[i] = prefix + path
	}
	return all
}

func placeholder(prefix string, length int) string {
	const word = "SoukPlaceholder"
	return prefix + word + strings.Repeat("0", length-len(word))
}

// withShipped fills what is unset from the shipped definition of that name, if there is one.
func (c Connection) withShipped(name string) Connection {
	base := shipped[name]
	c.Auth = cmp.Or(c.Auth, base.Auth)
	// These add, so that naming one more secret lays no other bare.
	c.Mask, c.Unmask = slices.Concat(base.Mask, c.Mask), slices.Concat(base.Unmask, c.Unmask)
	if c.Hosts == nil {
		c.Hosts = base.Hosts
	}
	if c.Env == nil {
		c.Env = base.Env
	}
	if c.DropParams == nil {
		c.DropParams = base.DropParams
	}
	if c.DenyHeaders == nil {
		c.DenyHeaders = base.DenyHeaders
	}
	if c.Scopes == nil {
		c.Scopes = base.Scopes
	}
	return c
}

// connectionsFor returns the connections, configured or shipped, that have one of the scopes.
func (c Config) connectionsFor(scopes []string) map[string]Connection {
	found := map[string]Connection{}
	consider := func(name string) {
		conn := c.Connections[name].withShipped(name)
		for _, scope := range scopes {
			if _, ok := conn.Scopes[scope]; ok {
				found[name] = conn
			}
		}
	}
	for name := range shipped {
		consider(name)
	}
	for name := range c.Connections {
		consider(name)
	}
	return found
}
