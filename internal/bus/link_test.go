package bus

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/wire"
)

// A carrier moves one direction of a client's nth connection, from 1.
type carrier func(n int32, to io.Writer, from io.Reader)

func freely(_ int32, to io.Writer, from io.Reader) { _, _ = io.Copy(to, from) }

// linked connects to a server through a link. The far side takes offers, and its Nth part has N bytes.
func linked(t *testing.T, up, down carrier) *Conn {
	t.Helper()
	server := must(Embed(nil))
	t.Cleanup(server.Close)
	far := must(server.Connect(wire.HostInbox("h1")))
	t.Cleanup(far.Close)
	sub := must(Handle(far, wire.Offers, "h1", func(context.Context, string, wire.Offer) (wire.OfferReply, error) { return wire.OfferReply{}, nil }))
	t.Cleanup(sub.Close)
	parts := must(Handle(far, wire.MachineDownloads, "h1", func(_ context.Context, _ string, part wire.PartRequest) (wire.Sealed, error) {
		return make(wire.Sealed, part.N), nil
	}))
	t.Cleanup(parts.Close)

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	var connections atomic.Int32
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			_ = client.(*net.TCPConn).SetReadBuffer(64 << 10)
			pipe, n := must(server.server.InProcessConn()), connections.Add(1)
			go down(n, client, pipe)
			go func() { up(n, pipe, client); _, _ = pipe.Close(), client.Close() }()
		}
	}()
	near := must(Connect(Config{URLs: []string{listener.Addr().String()}}, wire.GatewayInbox, nil))
	t.Cleanup(near.Close)
	return near
}

func offerOf(size int) wire.Offer {
	return wire.Offer{Input: json.RawMessage(`"` + strings.Repeat("x", size) + `"`)}
}

func TestASlowLinkIsGivenTimeForWhatItCarries(t *testing.T) {
	t.Parallel()
	begun := make(chan struct{})
	conn := linked(t, func(_ int32, server io.Writer, client io.Reader) {
		begin := sync.OnceFunc(func() { close(begun) })
		for {
			if _, err := io.CopyN(server, client, 64<<10); err != nil {
				return
			}
			begin()
			time.Sleep(20 * time.Millisecond) // the link's speed
		}
	}, freely)
	var large sync.WaitGroup
	defer large.Wait()
	offer := func(size int) {
		if _, err := RequestWithin(t.Context(), 100*time.Millisecond, conn, wire.Offers, "h1", offerOf(size)); err != nil {
			t.Errorf("an offer of %d bytes: %v", size, err)
		}
	}
	large.Go(func() { offer(wire.MaxInputBytes) })
	<-begun
	offer(1)
}

func TestADownloadOutlastsItsPatienceWhileItArrives(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	const size, patience = 1 << 20, 5 * time.Second
	conn := linked(t, freely, func(n int32, client io.Writer, server io.Reader) {
		_, _ = io.CopyN(client, server, size/2)
		time.Sleep(patience + 2*time.Second) // the stall's length is the subject
		freely(n, client, server)
	})
	if part, err := Download(t.Context(), patience, conn, wire.MachineDownloads, "h1", wire.PartRequest{N: size}); len(part) != size {
		t.Errorf("got %d bytes: %v", len(part), err)
	}
}

func TestAServerThatStallsDoesNotFailAStart(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	conn := linked(t, freely, func(n int32, client io.Writer, server io.Reader) {
		if n == 1 {
			client = io.Discard
		}
		freely(n, client, server)
	})
	must(Request(t.Context(), conn, wire.Offers, "h1", offerOf(1)))
}

func TestADownloadDoesNotWaitForASilentHandler(t *testing.T) {
	conn, _ := start(t)
	must(conn.nats.SubscribeSync(wire.InputFiles.Subject("h1")))
	ctx, cancel := context.WithTimeout(t.Context(), maxTransferTime)
	defer cancel()
	if _, err := Download(ctx, time.Millisecond, conn, wire.InputFiles, "h1", wire.PartRequest{}); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
		t.Errorf("got %v, and the caller's context has %v", err, ctx.Err())
	}
}

func TestASilentHandlerIsGivenUp(t *testing.T) {
	conn, _ := start(t)
	must(conn.nats.SubscribeSync(wire.Offers.Subject("h1")))
	if _, err := RequestWithin(t.Context(), time.Millisecond, conn, wire.Offers, "h1", offerOf(1)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	if left := conn.unanswered.Load(); left != 0 {
		t.Errorf("%d bytes still count against later requests", left)
	}
}

func TestALargeMessageDoesNotTieAClientToAFrozenServer(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	conn := linked(t, func(n int32, server io.Writer, client io.Reader) {
		if n > 1 {
			_, _ = io.Copy(server, client)
			return
		}
		_, _ = io.CopyN(server, client, 64<<10)
		<-t.Context().Done()
	}, freely)
	// The client's own limit on a write is a minute.
	ctx, cancel := context.WithTimeout(t.Context(), 55*time.Second)
	defer cancel()
	testenv.Eventually(t, "an offer is answered", func() bool {
		_, err := Request(ctx, conn, wire.Offers, "h1", offerOf(7<<20))
		if err != nil && ctx.Err() != nil {
			t.Fatal(err)
		}
		return err == nil
	})
}
