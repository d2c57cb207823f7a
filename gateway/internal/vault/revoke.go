package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/soukhq/souk/gateway/internal/records"
)

// RevokeAbandoned revokes deleted users' tokens at their providers, and then forgets them. It takes the hold that a refresh
// does, so it has the newest tokens, and a failure is tried again when that runs out. Every gateway may do it at once.
func (v *Vault) RevokeAbandoned(ctx context.Context) error {
	for {
		due, err := v.store.AbandonedGrants(ctx)
		if err != nil || len(due) == 0 {
			return err
		}
		var revoking errgroup.Group
		revoking.SetLimit(8)
		for _, sealed := range due {
			revoking.Go(func() error { return v.revokeStored(ctx, &sealed) })
		}
		if err := revoking.Wait(); err != nil {
			return err
		}
	}
}

func (v *Vault) revokeStored(ctx context.Context, sealed *records.Sealed) error {
	if err := v.store.Hold(ctx, sealed, time.Now().Add(refreshHold), ""); errors.Is(err, records.ErrChanged) {
		return nil
	} else if err != nil {
		return err
	}
	var g grant
	if err := v.openJSON(sealed, &g); err != nil {
		return err
	}
	if cause := v.oauth[sealed.Name].revoke(ctx, g); cause != "" {
		return &ProviderError{sealed.Name, cause}
	}
	return v.store.Wipe(ctx, sealed.SealedName)
}

// revoke follows RFC 7009, under which an access token may outlive its refresh token. It returns the cause of a failure.
func (p Provider) revoke(ctx context.Context, g grant) (cause string) {
	if p.RevokeURL == "" {
		return ""
	}
	style := cmp.Or(p.AuthStyle, g.AuthStyle)
	return cmp.Or(p.revokeToken(ctx, style, "refresh_token", g.RefreshToken), p.revokeToken(ctx, style, "access_token", g.AccessToken))
}

// futileErrors say that a token is void already, or that the provider never revokes its kind.
var futileErrors = append([]string{"invalid_token", "unsupported_token_type"}, grantErrors...)

func (p Provider) revokeToken(ctx context.Context, style AuthStyle, kind, token string) (cause string) {
	if token == "" {
		return ""
	}
	client, form := p.Config, url.Values{"token": {token}, "token_type_hint": {kind}}
	if style == StyleParams {
		if form.Set("client_id", client.ClientID); client.ClientSecret != "" {
			form.Set("client_secret", client.ClientSecret)
		}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.RevokeURL, strings.NewReader(form.Encode()))
	if err != nil {
		return "has a revoke_url that cannot be used"
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if style != StyleParams {
		request.SetBasicAuth(url.QueryEscape(client.ClientID), url.QueryEscape(client.ClientSecret))
	}
	response, err := providerClient.Do(request)
	if err != nil {
		return "could not be reached to revoke a token"
	}
	defer response.Body.Close()
	var refusal struct{ Error string }
	if response.StatusCode/100 == 2 || json.NewDecoder(response.Body).Decode(&refusal) == nil && slices.Contains(futileErrors, refusal.Error) {
		return ""
	}
	return "refused to revoke a token: " + http.StatusText(response.StatusCode)
}
