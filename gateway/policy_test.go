package gateway_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// overseen is an agent that sends one refund, and tells how its host was asked to judge it.
func overseen(r *hostedRun) wire.Finish {
	deed := must(json.Marshal(run.Deed{Tool: "refund", Scopes: []string{"pay"}, Effect: run.Writes, Args: json.RawMessage(`{"amount":700}`)}))
	r.send(wire.Event{Call: &wire.ToolCall{
		Call: run.Call{Kind: run.ToolCall, Tool: "refund", Scope: "pay", Decision: run.Allow}, Deed: must(r.grant.RecordingKey.Seal(deed)),
	}})
	finish := echo(r)
	finish.Result = must(json.Marshal(r.grant.Oversight))
	return finish
}

func TestAHostIsToldWhatItsTenantWantsHeld(t *testing.T) {
	m, ctx := newMarket(t, overseen), t.Context()
	m.release("payer", "1.0.0", "scopes: [pay]")
	told := func(options *souk.InvokeOptions) string {
		return string(must(m.tenant.Invoke(ctx, "acme/payer", nil, options)).Result)
	}
	equal(t, "a new install", m.install("payer", "1.0.0").Approval, souk.ApproveUnvouched)
	equal(t, "at first", told(nil), `{"approval":"unvouched"}`)

	must(m.tenant.ChangeInstall(ctx, "acme/payer", souk.InstallChange{Approval: souk.ApproveAlways}))
	equal(t, "after agreeing again", m.install("payer", "1.0.0").Approval, souk.ApproveAlways)
	must(m.tenant.ChangeVouched(ctx, souk.VouchChange{Add: []string{"bob", "ada", "eve", "ada"}, Remove: []string{"eve"}}))
	must(m.tenant.SetPolicy(ctx, souk.Policy{Rules: []souk.Rule{{When: "true", Then: souk.RulingAsk}}}))
	const rules = `{"rules":[{"when":"true","then":"ask"}],"approval":"always","vouched":["ada","bob"`
	equal(t, "with a policy", told(nil), rules+`]}`)
	equal(t, "with an empty list", told(&souk.InvokeOptions{Vouch: []string{}}), rules+`],"ignore_input":true}`)
	equal(t, "with a list", told(&souk.InvokeOptions{Vouch: []string{"cy"}, IdempotencyKey: "k"}), rules+`,"cy"],"ignore_input":true}`)
	_, err := m.tenant.Invoke(ctx, "acme/payer", nil, &souk.InvokeOptions{IdempotencyKey: "k"})
	wantProblem(t, err, souk.CodeIdempotencyMismatch, "")

	m.tenant.call("PATCH /v1/installs/acme/payer", `{"approval": "sometimes"}`).want(t, http.StatusBadRequest, "always, unvouched or never")
	m.tenant.call("PUT /v1/policy", `{"rules": [{"when": "amount > 1", "then": "ask"}]}`).want(t, http.StatusBadRequest, "rules[0].when: undeclared")
	m.tenant.call("PATCH /v1/vouched", `{"add": ["ada "]}`).want(t, http.StatusBadRequest, "with a space")
	_, err = m.tenant.ChangeVouched(ctx, souk.VouchChange{Add: strings.Split(strings.Repeat("x", 5001), "")})
	wantProblem(t, err, souk.CodeTooLarge, "256 KiB")
	equal(t, "after bad changes", told(nil), rules+`]}`)

	rival := m.operator.account("rival", souk.RoleTenant)
	equal(t, "a rival's", fmt.Sprint(must(rival.Vouched(ctx)).Values, must(rival.Policy(ctx)).Rules), "[] []")
	check(m.tenant.Uninstall(ctx, "acme/payer"))
	equal(t, "installed anew", m.install("payer", "1.0.0").Approval, souk.ApproveUnvouched)
}

func TestRulesAreTriedOnATenantsOwnRunsUntilTheyAreErased(t *testing.T) {
	m, ctx := newMarket(t, overseen), t.Context()
	m.release("payer", "1.0.0", "scopes: [pay]")
	m.install("payer", "1.0.0")
	id := m.tenant.invoke("acme/payer", nil).ID
	test := souk.PolicyTest{Policy: &souk.Policy{Rules: []souk.Rule{{When: "args.amount > 500", Then: souk.RulingDeny}}}}
	caught := must(m.tenant.TestPolicy(ctx, test)).Catches
	equal(t, "the catch", fmt.Sprintf("%s %s %s", caught[0].Run, caught[0].Args, caught[0].Ruling), id+` {"amount":700} deny`)
	equal(t, "by the stored policy", must(m.tenant.TestPolicy(ctx, souk.PolicyTest{})).Caught, 0)

	rival := m.operator.account("rival", souk.RoleTenant)
	equal(t, "runs that a rival can try", must(rival.TestPolicy(ctx, test)).Runs, 0)
	rival.call("POST /v1/policy/test", `{"runs": ["`+id+`"]}`).want(t, http.StatusNotFound, "no run")

	m.tenant.call("DELETE /v1/runs/"+id+"/content", "").want(t, http.StatusOK, "")
	equal(t, "arguments once erased", string(must(m.tenant.TestPolicy(ctx, test)).Catches[0].Args), "")
}
