package console

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	souk "github.com/soukhq/souk/sdk/go"
)

const signInPath = root + "sign-in"

func (v *visit) signInPage() error {
	return v.render("sign-in", "Sign in", destination(v.request.FormValue("next")))
}

func (v *visit) signIn() error {
	token := strings.TrimSpace(v.field("key"))
	key, err := v.console.Keys.Authenticate(v.ctx, token)
	if errors.Is(err, records.ErrNotFound) {
		err = v.console.Limiters.FailedSignIn(v.request, problem.New(souk.CodeForbidden, "that API key is unknown or revoked, or its account is disabled"))
	} else if err == nil && records.FollowsLog(key.Roles) {
		err = problem.New(souk.CodeForbidden, "that API key is only for following the audit log")
	} else if err == nil {
		err = v.console.Limiters.Sessions.Allow(key.ID)
	}
	if refusal, ok := errors.AsType[*souk.Problem](err); ok && refusal.RetryAfter > 0 {
		v.writer.Header().Set("Retry-After", strconv.Itoa(int(refusal.RetryAfter.Seconds())))
	}
	if err != nil {
		return v.again(err, v.signInPage)
	}
	if old := v.console.sessionOf(v.request); old != "" {
		if err := v.console.endSession(v.ctx, old); err != nil {
			return err
		}
	}
	s, err := v.console.openSession(v.ctx, key.Account, token)
	if err != nil {
		return err
	}
	http.SetCookie(v.writer, v.console.cookie(v.request, s))
	return v.redirect(destination(v.field("next")))
}

func (v *visit) signOut() error {
	if err := v.console.endSession(v.ctx, v.session); err != nil {
		return err
	}
	http.SetCookie(v.writer, v.console.cookie(v.request, ""))
	return v.redirect(signInPath)
}

// askToSignIn sends a visitor to sign in, and then back to the page that they asked for.
func (v *visit) askToSignIn() error {
	if v.request.Method != http.MethodGet || v.request.URL.Path == root {
		return v.redirect(signInPath)
	}
	return v.redirect(signInPath + "?" + url.Values{"next": {v.request.URL.RequestURI()}}.Encode())
}

// destination keeps a link to the sign-in page from leading anywhere but into the console.
func destination(next string) string {
	u, err := url.Parse(cmp.Or(next, root))
	if err != nil || !strings.HasPrefix(u.Path, root) || path.Clean(u.Path) != u.Path {
		return root
	}
	return (&url.URL{Path: u.Path, RawQuery: u.RawQuery}).String()
}
