package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/soukhq/souk/internal/plumbing/sleep"
	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/internal/wire"
)

const (
	// requestTimeout bounds a request whose context has no deadline.
	requestTimeout = 10 * time.Second
	handlerTimeout = time.Minute
	maxHandlers    = 256
	errorHeader    = "Souk-Error"
	// slowestRate, in bytes a second, is the least that a busy link and its two ends are expected to carry.
	slowestRate     = 512 << 10
	maxTransferTime = 20 * time.Second
	// handOverTime lets the client pass a reply that it has read to the caller.
	handOverTime = 250 * time.Millisecond
)

func transferTime(bytes int64) time.Duration {
	return min(time.Duration(bytes)*time.Second/slowestRate, maxTransferTime)
}

// ErrNobody means that a request was certainly not delivered: nobody handles it.
var ErrNobody = nats.ErrNoResponders

// ErrNotAsked is for a handler to return if the request is another's to answer. No reply is sent.
var ErrNotAsked = errors.New("the request is for another handler")

// RemoteError is the error that the other side's handler returned.
type RemoteError struct{ Message string }

func (e *RemoteError) Error() string { return e.Message }

// Request makes a call and waits for its reply. After any error but ErrNobody
// the request may have been handled all the same.
func Request[Req, Reply any](ctx context.Context, c *Conn, call wire.Call[Req, Reply], key string, request Req) (Reply, error) {
	patience := requestTimeout
	if deadline, bounded := ctx.Deadline(); bounded {
		patience = time.Until(deadline)
	}
	return RequestWithin(ctx, patience, c, call, key, request)
}

// RequestWithin is Request for a message that may be large. The other side has patience to answer, on top
// of the time to carry this request and those ahead of it, since a connection sends one at a time.
func RequestWithin[Req, Reply any](ctx context.Context, patience time.Duration, c *Conn, call wire.Call[Req, Reply], key string, request Req) (Reply, error) {
	var reply Reply
	if err := c.request(ctx, patience, call.Route, key, request, &reply); err != nil {
		return reply, fmt.Errorf("%s request: %w", call.Name, err)
	}
	return reply, nil
}

// Download is Request for a reply that may be large. The other side has patience to answer,
// and what has reached the server by then is given time to come down this connection.
func Download[Req, Reply any](ctx context.Context, patience time.Duration, c *Conn, call wire.Call[Req, Reply], key string, request Req) (Reply, error) {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	try, cancel := context.WithTimeout(ctx, patience+maxTransferTime)
	defer cancel()
	watcher.Go(func() {
		defer cancel()
		// The answer to a ping queues behind the reply, which tells a slow link from a silent handler.
		if sleep.For(try, patience) == nil && c.nats.FlushWithContext(try) == nil {
			_ = sleep.For(try, handOverTime)
		}
	})
	reply, err := Request(try, c, call, key, request)
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		err = fmt.Errorf("%s request: %w", call.Name, context.DeadlineExceeded)
	}
	return reply, err
}

func (c *Conn) request(ctx context.Context, patience time.Duration, route wire.Route, key string, request, reply any) error {
	msg, err := newMessage(ctx, route, key, request)
	if err != nil {
		return err
	}
	size := int64(len(msg.Data))
	ctx, cancel := context.WithTimeout(ctx, patience+transferTime(c.unanswered.Add(size)))
	defer cancel()
	defer c.unanswered.Add(-size)
	answer, err := c.nats.RequestMsgWithContext(ctx, msg)
	if err != nil {
		return err
	}
	if answer.Header.Get(errorHeader) != "" {
		return &RemoteError{string(answer.Data)}
	}
	return json.Unmarshal(answer.Data, reply)
}

// Handle answers a call for one key, or for wire.Any, until the subscription is
// closed. Requests are handled concurrently; handler is told each one's key.
func Handle[Req, Reply any](c *Conn, call wire.Call[Req, Reply], key string,
	handler func(ctx context.Context, key string, request Req) (Reply, error),
) (*Subscription, error) {
	group := "souk"
	if call.Everyone {
		group = ""
	}
	answer := func(msg *nats.Msg) (data []byte, err error) {
		defer func() {
			if cause := recover(); cause != nil {
				c.log.Error("a handler panicked", "subject", msg.Subject, "panic", cause, "stack", string(debug.Stack()))
				err = errors.New("internal error")
			}
		}()
		var request Req
		if err := json.Unmarshal(msg.Data, &request); err != nil {
			return nil, fmt.Errorf("malformed request: %w", err)
		}
		ctx, cancel := context.WithTimeout(withTrace(context.Background(), msg.Header), handlerTimeout)
		defer cancel()
		reply, err := handler(ctx, call.Key(msg.Subject), request)
		if err != nil {
			return nil, err
		}
		return text.JSONLine(reply)
	}

	s := &Subscription{}
	busy := make(chan struct{}, maxHandlers)
	err := s.open(c, call.Subject(key), group, func(msg *nats.Msg) {
		// Otherwise a sender could have us publish, with our rights, where it may not.
		if !strings.HasPrefix(msg.Reply, wire.InboxRoot) || !s.enter() {
			return
		}
		busy <- struct{}{}
		go func() {
			defer func() { <-busy; s.running.Done() }()
			growStack()
			if data, err := answer(msg); !errors.Is(err, ErrNotAsked) {
				c.respond(msg, data, err)
			}
		}()
	})
	if err != nil {
		return nil, fmt.Errorf("handle %s requests: %w", call.Name, err)
	}
	return s, nil
}

// growStack gives a new goroutine a handler's stack while there is none to copy. Left to grow, it is copied three times, from deep in a decoder.
//
//go:noinline
func growStack() {
	var frame [16 << 10]byte
	runtime.KeepAlive(&frame)
}

func (c *Conn) respond(request *nats.Msg, data []byte, failure error) {
	// NATS would refuse it, and the caller would wait and take this side for dead.
	if limit := c.nats.MaxPayload(); int64(len(data)) > limit {
		failure = fmt.Errorf("the reply is over the limit of %d MiB", limit>>20)
	}
	reply := &nats.Msg{Data: data}
	if failure != nil {
		reply = &nats.Msg{Header: nats.Header{errorHeader: {"1"}}, Data: []byte(failure.Error())}
	}
	if err := request.RespondMsg(reply); err != nil {
		c.log.Warn("could not answer a request", "subject", request.Subject, "error", err)
	}
}

// Publish broadcasts a message without waiting.
func Publish[M any](ctx context.Context, c *Conn, topic wire.Topic[M], key string, message M) error {
	msg, err := newMessage(ctx, topic.Route, key, message)
	if err == nil {
		err = c.nats.PublishMsg(msg)
	}
	if err != nil {
		return fmt.Errorf("publish %s: %w", topic.Name, err)
	}
	return nil
}

// Subscribe passes a topic's messages for one key, or for wire.Any, to receive,
// one at a time and in order.
func Subscribe[M any](c *Conn, topic wire.Topic[M], key string, receive func(key string, message M)) (*Subscription, error) {
	s := &Subscription{}
	err := s.open(c, topic.Subject(key), "", func(msg *nats.Msg) {
		if !s.enter() {
			return
		}
		defer s.running.Done()
		var message M
		if err := json.Unmarshal(msg.Data, &message); err != nil {
			c.log.Warn("dropped a malformed message", "subject", msg.Subject, "error", err)
			return
		}
		receive(topic.Key(msg.Subject), message)
	})
	if err != nil {
		return nil, fmt.Errorf("subscribe to %s: %w", topic.Name, err)
	}
	return s, nil
}

// A Subscription receives messages until it is closed.
type Subscription struct {
	sub     *nats.Subscription
	running sync.WaitGroup

	mu     sync.Mutex
	closed bool
}

// open returns once the server has the subscription, so that other connections can reach it.
// A group shares its messages among its members. With none, each subscription gets them all.
func (s *Subscription) open(c *Conn, subject, group string, receive nats.MsgHandler) (err error) {
	if s.sub, err = c.nats.QueueSubscribe(subject, group, receive); err != nil {
		return err
	}
	if err = c.nats.Flush(); err != nil {
		s.Close()
	}
	return err
}

func (s *Subscription) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.running.Add(1)
	}
	return !s.closed
}

// Close stops receiving and waits for the handlers that are running.
func (s *Subscription) Close() {
	_ = s.sub.Unsubscribe() // It fails only if there is nothing left to undo.
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.running.Wait()
}
