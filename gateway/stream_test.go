package gateway_test

import (
	"fmt"
	"iter"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

func emitted(values ...string) (events []wire.Event) {
	for _, value := range values {
		events = append(events, wire.Event{Stream: &run.StreamEvent{Kind: run.Output, Data: []byte(value)}})
	}
	return events
}

// streamScene is a run whose host the test plays by hand.
type streamScene struct {
	market
	world   *world
	hosted  *hostedRun
	id      string
	release chan struct{}
}

func newStreamScene(t *testing.T, options *souk.InvokeOptions) *streamScene {
	s, hosted := &streamScene{world: newWorld(t), release: make(chan struct{})}, make(chan *hostedRun, 1)
	s.market = s.world.market(func(r *hostedRun) wire.Finish {
		hosted <- r
		return until(s.release)(r)
	})
	s.market.release("desk", "1.0.0", "")
	s.install("desk", "1.0.0")
	s.id = must(s.tenant.Start(t.Context(), "acme/desk", nil, options)).ID
	s.hosted = <-hosted
	return s
}

func (s *streamScene) publish(host string, epoch, follows, seq int64, value string) {
	event := wire.LiveEvent{StreamEvent: run.StreamEvent{Seq: seq, Kind: run.Output, Data: []byte(value)}, Epoch: epoch, Follows: follows}
	check(bus.Publish(s.world.t.Context(), s.host.conn, wire.LiveEvents(s.id), host, event))
}

// reader returns a function that gives the next events, as "id=data" or "end=status".
func (s *streamScene) reader(n *node, after int64) func(count int) string {
	next, stop := iter.Pull2(n.Events(n.t.Context(), s.id, &souk.EventOptions{After: after}))
	n.t.Cleanup(stop)
	return func(count int) string {
		var read []string
		for range count {
			switch event, err, _ := next(); {
			case err != nil:
				read = append(read, souk.ErrorCode(err))
			case event.Run != nil:
				read = append(read, "end="+string(event.Run.Status))
			default:
				read = append(read, fmt.Sprintf("%d=%s", event.ID, event.Data))
			}
		}
		return strings.Join(read, " ")
	}
}

func TestAStreamMissesAndRepeatsNothingOnAnyGateway(t *testing.T) {
	s := newStreamScene(t, nil)
	other := s.world.gateway().with(s.tenant.token)
	s.hosted.send(emitted(`"stored"`)...)
	read := s.reader(s.tenant, 0)
	equal(t, "a stored event", read(1), `2="stored"`)

	s.publish("host-b", 0, 2, 3, `"another host's"`)
	s.publish("host-a", 1, 2, 3, `"another attempt's"`)
	s.publish("host-a", 0, 2, 3, "1\n\nevent: end\ndata: {}")
	s.publish("host-a", 0, 2, 3, `"a"`)
	s.publish("host-a", 0, 3, 4, `"b"`)
	equal(t, "events that are not stored yet", read(2), `3="a" 4="b"`)

	// The fifth is lost on its way, so the sixth must wait for the records. A host that starts again sends some twice.
	s.publish("host-a", 0, 5, 6, `"d"`)
	s.hosted.send(emitted(`"a"`)...)
	s.hosted.seq--
	s.hosted.send(emitted(`"a"`, `"b"`, `"c"`, `"d"`)...)
	equal(t, "across a gap", read(2), `5="c" 6="d"`)
	s.hosted.send(emitted(`"e"`)...)
	elsewhere := s.reader(other, 4)
	equal(t, "from a position, on another gateway", elsewhere(3), `5="c" 6="d" 7="e"`)
	s.publish("host-a", 0, 7, 8, `"f"`)
	equal(t, "live on both", read(2)+" "+elsewhere(1), `7="e" 8="f" 8="f"`)
	s.hosted.send(emitted(`"f"`)...)
	close(s.release)
	equal(t, "the end", read(1)+" "+elsewhere(1), "end=succeeded end=succeeded")
	equal(t, "afterwards", s.reader(other, 0)(8), `2="stored" 3="a" 4="b" 5="c" 6="d" 7="e" 8="f" end=succeeded`)

	route := "GET /v1/runs/" + s.id + "/events"
	other.call(route+"?after=1", "", "Last-Event-ID", "7").want(t, http.StatusOK, ":\n\nid: 8\nevent: output\ndata: \"f\"\n\nid: 9\nevent: end\ndata: {\"run\":")
	other.call(route, "", "Last-Event-ID", "9").want(t, http.StatusNoContent, "")
	other.call(route, "", "Last-Event-ID", "x").want(t, http.StatusBadRequest, "Last-Event-ID")
}

func TestAReaderThatStopsReadingHoldsUpNothing(t *testing.T) {
	s := newStreamScene(t, nil)
	s.hosted.send(emitted("0")...)
	read := s.reader(s.tenant, 0)
	read(1)
	value := `"` + strings.Repeat("x", 4000) + `"`
	for range 10 {
		var batch []string
		for i := range int64(200) {
			s.publish("host-a", 0, s.hosted.seq+i, s.hosted.seq+i+1, value)
			batch = append(batch, value)
		}
		s.hosted.send(emitted(batch...)...)
	}
	close(s.release)
	equal(t, "the run", s.tenant.wait(s.id).Status, souk.StatusSucceeded)
	for seq := 3; seq < 2003; seq++ {
		if got := read(1); got != fmt.Sprintf("%d=%s", seq, value) {
			t.Fatalf("event %d is %.20s", seq, got)
		}
	}
	equal(t, "the last", read(1), "end=succeeded")
	equal(t, "rows are few", queryNumber(s.world.database, `SELECT COUNT(*) FROM run_content`) < 200, true)
}

func TestAStreamEndsWithItsReadersRights(t *testing.T) {
	s, ctx := newStreamScene(t, nil), t.Context()
	s.hosted.send(emitted("1")...)
	equal(t, "the publisher", s.reader(s.publisher, 0)(1), souk.CodeConsentRequired)
	equal(t, "a stranger", s.reader(s.operator.account("other", souk.RoleTenant), 0)(1), souk.CodeNotFound)

	must(s.tenant.Share(ctx, s.id))
	key := must(s.tenant.CreateKey(ctx, "initech", nil))
	publisher, thief := s.reader(s.publisher, 0), s.reader(s.tenant.with(key.Token), 0)
	equal(t, "while they may", publisher(1)+" "+thief(1), "2=1 2=1")
	must(s.tenant.Unshare(ctx, s.id))
	check(s.tenant.RevokeKey(ctx, "initech", key.ID))
	time.Sleep(time.Second) // A key is trusted for that long.
	s.hosted.send(emitted("2")...)
	equal(t, "afterwards", publisher(1)+" "+thief(1), souk.CodeConsentRequired+" "+souk.CodeUnauthenticated)
	close(s.release)
}

func TestEventsAndMetadataAreSealedAndErased(t *testing.T) {
	for _, by := range []string{"tenant", "retention"} {
		t.Run(by, func(t *testing.T) {
			metadata := map[string]string{marker + "key": marker + "value", "order": "a=b, c"}
			s, ctx := newStreamScene(t, &souk.InvokeOptions{Metadata: metadata}), t.Context()
			s.hosted.send(emitted(`"`+marked("small", 10)+`"`, `"`+marked("large", 400_000)+`"`)...)
			close(s.release)
			equal(t, "its metadata", fmt.Sprint(s.tenant.wait(s.id).Metadata), fmt.Sprint(metadata))
			equal(t, "both events", strings.Count(s.reader(s.tenant, 0)(2), `="`+marker), 2)
			equal(t, "files with the marker", fmt.Sprint(grep(s.world.dir)), "[]")

			if by == "tenant" {
				must(s.tenant.Erase(ctx, s.id))
			} else {
				s.world.settings.Retention = gateway.Retention{Inputs: 1, Results: 1, Logs: 1}
				s.world.gateway()
				testenv.Eventually(t, "retention erases every part", func() bool { return len(must(s.tenant.Run(ctx, s.id)).Erased) == 3 })
			}
			equal(t, "its stream", s.reader(s.tenant, 0)(1), "end=succeeded")
			equal(t, "its metadata", len(must(s.tenant.Run(ctx, s.id)).Metadata), 0)
			equal(t, "runs found by it", len(collect(s.tenant.Runs(ctx, &souk.RunFilter{Metadata: metadata}))), 0)
			equal(t, "stored bytes", s.world.wantTidy("initech"), 0)
		})
	}
}

func TestAStreamInABrowser(t *testing.T) {
	s := newStreamScene(t, &souk.InvokeOptions{Metadata: map[string]string{"order": markup}})
	s.hosted.send(emitted(`"Hello"`)...)
	b := newBrowser(t, s.tenant.url).as(s.tenant).open("/console/runs/"+s.id).shows("Hello", "order="+markup)
	s.publish("host-a", 0, 2, 3, `", <marquee>\u202e"`)
	s.publish("host-a", 0, 3, 4, `{"step":1}`)
	b.shows("Hello, <marquee>\\u202e\n{\"step\":1}").inspect("run-stream")
	close(s.release)
	b.shows("succeeded", "Hello").click("order=").shows(s.id)
	b.open("/console/catalog/acme/desk").shows("souk invoke acme/desk --input '{}'", "curl", "Python", "TypeScript").inspect("how-to-call")
}
