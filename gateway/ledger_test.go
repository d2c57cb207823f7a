package gateway_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// shop has the publisher pub sell a listing to the tenants acme and rival. A run fails if its input is false.
func (w *world) shop(price string) (g, pub, acme, rival *node) {
	ctx := w.t.Context()
	g, _ = w.ready(func(r *hostedRun) wire.Finish {
		finish := echo(r)
		finish.Usage = run.Usage{DurationMS: 2, CPUMS: 3, MemoryMiBMS: 5, ToolCalls: 7, ModelTokens: 11, EgressBytes: 13}
		if string(r.offer.Input) == "false" {
			finish.Status = run.Failed
		}
		return finish
	})
	pub, acme, rival = g.account("pub", souk.RolePublisher), g.account("acme", souk.RoleTenant), g.account("rival", souk.RoleTenant)
	pub.publish("paid", "1.0.0", "price: "+price)
	must(g.Approve(ctx, "pub/paid@1.0.0", ""))
	for _, tenant := range []*node{acme, rival} {
		must(tenant.Install(ctx, "pub/paid", souk.InstallRequest{Version: "1.0.0"}))
	}
	return g, pub, acme, rival
}

func TestStatementsSumExactlyToTheRuns(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	w.settings.Billing.Currency = "EUR"
	check(w.settings.Billing.Commission.UnmarshalText([]byte("12.5%")))
	g, pub, acme, rival := w.shop("0.000333")
	equal(t, "a charge", acme.invoke("pub/paid", true).Charge, souk.Charge{Amount: 333, Commission: 41, Payout: 292})
	acme.invoke("pub/paid", true)
	acme.invoke("pub/paid", false)
	rival.invoke("pub/paid", true)

	var charged souk.Micros
	for _, record := range collect(g.Records(ctx, &souk.RunFilter{Publisher: "pub"})) {
		charged += record.Charge.Amount
	}
	want := souk.Totals{
		Runs: 4, Succeeded: 3, DurationMS: 8, CPUMS: 12, MemoryMiBMS: 20, ToolCalls: 28, ModelTokens: 44, EgressBytes: 52,
		Charge: souk.Charge{Amount: charged, Commission: 123, Payout: 876},
	}
	// The period is wide, in case a month ends during the test.
	always := souk.StatementFilter{From: "2000-01-01", To: "9999-01-01"}
	equal(t, "the operator's total", must(g.Statement(ctx, &always)).Total, want)
	equal(t, "the publisher's", must(pub.Statement(ctx, &always)).Total, souk.Totals{Runs: 4, Succeeded: 3, Charge: want.Charge})
	equal(t, "a tenant's", must(acme.Statement(ctx, &always)).Total.Amount, 666)
	equal(t, "of another period", len(must(g.Statement(ctx, &souk.StatementFilter{To: "2001-02-03"})).Lines), 0)
	equal(t, "CSV", g.call("GET /v1/usage?from=2000-01-01&by=tenant&format=csv", "").body,
		"tenant,runs,succeeded,duration_ms,cpu_ms,memory_mib_ms,tool_calls,model_tokens,egress_bytes,amount_micros,commission_micros,payout_micros,currency,models_micros,operator_tokens,stored_byte_days\n"+
			"acme,3,2,6,9,15,21,33,39,666,82,584,EUR,0,0,0\nrival,1,1,2,3,5,7,11,13,333,41,292,EUR,0,0,0\n")

	rival.call("GET /v1/usage?tenant=acme", "").want(t, http.StatusForbidden, "")
	rival.call("GET /v1/usage?from=2000-01-01&publisher=pub", "").want(t, http.StatusOK, `"total":{"runs":1,`)
	pub.call("GET /v1/usage?publisher=dev", "").want(t, http.StatusForbidden, "")
	for _, query := range []string{"by=runs", "by=day,day", "from=yesterday", "from=2030-02-02&to=2030-02-01", "format=xml", "tenat=acme"} {
		g.call("GET /v1/usage?"+query, "").want(t, http.StatusBadRequest, "")
	}
}

func TestATenantPaysNoMoreThanItAgreedTo(t *testing.T) {
	g, pub, acme, rival := newWorld(t).shop("1")
	ctx := t.Context()
	pub.publish("paid", "1.1.0", "price: 1.01")
	must(g.Approve(ctx, "pub/paid@1.1.0", ""))
	equal(t, "after a rise", acme.invoke("pub/paid", true).Charge.Amount.String(), "1.00")

	must(rival.SetSpendingCap(ctx, 999_999))
	_, err := rival.Invoke(ctx, "pub/paid", true, nil)
	wantProblem(t, err, souk.CodeSpendingCapReached, "costs 1.00")
	equal(t, "runs", len(collect(rival.Runs(ctx, nil))), 0)
	equal(t, "no cap", must(rival.RemoveSpendingCap(ctx)).Cap, nil)
	rival.invoke("pub/paid", true)
	for _, body := range []string{`{}`, `{"cap_micros": -1}`, `{"cap_micros": 1.5}`} {
		rival.call("PUT /v1/spending/cap", body).want(t, http.StatusBadRequest, "cap_micros")
	}
}

func TestRecordsAreProvedAndExportedToTheirTenantAlone(t *testing.T) {
	g, _, acme, rival := newWorld(t).shop("1")
	ctx := t.Context()
	run, key := acme.invoke("pub/paid", true), must(acme.LogHead(ctx)).Key
	rival.invoke("pub/paid", false)
	proven := must(must(acme.Receipt(ctx, run.ID)).Verify(key))
	equal(t, "the proven record", string(must(json.Marshal(proven))), string(must(json.Marshal(must(acme.Audit(ctx, run.ID))))))
	rival.call("GET /v1/runs/"+run.ID+"/receipt", "").want(t, http.StatusNotFound, "")
	rival.call("GET /v1/audit/export?tenant=acme", "").want(t, http.StatusForbidden, "")

	equal(t, "a tenant's export", acme.call("GET /v1/audit/export", "").body, string(must(json.Marshal(proven)))+"\n")
	for query, lines := range map[string]int{"": 2, "publisher=pub": 2, "listing=dev/echo": 0, "tenant=rival": 1, "until=2000-01-01T00:00:00Z": 0} {
		equal(t, "lines of "+query, strings.Count(g.call("GET /v1/audit/export?"+query, "").want(t, http.StatusOK, "").body, "\n"), lines)
	}
	equal(t, "findings", fmt.Sprint(must(g.VerifyLog(ctx)).Findings), "[]")
}

func TestAPageOfLargeRecordsEndsEarly(t *testing.T) {
	g, _ := newWorld(t).ready(func(r *hostedRun) wire.Finish {
		finish := echo(r)
		finish.Traffic = slices.Repeat([]run.Traffic{{Host: "example.com"}}, 10_000)
		return finish
	})
	older, newer := g.invoke("echo", true), g.invoke("echo", true)
	var page souk.Page[souk.Audit]
	check(json.Unmarshal([]byte(g.call("GET /v1/audit/records", "").body), &page))
	equal(t, "the first page", fmt.Sprint(len(page.Items), " ", page.Next), "1 "+newer.ID)
	var all []string
	for _, record := range collect(g.Records(t.Context(), nil)) {
		all = append(all, record.Run)
	}
	equal(t, "all pages", fmt.Sprint(all), fmt.Sprint([]string{newer.ID, older.ID}))
}

func TestTheRetentionPolicyErasesRunsAndIsNoFinding(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	w.settings.Retention = gateway.Retention{Records: time.Millisecond}
	release := make(chan struct{})
	g, _ := w.ready(until(release))
	run := g.running("echo")
	_, err := g.Receipt(ctx, run.ID)
	wantProblem(t, err, souk.CodeNotFinished, "still running")
	close(release)
	testenv.Eventually(t, "the run is erased", func() bool { return g.call("GET /v1/runs/"+run.ID, "").status == http.StatusNotFound })
	verified := must(g.VerifyLog(ctx))
	equal(t, "erased, and findings", fmt.Sprint(verified.Erased, verified.Findings), "1 []")
}

func TestACommissionIsAPercentage(t *testing.T) {
	for written, want := range map[string]gateway.BasisPoints{"0%": 0, "7.25 %": 725, "100%": 10_000, "15": -1, "0.001%": -1, "101%": -1, "-1%": -1} {
		got := gateway.BasisPoints(-1)
		equal(t, "it is refused", got.UnmarshalText([]byte(written)) != nil, want < 0)
		equal(t, written, got, want)
	}
}
