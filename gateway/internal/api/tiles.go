package api

import (
	"bytes"
	"compress/gzip"
	"errors"
	"net/http"
	"strings"

	"github.com/soukhq/souk/gateway/internal/auditlog"
	"github.com/soukhq/souk/gateway/internal/openapi"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/throttle"
	souk "github.com/soukhq/souk/sdk/go"
)

// tileRoutes serve the audit log as c2sp.org/tlog-tiles says. Its clients are given only a URL, so the key is
// part of that. The log is not public, since its size and entries say when each tenant's runs end.
type tileRoutes struct {
	auditLog *auditlog.Log
	keys     records.Keys
	limiters *throttle.Limiters
}

func (h tileRoutes) routes() []route {
	return []route{
		{"GET /v1/log/:key/checkpoint", anyone, writes(h.checkpoint, openapi.Media("text/plain")), "getTileCheckpoint", "Read the log's checkpoint, as a witness or monitor does"},
		{"GET /v1/log/:key/tile/*tile", anyone, writes(h.tile, openapi.Media("application/octet-stream")), "getTile", "Read a tile of the log's hashes, or a bundle of its entries"},
	}
}

// follower finds the key in the path.
func (h tileRoutes) follower(c *call) (caller, error) {
	key, err := h.keys.Authenticate(c.ctx, c.Param("key"))
	if errors.Is(err, records.ErrNotFound) || err == nil && !records.FollowsLog(key.Roles) {
		err = h.limiters.FailedSignIn(c.Request, problem.New(souk.CodeNotFound,
			"there is no log at this URL: it needs a working key with the role %s or %s", souk.RoleWitness, souk.RoleMonitor))
	}
	if err != nil {
		return caller{}, err
	}
	// One URL may be public, and must not use up the requests of the account's others.
	return caller{key}, h.limiters.Requests.Allow(key.ID)
}

func (h tileRoutes) checkpoint(c *call) error {
	if _, err := h.follower(c); err != nil {
		return err
	}
	checkpoint, err := h.auditLog.Checkpoint(c.ctx)
	if err == nil {
		send(c.Context, http.StatusOK, "text/plain; charset=utf-8", []byte(checkpoint))
	}
	return err
}

func (h tileRoutes) tile(c *call) error {
	who, err := h.follower(c)
	if err != nil {
		return err
	}
	var data []byte
	tile, err := auditlog.ParseTile(strings.TrimPrefix(c.Param("tile"), "/"))
	if err == nil && tile.Entries && !who.has(souk.RoleMonitor) {
		return problem.New(souk.CodeForbidden, "the log's entries need a key with the role %s", souk.RoleMonitor)
	} else if err == nil {
		data, err = h.auditLog.Read(c.ctx, tile)
	}
	if err != nil {
		return orNotFound(err, "the log has no such tile")
	}
	if tile.Entries {
		c.Header("Vary", "Accept-Encoding")
		if strings.Contains(c.GetHeader("Accept-Encoding"), "gzip") {
			c.Header("Content-Encoding", "gzip")
			data = gzipped(data)
		}
	}
	c.Header("Cache-Control", "max-age=31536000, immutable")
	send(c.Context, http.StatusOK, "application/octet-stream", data)
	return nil
}

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(data) // A buffer takes all.
	_ = w.Close()
	return packed.Bytes()
}
