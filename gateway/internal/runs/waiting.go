package runs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// Waiter opens runs' waits for their hosts, ends them for people, and has each run go on, wherever it lies.
type Waiter struct {
	Waits   records.Waits
	Resumer *Resumer
	Stopper *Stopper
	Bus     *bus.Conn
	News    *News
	Log     *slog.Logger
}

// Wait answers a host that opens a wait, or asks how it stands.
func (w *Waiter) Wait(ctx context.Context, host string, request wire.WaitRequest) (wire.WaitState, error) {
	ctx, span := startCall(ctx, "wait", host, request.Run)
	defer span.End()
	wait, err := w.Waits.Find(ctx, host, request)
	if errors.Is(err, records.ErrNotFound) {
		wait, err = w.open(ctx, host, request)
	}
	if refused, ok := errors.AsType[*records.RefusedWaitError](err); ok {
		return wire.WaitState{Key: request.Key, Outcome: &refused.WaitOutcome}, nil
	} else if errors.Is(err, records.ErrNotYours) {
		return wire.WaitState{Key: request.Key, Outcome: &run.WaitOutcome{Refusal: run.WaitAbandoned}}, nil
	} else if err != nil {
		return wire.WaitState{}, err
	}
	return w.Waits.State(ctx, wait)
}

func (w *Waiter) open(ctx context.Context, host string, request wire.WaitRequest) (*records.Wait, error) {
	if err := checkWait(request); err != nil {
		return nil, err
	}
	if request.Wait.For == run.ForRun {
		return w.Stopper.trees.call(ctx, host, request)
	}
	request.Wait.Question = validText(request.Wait.Question)
	if approval := request.Wait.Approval; approval != nil {
		approval.Args = validText(approval.Args)
	}
	r, wait, err := w.Waits.Add(ctx, host, request)
	if err != nil {
		return nil, err
	}
	w.announce(ctx, r)
	if r.Terms.WaitingWebhook || r.Outcome.Pushes > 0 || r.Parent() != "" {
		w.News.Webhooks.Wake()
	}
	return wait, nil
}

// announce wakes those who follow a run whose waits have changed, or any run above it.
func (w *Waiter) announce(ctx context.Context, r *records.Run) {
	w.News.Hub.Announce(ctx, r.ID, false)
	for _, above := range r.Terms.Above {
		w.News.Hub.Announce(ctx, above.Run, false)
	}
}

// validText keeps bytes that are not UTF-8 out of the API's JSON. What a request will send is not JSON here, and stays as it is.
func validText(value json.RawMessage) json.RawMessage {
	if value == nil {
		return nil
	}
	return bytes.ToValidUTF8(value, []byte("\uFFFD"))
}

func checkWait(request wire.WaitRequest) error {
	tooLarge := func(what string, limit int) error {
		return &records.RefusedWaitError{WaitOutcome: run.WaitOutcome{Refusal: run.WaitTooLarge, Detail: fmt.Sprintf("%s may be at most %d KiB", what, limit>>10)}}
	}
	switch wait := request.Wait; {
	case wait == nil, request.Key == "", len(request.Key) > 128:
		return errors.New("a new wait needs a key of 1 to 128 bytes, and what it is for")
	case wait.For == run.ForAnswer && len(wait.Question) > run.MaxQuestionBytes:
		return tooLarge("a question", run.MaxQuestionBytes)
	case wait.For == run.ForApproval && wait.Approval != nil && len(wait.Approval.Request.Body) > run.MaxApprovalBytes:
		return tooLarge("the body of a request that needs approval", run.MaxApprovalBytes)
	case wait.For == run.ForAnswer, wait.For == run.ForApproval && wait.Approval != nil, wait.For == run.ForRun && wait.Call != nil:
		return nil
	}
	return fmt.Errorf("a wait for %.40q is unknown, or lacks its part", request.Wait.For)
}

// Settle ends a wait as a person says, and returns it with its run. Once that is stored, nothing
// depends on this call: the run's host asks again, and the sweeper offers a run that has none.
func (w *Waiter) Settle(ctx context.Context, wait *records.Wait, said records.Settlement) (records.Settled, error) {
	settled, err := w.Waits.Settle(ctx, wait, said)
	if err == nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), submitTimeout)
		defer cancel()
		w.goOn(ctx, settled)
	}
	return settled, err
}

// Expire ends the waits whose time is up.
func (w *Waiter) Expire(ctx context.Context) error {
	expired, err := w.Waits.Expire(ctx)
	for _, settled := range expired {
		w.goOn(ctx, settled)
	}
	return err
}

func (w *Waiter) goOn(ctx context.Context, settled records.Settled) {
	r := settled.Run
	switch stop := r.Outcome.Stop; {
	case r.Status.Done():
		w.News.ended(ctx, r)
		return
	case r.Status == run.Resuming:
		w.Resumer.resume(ctx, r)
	case stop != nil:
		w.Stopper.tellHosts(ctx, []string{r.Host}, wire.Cancel{Run: r.ID, Epoch: r.Epoch, Status: stop.Status, Reason: stop.Reason})
	default:
		w.push(ctx, settled)
	}
	w.announce(ctx, r)
}

func (w *Waiter) push(ctx context.Context, settled records.Settled) {
	ctx, cancel := context.WithTimeout(ctx, wire.WaitPollInterval)
	defer cancel()
	r := settled.Run
	for _, wait := range settled.Waits {
		state, err := w.Waits.State(ctx, &wait)
		if err == nil {
			_, err = bus.Request(ctx, w.Bus, wire.WaitEnds, r.Host, wire.WaitEnd{Run: r.ID, Epoch: r.Epoch, WaitState: state})
		}
		if err != nil {
			w.Log.Info("a host will hear of a wait's end when it next asks", "run", r.ID, "host", r.Host, "error", err)
		}
	}
}
