package invoke

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	souk "github.com/soukhq/souk/sdk/go"
)

func TestAHeldRequestCannotPassForSouksOwnWords(t *testing.T) {
	var out strings.Builder
	showApproval(&out, &souk.Approval{
		Status: souk.WaitPending, Unvouched: []string{"b\u043eb"},
		Request: &souk.HeldRequest{Method: "POST", URL: "https://pay.test/\u202e", Body: "a\u200bb\r\x1b[2K\nStatus  approved"},
	})
	for _, want := range []string{`  | "b\u043eb"`, "  | POST https://pay.test/<U+202E>\n", "  | a<U+200B>b<U+000D><U+001B>[2K\n  | Status  approved\n"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("%q is not in:\n%s", want, &out)
		}
	}
}

func TestWithNoTerminalTheDeskUsesWhatItWasGivenAndApprovesNothing(t *testing.T) {
	var sent []string
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.Method == http.MethodPost {
			sent = append(sent, r.URL.Path+" "+strings.TrimSpace(string(body)))
		}
		_, _ = io.WriteString(w, "{}")
	}))
	defer gateway.Close()
	client, err := souk.NewClient(&souk.Config{URL: gateway.URL, Token: "key"})
	if err != nil {
		t.Fatal(err)
	}
	desk := Desk{
		App: &command.App{Stdin: strings.NewReader("y\n"), Stderr: io.Discard}, Client: client,
		Given: []json.RawMessage{[]byte(`1`)}, Canned: []json.RawMessage{[]byte(`"a"`), []byte(`"b"`)},
	}
	for _, kind := range []souk.WaitKind{souk.WaitForAnswer, souk.WaitForApproval, souk.WaitForAnswer, souk.WaitForAnswer} {
		err = desk.Attend(t.Context(), "r", souk.Waiting{For: kind, ID: "w"})
	}
	const want = `/v1/runs/r/answer {"input":1,"id":"w"}
/v1/approvals/w/deny {"reason":"there is no terminal at which to ask for approval"}
/v1/runs/r/answer {"input":"b","id":"w"}`
	if got := strings.Join(sent, "\n"); got != want || err == nil || !strings.Contains(err.Error(), "question 3: give --answer") {
		t.Errorf("got %v after:\n%s", err, got)
	}
}
