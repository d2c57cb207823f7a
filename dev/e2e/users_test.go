package e2e

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	souk "github.com/soukhq/souk/sdk/go"
)

func TestARunHasOnlyItsUsersCredentialsAndSessions(t *testing.T) {
	s := withProbe(t)
	ada, bob, session := s.ForUser("ada"), s.ForUser("bob"), rand.Text()
	for key, user := range map[string]*souk.Client{"key-of-ada": ada, "key-of-bob": bob} {
		if _, err := user.SetSecret(t.Context(), "notes:read", key); err != nil {
			t.Fatal(err)
		}
	}
	const call = `result = ctx.call_tool("notes.echo") and len(remembered); remembered.append(1)`
	for _, step := range []struct {
		name          string
		as            *souk.Client
		session, code string
		key           string
		remembered    int
	}{
		{"a first turn", ada, session, call, "key-of-ada", 0},
		{"another user's session of that name", bob, session, call, "key-of-bob", 0},
		{"a second turn", ada, session, call, "key-of-ada", 1},
		{"a child", bob, "", fmt.Sprintf(`result = ctx.call_listing("dev/probe", {"code": %q})`, call), "key-of-bob", 0},
	} {
		run, err := step.as.Invoke(harness.Context(t), "probe", python(step.code), &souk.InvokeOptions{Session: step.session})
		if err != nil {
			t.Fatal(err)
		}
		if got, key := harness.Result[int](t, run), lastAuthorization.Swap(""); got != step.remembered || key != "Bearer "+step.key {
			t.Errorf("%s remembered %d turns and called with %q, want %d and %s", step.name, got, key, step.remembered, step.key)
		}
	}

	_, err := s.ForUser("eve").Invoke(harness.Context(t), "probe", python(call), nil)
	if key := lastAuthorization.Load(); souk.ErrorCode(err) != souk.CodeMissingCredential || key != "" {
		t.Errorf("a user with no credential got %v, and called with %q", err, key)
	}
}
