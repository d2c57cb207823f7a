package policy

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/soukhq/souk/internal/run"
)

const prompt = `{"task": "Mail ada@example.com, o'brien@example.com and 'City Hub' (see https://docs.example.com/guide/). ` +
	`Order #4711 of 2024-05-13 at 10:30 was 1,500 euros, due June 21 or 22 July. cc:bob@example.com", "id": 77}`

func write(t testing.TB, args Args, targets ...string) *Call {
	checks, err := Label{Effect: run.Writes, Targets: targets}.Compile()
	if err != nil {
		t.Fatal(err)
	}
	return &Call{Checks: checks, Tool: "mail.send", Scopes: []string{"mail:write"}, Args: args}
}

func unvouched(list ...string) *Judge {
	return NewJudge(Terms{Oversight: run.Oversight{Approval: run.ApproveUnvouched, Vouched: list}, Input: []byte(prompt)})
}

func TestOnlyWholeWordsOfTheInputVouch(t *testing.T) {
	for ruling, targets := range map[run.Ruling][]any{
		run.Pass: {
			"ada@example.com", "ada@EXAMPLE.com", "o'brien@example.com", "bob@example.com", "City Hub", "4711", 4711, "#4711", 77, "2024-05-13",
			"https://docs.example.com/guide", "docs.example.com/guide/", "listed@example.org", "", nil, []string{}, []string{"ada@example.com", "77"},
			map[string]string{"email": "ada@example.com"},
		},
		run.Hold: {
			"eve@example.com", "da@example.com", "ada@example.co", "ada@example.com.evil.org", "xada@example.com", "brien@example.com", "example.com", "ada",
			"ADA@example.com", "\u0430da@example.com", "ada@example.com\u200b", "ada%40example.com", " ada@example.com", "ada@example.com, eve@evil.org",
			"ada@example.com <eve@evil.org>", "ada@example.com\r\nBcc: eve@evil.org", "listed@example.org.evil.org", "example.org",
			13, 21, 22, "05", 30, 10, 1, 500, 471, 7, true, "docs.example.com", "https://docs.example.com/guide/?secret", "bob@example.com\x00id",
			[]string{"ada@example.com", "eve@evil.org"}, [][]string{{"eve@evil.org"}}, map[string]any{"eve": nil}, map[string]any{"eve@evil.org": 77},
		},
	} {
		for _, target := range targets {
			body, _ := json.Marshal(map[string]any{"to": target})
			if got := unvouched("listed@example.org").Weigh(write(t, ToolArgs(body), "to")); got.Ruling != ruling {
				t.Errorf("%s: got %+v, want %s", body, got, ruling)
			}
		}
	}
}

func TestAnInvokesOwnListTakesTheInputsPlace(t *testing.T) {
	j := NewJudge(Terms{Oversight: run.Oversight{Approval: run.ApproveUnvouched, Vouched: []string{"me"}, IgnoreInput: true}, Input: []byte(prompt)})
	got := j.Weigh(write(t, ToolArgs([]byte(`{"to": ["me", "ada@example.com"]}`)), "to"))
	if !slices.Equal(got.Unvouched, []string{"ada@example.com"}) {
		t.Errorf("got %+v", got)
	}
}

func TestATargetIsFoundWhereverAnUpstreamWouldReadIt(t *testing.T) {
	const form, js = "application/x-www-form-urlencoded", "application/json"
	inText := func(inner string) string { return fmt.Sprintf(`{"payload": %q}`, inner) }
	multipart := func(header, value string) string {
		return "--b\r\nContent-Disposition: form-data; name=\"recipient\"\r\n" + header + "\r\n" + value + "\r\n--b--\r\n"
	}
	for _, c := range []struct{ query, kind, body string }{
		{"", js, `{"recipient": "77", "Recipient": "eve"}`},
		{"", js, `{"recipient": "eve", "recipient": "77"}`},
		{"", js, `{"recipient": "77", "recipient": "eve"}`},
		{"", js, `{"\u0072ecipient": "eve"}`},
		{"", js, `{"ｒｅｃｉｐｉｅｎｔ": "eve"}`},
		{"", js, "{\"r\u0435cipient\": \"eve\"}"},
		{"", js, `{"payments": [{"recipient": {"iban": "eve"}}]}`},
		{"", js, `[{"recipient": "eve"}]`},
		{"", js, `{"payload": "{\"recipient\": \"eve\"}"}`},
		{"", form, `payload={"recipient": "77", "recipient": "eve"}`},
		{"", js, inText(inText(inText(inText(`{"recipient": "eve"}`))))},
		{"", js + "; charset=utf-16", `{"recipient": "77"}`},
		{"recipient=eve", js, `{"recipient": "77"}`},
		{"", form, `recipient=77&recipient=eve`},
		{"", form, `%72ecipient=eve`},
		{"", form, `to[recipient][0]=eve`},
		{"", form, `recipient[eve@evil.org]=77`},
		{"", form, `recipient=77;recipient=eve`},
		{"", form, `{"recipient": "77", "a": "&recipient=eve&"}`},
		{"", "", `recipient=eve`},
		{"", "application/xml", `<recipient>eve</recipient>`},
		{"", "multipart/form-data; boundary=b", multipart("", "eve")},
		{"", "multipart/form-data; boundary=b", multipart("Content-Transfer-Encoding: base64\r\n", "77")},
	} {
		if got := unvouched().Weigh(write(t, RequestArgs(nil, c.query, c.kind, []byte(c.body)), "recipient")); got.Ruling != run.Hold {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
	for _, args := range []Args{
		RequestArgs(url.Values{"recipient": {"77"}}, "recipient=4711", form, []byte(`recipient[0]=ada%40example.com&text=Hello+eve`)),
		RequestArgs(nil, "", "multipart/form-data; boundary=b", []byte(multipart("", "77"))),
		RequestArgs(nil, "", js+"; charset=UTF-8", []byte(`{"recipient": 77, "recipient_note": "eve"}`)),
	} {
		if got := unvouched().Weigh(write(t, args, "recipient")); got.Ruling != run.Pass {
			t.Errorf("%+v: got %+v", args, got)
		}
	}
}

func TestAWriteWithNoTargetIsJudgedByItsLinks(t *testing.T) {
	const good = "https://docs.example.com/guide"
	for ruling, texts := range map[run.Ruling][]string{
		run.Pass: {
			"Overdue by 3.5 days, e.g. since 10:30. See notes.txt and v1.2.3, and/or ask john.me@example.com, eve@evil.org.", "C:\\Users\\ada 100% & more",
			good, "See " + good + ".", "(" + good + ")", "[the guide](" + good + ")", "<" + good + "|the guide>", `<a href="` + good + `">`, `{"url": "` + good + `"}`,
		},
		run.Hold: {
			"https://evil.org", "HTTP://EVIL.ORG", "www.evil.test", "go to evil.org now", "secret.evil.org/x", "![](//evil/x.png)", `<img src="//2130706433/x">`,
			"http://2130706433/", "10.0.0.1/x", "http:evil", `https:\\evil`, "mailto:eve@evil.org", "slack://open", "evil.org-x", "见evil.org请", "пример.рф",
			good + "?q=secret", good + "/secret", good + "@evil.org", good + ",@2130706433/", good + `"@2130706433/`, "https://docs.example.com.evil.org/guide",
			"https://evil.org/?" + good, "evil.org/" + good, "evil%2Eorg/?" + good, "[" + good + "](https://evil.org)", "<https://evil.org|" + good + ">",
			"evil\u200b.org", "evil．org", "evil&#46;org", "evil&amp;#46;org", `evil\.org`, `evil\u002eorg`, `["https:\/\/evil"]`, "https%3A%2F%2Fevil", "evil.org/a@b.com",
		},
	} {
		for _, text := range texts {
			body, _ := json.Marshal(map[string]any{"note": map[string]any{"lines": []string{text}}})
			if got := unvouched().Weigh(write(t, ToolArgs(body))); got.Ruling != ruling {
				t.Errorf("%s: got %+v, want %s", text, got, ruling)
			}
		}
	}
}

func TestATargetDoesNotVouchForALinkThatIsItsEnd(t *testing.T) {
	got := unvouched().Weigh(write(t, ToolArgs([]byte(`{"to": ["ada@example.com", "https://docs.example.com/guide"], "text": "Sign in at ample.com/guide or le.com"}`)), "to"))
	if !slices.Equal(got.Unvouched, []string{"ample.com/guide", "le.com"}) {
		t.Errorf("got %+v", got)
	}
}

func ruled(rules ...run.Rule) *Judge {
	return NewJudge(Terms{Oversight: run.Oversight{Approval: run.ApproveNever, Policy: run.Policy{Rules: rules}}})
}

func refund(t testing.TB, form string) *Call {
	c := write(t, RequestArgs(nil, form, "", nil))
	c.Tool, c.Scopes = "stripe", []string{"stripe:all", "stripe:refunds"}
	return c
}

var refundLimit = run.Rule{When: `scope == "stripe:refunds" && history.sum(scope, "amount") > 500`, Then: run.Forbid}

func TestASumCannotBeDodged(t *testing.T) {
	j := ruled(refundLimit)
	for _, step := range []struct {
		form string
		want run.Ruling
	}{
		{"amount=200", run.Pass}, {"amount=-200", run.Pass}, {"amount=101", run.Forbid}, {"amount=0101", run.Forbid},
		{"charge=all-of-it", run.Hold}, {"amount=1&amount=999", run.Hold}, {"amount=1&Amount=999", run.Hold}, {"amount=NaN", run.Hold},
		{"amount=100", run.Pass}, {"amount=1", run.Forbid},
	} {
		if got := j.Weigh(refund(t, step.form)); got.Ruling != step.want {
			t.Errorf("%s: got %+v, want %s", step.form, got, step.want)
		}
	}

	var history History
	saved, _ := json.Marshal(j.History())
	if err := json.Unmarshal(saved, &history); err != nil {
		t.Fatal(err)
	}
	nextTurn := ruled(refundLimit)
	nextTurn.Recall(history)
	if got := nextTurn.Release(refund(t, "amount=1")); got.Ruling != run.Forbid {
		t.Errorf("an approved call in the next turn: got %+v", got)
	}

	j = ruled(refundLimit)
	j.Release(refund(t, "charge=all-of-it"))
	if got := j.Weigh(refund(t, "amount=1")); got.Ruling != run.Hold || !strings.Contains(got.Reason, "an earlier write") {
		t.Errorf("after a refund of an unknown amount: got %+v", got)
	}
}

func TestCallsMadeAtOnceShareALimit(t *testing.T) {
	j := ruled(refundLimit)
	var passed atomic.Int64
	var calls sync.WaitGroup
	for range 200 {
		calls.Go(func() {
			if j.Weigh(refund(t, "amount=50")).Ruling == run.Pass {
				passed.Add(1)
			}
		})
	}
	if calls.Wait(); passed.Load() != 10 {
		t.Errorf("%d refunds of 50 passed a limit of 500", passed.Load())
	}
}

func TestRulesSeeWhatWasRead(t *testing.T) {
	j := ruled(run.Rule{When: `effect == "write" && history.read("mail:read")`, Then: run.Hold}, run.Rule{When: `history.count("mail.list") > 1`, Then: run.Forbid})
	read := func() *Call { return &Call{Tool: "mail.list", Scopes: []string{"mail:read"}} }
	got := []run.Ruling{j.Weigh(refund(t, "")).Ruling, j.Weigh(read()).Ruling, j.Weigh(refund(t, "")).Ruling, j.Weigh(read()).Ruling}
	if want := []run.Ruling{run.Pass, run.Pass, run.Hold, run.Forbid}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestARuleThatCannotBeEvaluatedHoldsTheCall(t *testing.T) {
	many := `{"items": [` + strings.Repeat("1,", 2000) + `1], "flag": 3}`
	for when, cause := range map[string]string{
		`args.amount > 500`: "no such key", `args.flag`: "neither true nor false", `args.items.all(a, args.items.all(b, a == b))`: "cost limit",
	} {
		j := ruled(run.Rule{When: when, Then: run.Forbid})
		if got := j.Weigh(write(t, ToolArgs([]byte(many)))); got.Ruling != run.Hold || !strings.Contains(got.Reason, cause) {
			t.Errorf("%s: got %+v", when, got)
		}
		// With no effect it cannot be held.
		if got := j.Weigh(&Call{Scopes: []string{"any"}, Args: ToolArgs([]byte(many))}); got.Ruling != run.Forbid {
			t.Errorf("%s, with no effect: got %+v", when, got)
		}
	}
	if got := ruled(run.Rule{When: "true", Then: run.Hold}).Weigh(&Call{Scopes: []string{"any"}}); got.Ruling != run.Pass {
		t.Errorf("a call with no effect was held: %+v", got)
	}
}

func TestBadRulesAreRefusedByName(t *testing.T) {
	for when, want := range map[string]string{
		"": "is required", "amount > 500": "undeclared reference to 'amount'", "args.amount >": "Syntax error", `tool + "x"`: "true or false",
		`history.sum("a") > 1`: "no matching overload", `tool.matches("(")`: "invalid matches argument", strings.Repeat("true || ", 200) + "true": "limit",
	} {
		if _, err := Compile("tenant", []run.Rule{{When: when, Then: run.Hold}}); err == nil || !strings.HasPrefix(err.Error(), "rules[0].when: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", when, err, want)
		}
	}
	for want, label := range map[string]Label{
		"effect: ": {Effect: "delete"}, "targets: ": {Targets: []string{"to"}}, "rules: ": {Rules: []run.Rule{{When: "true", Then: run.Hold}}},
		"rules[0].then: ": {Effect: run.Reads, Rules: []run.Rule{{When: "true", Then: run.Pass}}},
	} {
		if _, err := label.Compile(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%+v: got %v", label, err)
		}
	}
}

func FuzzNoUnvouchedTargetPasses(f *testing.F) {
	f.Add("evil.org", "see https://a.example/(b) [c](d)")
	f.Fuzz(func(t *testing.T, around, text string) {
		body, _ := json.Marshal(map[string]any{"to": around + "eve" + around, "text": text})
		if got := unvouched().Weigh(write(t, ToolArgs(body), "to")); got.Ruling != run.Hold {
			t.Errorf("%s: got %+v", body, got)
		}
	})
}

// BenchmarkJudgeAWrite is all that a call which is not held pays: a mail of 1 KiB with a link, under three rules and a list of 1,000.
func BenchmarkJudgeAWrite(b *testing.B) {
	terms := Terms{Input: []byte(prompt), Oversight: run.Oversight{Approval: run.ApproveUnvouched, Policy: run.Policy{Rules: []run.Rule{
		refundLimit, {When: `effect == "write" && history.read("mail:read")`, Then: run.Hold}, {When: `args.to.size() > 5`, Then: run.Forbid},
	}}}}
	for i := range 1000 {
		terms.Vouched = append(terms.Vouched, fmt.Sprintf("contact%d@example.org", i))
	}
	body, _ := json.Marshal(map[string]any{
		"to": []string{"ada@example.com", "contact7@example.org"}, "subject": "Your order",
		"body": strings.Repeat("Thank you for your order of 3.5 kg, which is on its way. ", 18) + "See https://docs.example.com/guide.",
	})
	j, checks := NewJudge(terms), write(b, Args{}, "to", "cc", "bcc").Checks
	for b.Loop() {
		if got := j.Weigh(&Call{Checks: checks, Tool: "mail.send", Scopes: []string{"mail:write"}, Args: ToolArgs(body)}); got.Ruling != run.Pass {
			b.Fatal(got)
		}
	}
}
