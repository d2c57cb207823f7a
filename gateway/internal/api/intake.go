package api

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"sync"

	runcontent "github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/gateway/internal/inflight"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	"github.com/soukhq/souk/internal/bundle/runfile"
)

const (
	// maxInvocation has room for files in base64 that is broken into lines, or escaped here and there.
	maxInvocation = maxSkeleton + runfile.MaxBytes*3/2
	// streamBytes is what a request holds while a file passes through it: a part, sealed and in the clear.
	streamBytes = 2 * runfile.PartBytes
	// deployBytes stands for an upload and the index of its archive. The files themselves go to disk.
	deployBytes = 16 << 20
)

// memory is what large requests may hold. Each kind has its own, since one that is quick must not wait for one that may be slow.
type memory struct {
	// arriving is for invokes whose bodies are on their way.
	arriving *inflight.Budget
	// checking is for inputs that are being decoded, checked and sealed, which takes many times their size.
	checking  *inflight.Budget
	deploys   *inflight.Budget
	downloads *inflight.Budget
}

func newMemory() memory {
	return memory{
		arriving: inflight.New(96<<20, 16<<20), checking: inflight.New(6<<20, 6<<20),
		deploys: inflight.New(16*deployBytes, 4*deployBytes), downloads: inflight.New(96*streamBytes, 16*streamBytes),
	}
}

// intake is what an invoke holds from its body's first byte until its run is stored.
type intake struct {
	invokeRoutes
	c        *call
	closed   sync.Once
	upload   *runcontent.Upload
	releases []func()
}

func (h invokeRoutes) newIntake(c *call) *intake {
	return &intake{invokeRoutes: h, c: c, upload: h.content.NewUpload()}
}

func (in *intake) reserve(budget *inflight.Budget, bytes int64) error {
	release, err := budget.Reserve(in.c.ctx, in.c.who.Account, bytes)
	if err == nil {
		in.releases = append(in.releases, release)
	}
	return err
}

// open returns a body of at most limit bytes, once there is room for as much of it as will be held.
func (in *intake) open(limit, held int64) (io.Reader, error) {
	limited, err := limitedBody(in.c, limit)
	if err != nil {
		return nil, err
	}
	var body io.Reader = arrival{limited}
	if size := in.c.Request.ContentLength; size >= 0 {
		held = min(held, size)
	} else {
		// A body of no stated length may yet be a small one.
		ahead := bufio.NewReaderSize(body, inflight.Small)
		if _, err := ahead.Peek(inflight.Small); errors.Is(err, io.EOF) {
			held = 0
		} else if err != nil {
			return nil, err
		}
		body = ahead
	}
	if held <= inflight.Small {
		return body, nil
	}
	allowReading(in.c.Writer, uploadTimeout) // the wait for room is not the client's fault
	err = in.reserve(in.memory.arriving, held)
	allowReading(in.c.Writer, readTimeout)
	return body, err
}

// read completes a request from the body, whose files go to the object store as they come.
func (in *intake) read(request *runs.Request) error {
	ctx, size := in.c.ctx, in.c.Request.ContentLength
	if size < 0 || size > inflight.Small {
		if err := in.admission.Vet(ctx, *request); err != nil {
			return err
		}
	}
	var (
		skeleton []byte
		files    []runcontent.File
	)
	body, err := in.open(maxInvocation, maxSkeleton+streamBytes)
	if err == nil {
		skeleton, files, err = splitInvocation(body, size, func(data io.Reader) (runcontent.File, error) { return in.upload.Add(ctx, data) })
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return errInvokeTooLarge
	} else if err != nil {
		return err
	}
	if err := in.reserve(in.memory.checking, int64(len(skeleton))); err != nil {
		return err
	}
	return decodeInvocation(in.c, skeleton, files, request)
}

// close frees the room, and deletes the files that no run has come to hold. outcome is the error of submitting the run.
func (in *intake) close(outcome error) {
	in.closed.Do(func() {
		for _, release := range in.releases {
			release()
		}
		in.content.Release(in.c.ctx, in.upload.Objects, outcome)
		in.upload = nil
	})
}

// arrival blames the client for a body that breaks off, which would otherwise pass for a fault of the gateway's.
type arrival struct{ body io.Reader }

func (a arrival) Read(p []byte) (int, error) {
	n, err := a.body.Read(p)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); err != nil && !errors.Is(err, io.EOF) && !tooLarge && !errors.Is(err, records.ErrKeyEnded) {
		err = invalid("the body did not arrive whole")
	}
	return n, err
}

// refuseUnread answers at once, and then drops the rest of the body: many clients
// read no answer until they have sent it all, and would see only a broken connection.
func refuseUnread(c *call, err error) {
	duplex := http.NewResponseController(c.Writer).EnableFullDuplex() == nil
	refuse(c.Context, c.log, err)
	if duplex && c.Request.ProtoMajor == 1 && c.GetHeader("Expect") == "" && c.Request.ContentLength <= maxInvocation {
		c.Writer.Flush()
		_, _ = io.CopyN(io.Discard, c.Request.Body, maxInvocation) // the answer has gone out
	}
}
