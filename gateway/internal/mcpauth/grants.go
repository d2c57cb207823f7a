package mcpauth

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-oauth2/oauth2/v4"
	oautherrors "github.com/go-oauth2/oauth2/v4/errors"
	"github.com/go-oauth2/oauth2/v4/models"
	"github.com/golang-jwt/jwt/v5"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/throttle"
	"github.com/soukhq/souk/gateway/internal/vault"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	// TokenPrefix tells these tokens from API keys.
	TokenPrefix = "souk_mcp_"
	// The kind names the format.
	kindGrant = "mcp-grant-1"

	// overlap is how long a refresh token that was replaced still works, for a client that lost the reply or asked twice at once.
	overlap = 30 * time.Second
)

// use is what a token is for.
type use string

const (
	forCode    use = "code"
	forAccess  use = "access"
	forRefresh use = "refresh"
)

var (
	lifetimes = map[use]time.Duration{forCode: 5 * time.Minute, forAccess: time.Hour, forRefresh: 90 * 24 * time.Hour}
	keyID     = regexp.MustCompile(`^key_[a-z0-9]{1,60}$`)
)

// grant is what is kept of a consent, beside its key.
type grant struct {
	// Secret signs this grant's tokens, and no other's.
	Secret    string `json:"secret"`
	Client    string `json:"client"`
	Redirect  string `json:"redirect"`
	Challenge string `json:"challenge"`
	// Generation is that of the token that can be redeemed next. The code's is 0.
	Generation int `json:"generation"`
}

// claims have the grant's key as their subject.
type claims struct {
	jwt.RegisteredClaims
	Use        use `json:"use"`
	Generation int `json:"gen"`
}

// holding is a token that is in order, with what it stands for.
type holding struct {
	grant
	token  claims
	stored *records.Sealed
	key    *souk.Key
}

// grants is the library's Manager. The library's own stores tokens in the clear, does not hold
// a refresh token to its client, and does not notice one that is used twice.
type grants struct {
	// The token endpoint calls only the two methods below.
	oauth2.Manager
	issuer   string
	keys     records.Keys
	secrets  records.Secrets
	vault    *vault.Vault
	renewals *throttle.Limiter
}

// GenerateAccessToken redeems a code.
func (g *grants) GenerateAccessToken(ctx context.Context, _ oauth2.GrantType, r *oauth2.TokenGenerateRequest) (oauth2.TokenInfo, error) {
	return g.redeem(ctx, r.Code, forCode, func(held grant) bool {
		return held.Client == r.ClientID && held.Redirect == r.RedirectURI && oauth2.CodeChallengeS256.Validate(held.Challenge, r.CodeVerifier)
	})
}

// RefreshAccessToken redeems a refresh token.
func (g *grants) RefreshAccessToken(ctx context.Context, r *oauth2.TokenGenerateRequest) (oauth2.TokenInfo, error) {
	return g.redeem(ctx, r.Refresh, forRefresh, func(held grant) bool { return held.Client == r.ClientID })
}

// begin stores a consent, which lasts only as long as its code unless that is redeemed.
func (g *grants) begin(ctx context.Context, by records.Actor, r *Request) (code string, err error) {
	made := grant{Secret: rand.Text() + rand.Text(), Client: r.asked.ClientID, Redirect: r.asked.RedirectURI, Challenge: r.asked.CodeChallenge}
	key, err := g.keys.Delegate(ctx, by, r.Name, r.Host, time.Now().Add(lifetimes[forCode]), func(key string) *records.Sealed { return g.seal(key, made) })
	if err != nil {
		return "", err
	}
	return g.sign(key, made, forCode)
}

func (g *grants) redeem(ctx context.Context, token string, purpose use, entitled func(grant) bool) (oauth2.TokenInfo, error) {
	held, err := g.verify(ctx, token, purpose)
	if errors.Is(err, records.ErrNotFound) || err == nil && !entitled(held.grant) {
		return nil, oautherrors.ErrInvalidGrant
	} else if err != nil {
		return nil, err
	}
	if err := g.renewals.Allow(held.key.ID); err != nil {
		return nil, err
	}
	switch behind := held.Generation - held.token.Generation; {
	case behind <= 0: // It is ahead of records that were restored from a backup.
		held.Generation = held.token.Generation + 1
		err = g.keys.Prolong(ctx, held.key.ID, time.Now().Add(lifetimes[forRefresh]), held.stored, g.seal(held.key.ID, held.grant).Data)
		if errors.Is(err, records.ErrChanged) {
			return g.redeem(ctx, token, purpose, entitled)
		} else if err != nil {
			return nil, err
		}
	case purpose == forCode || behind > 1 || time.Since(held.stored.UpdatedAt) > overlap:
		// Two parties have it, and which is the thief cannot be told.
		return nil, cmp.Or(g.end(ctx, held), oautherrors.ErrInvalidGrant)
	}
	tokens := &models.Token{Scope: scope, AccessExpiresIn: lifetimes[forAccess]}
	if tokens.Access, err = g.sign(held.key.ID, held.grant, forAccess); err == nil {
		tokens.Refresh, err = g.sign(held.key.ID, held.grant, forRefresh)
	}
	return tokens, err
}

func (g *grants) end(ctx context.Context, held *holding) error {
	if err := g.keys.Revoke(ctx, records.Actor{Account: held.key.Account, Key: held.key.ID}, held.key.ID); !errors.Is(err, records.ErrKeyEnded) {
		return err
	}
	return nil
}

func grantName(key string) records.SealedName { return records.SealedName{Kind: kindGrant, Name: key} }

func (g *grants) seal(key string, value grant) *records.Sealed {
	data, _ := json.Marshal(value) // It is strings and a number.
	return g.vault.Seal(grantName(key), data)
}

func (g *grants) sign(key string, of grant, purpose use) (string, error) {
	signed, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims{Use: purpose, Generation: of.Generation, RegisteredClaims: jwt.RegisteredClaims{
		Subject: key, Audience: jwt.ClaimStrings{g.issuer + ResourcePath}, ExpiresAt: jwt.NewNumericDate(time.Now().Add(lifetimes[purpose])),
	}}).SignedString([]byte(of.Secret))
	return TokenPrefix + signed, err
}

// verify returns records.ErrNotFound for a token that is not in order, is for something else, or whose key has ended.
func (g *grants) verify(ctx context.Context, token string, purposes ...use) (*holding, error) {
	var (
		held    holding
		failure error
	)
	_, err := jwt.ParseWithClaims(strings.TrimPrefix(token, TokenPrefix), &held.token, func(*jwt.Token) (any, error) {
		failure = g.load(ctx, &held)
		return []byte(held.Secret), failure
	}, jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Name}), jwt.WithAudience(g.issuer+ResourcePath), jwt.WithExpirationRequired())
	if err != nil || !slices.Contains(purposes, held.token.Use) {
		return nil, cmp.Or(failure, records.ErrNotFound)
	}
	held.key, err = g.keys.Live(ctx, held.token.Subject)
	return &held, err
}

func (g *grants) load(ctx context.Context, into *holding) (err error) {
	if !keyID.MatchString(into.token.Subject) {
		return records.ErrNotFound
	}
	if into.stored, err = g.secrets.Get(ctx, grantName(into.token.Subject)); err != nil {
		return err
	}
	data, err := g.vault.Open(into.stored)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, &into.grant)
}
