package gateway_test

import (
	"database/sql"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"
	tiles "github.com/transparency-dev/tessera/api"
	"github.com/transparency-dev/tessera/client"
	"github.com/transparency-dev/tessera/fsck"
	"golang.org/x/mod/sumdb/note"

	souk "github.com/soukhq/souk/sdk/go"
)

// follower makes a key for a witness or a monitor, and returns it with the path of its log.
func (n *node) follower(role souk.Role) (*souk.Key, string) {
	key := must(n.CreateKey(n.t.Context(), "-", &souk.KeyRequest{Roles: []souk.Role{role}}))
	return key, "/v1/log/" + key.Token
}

func (n *node) fetcher(role souk.Role) *client.HTTPFetcher {
	_, path := n.follower(role)
	return must(client.NewHTTPFetcher(must(url.Parse(n.url+path)), nil))
}

// fsck has Tessera make every tile and the root again from the entries, which it returns.
func (n *node) fsck() (entries []string) {
	verifier := must(note.NewVerifier(must(n.LogHead(n.t.Context())).Key))
	check(fsck.New(verifier.Name(), verifier, n.fetcher(souk.RoleMonitor), func(data []byte) (hashes [][]byte, err error) {
		var bundle tiles.EntryBundle
		err = bundle.UnmarshalText(data)
		for _, entry := range bundle.Entries {
			entries, hashes = append(entries, string(entry)), append(hashes, rfc6962.DefaultHasher.HashLeaf(entry))
		}
		return hashes, err
	}, fsck.Opts{}).Check(n.t.Context()))
	return entries
}

func TestTesseraFollowsTheLog(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	g, _ := w.ready(echo)
	witness, verifier := g.fetcher(souk.RoleWitness), must(note.NewVerifier(must(g.LogHead(ctx)).Key))
	tracker := must(client.NewLogStateTracker(ctx, witness.ReadTile, nil, verifier, verifier.Name(), client.UnilateralConsensus(witness.ReadCheckpoint)))
	first := tracker.Latest().Size

	db := must(sql.Open("sqlite", w.database+"?_pragma=busy_timeout(30000)"))
	defer db.Close()
	must(db.ExecContext(ctx, `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 300)
		INSERT INTO actions SELECT 'action_' || i, 1, 'root', '', 'test.act', '', CAST('null' AS BLOB), 1 FROM n`))
	run := g.invoke("echo", "private").ID
	receipt := must(g.Receipt(ctx, run))
	_, consistency, _, err := tracker.Update(ctx)
	check(err)
	latest := tracker.Latest()
	equal(t, "the witness has proven the growth", first > 0 && latest.Size > first+300 && len(consistency) > 0, true)

	entries := g.fsck()
	leaf := entries[receipt.Index]
	inclusion := must(must(client.NewProofBuilder(ctx, latest.Size, witness.ReadTile)).InclusionProof(ctx, uint64(receipt.Index)))
	check(proof.VerifyInclusion(rfc6962.DefaultHasher, uint64(receipt.Index), latest.Size, rfc6962.DefaultHasher.HashLeaf([]byte(leaf)), inclusion, latest.Hash))
	lines := strings.Split(leaf, "\n")
	equal(t, "all that a monitor learns of a run", fmt.Sprint(lines[:4], len(lines[4]), lines[5:]), fmt.Sprintf("[souk log entry v1 run %s %d] 64 []", run, receipt.LoggedAt.UnixMicro()))

	_, log := g.follower(souk.RoleMonitor)
	stranger := *g
	stranger.token = ""
	for path, want := range map[string]string{
		"checkpoint":       "text/plain; charset=utf-8, no-store",
		"tile/0/000":       "application/octet-stream, max-age=31536000, immutable",
		"tile/1/000.p/1":   "application/octet-stream, max-age=31536000, immutable",
		"tile/entries/000": "application/octet-stream, max-age=31536000, immutable",
	} {
		header := stranger.call("GET "+log+"/"+path, "").want(t, http.StatusOK, "").header
		equal(t, path, header.Get("Content-Type")+", "+header.Get("Cache-Control"), want)
	}
	for _, path := range []string{
		"0/001", "0/001.p/255", "1/000", "1/000.p/2", "2/000.p/1", "63/000", "entries/001", "entries/002.p/1", "0/x036/x028/x797/x018/x963/968",
		"", "0", "0/0", "00/000", "0/x000/000", "0/000.p/0", "0/000.p/01", "0/000.p/256", "data/000", "8/0/000", "-1/000",
	} {
		equal(t, "caching of "+path, stranger.call("GET "+log+"/tile/"+path, "").want(t, http.StatusNotFound, "no such tile").header.Get("Cache-Control"), "no-store")
	}

	// Nothing is served that the key has not signed.
	must(db.ExecContext(ctx, `UPDATE log_entries SET logged_at = 1 WHERE subject = 'action_1'; UPDATE log_tiles SET hashes = zeroblob(8192) WHERE id = 0`))
	stranger.call("GET "+log+"/tile/0/000", "").want(t, http.StatusInternalServerError, "damaged")
	must(db.ExecContext(ctx, `UPDATE log_entries SET logged_at = 1 WHERE subject = $1`, run))
	stranger.call(fmt.Sprintf("GET %s/tile/entries/001.p/%d", log, latest.Size-256), "").want(t, http.StatusInternalServerError, "damaged")
}

func TestOnlyWhomTheOperatorChoosesFollowsTheLog(t *testing.T) {
	g, ctx := newWorld(t).gateway(), t.Context()
	tenant := g.account("acme", souk.RolePublisher, souk.RoleTenant)
	witness, log := g.follower(souk.RoleWitness)
	must(g.LogHead(ctx))
	g.call("GET "+log+"/tile/0/000.p/1", "").want(t, http.StatusOK, "")
	g.call("GET "+log+"/tile/entries/000.p/1", "").want(t, http.StatusForbidden, "monitor")

	// A key that goes in a URL can do nothing else, and one that can do more does not go in a URL.
	for _, token := range []string{"-", tenant.token, g.token} {
		g.call("GET /v1/log/"+token+"/checkpoint", "").want(t, http.StatusNotFound, "witness or monitor")
		g.call("GET /v1/log/"+token+"/tile/0/000.p/1", "").want(t, http.StatusNotFound, "witness or monitor")
	}
	for _, route := range []string{"GET /v1/runs", "GET /v1/accounts/-", "GET /v1/audit/records", "GET /v1/accounts/-/keys"} {
		g.with(witness.Token).call(route, "").want(t, http.StatusForbidden, "")
	}
	equal(t, "its session in the console", visitor{g: g}.send("POST /console/sign-in", url.Values{"key": {witness.Token}}).header.Get("Set-Cookie"), "")
	g.call("POST /v1/accounts/-/keys", `{"roles": ["monitor", "operator"]}`).want(t, http.StatusBadRequest, "no other")
	tenant.call("POST /v1/accounts/-/keys", `{"roles": ["witness"]}`).want(t, http.StatusForbidden, "")
	g.call("POST /v1/accounts/acme/keys", `{"roles": ["monitor"]}`).want(t, http.StatusForbidden, "")

	check(g.RevokeKey(ctx, "-", witness.ID))
	g.call("GET "+log+"/checkpoint", "").want(t, http.StatusNotFound, "")
}
