package api

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	runcontent "github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/runs"
	"github.com/soukhq/souk/internal/bundle/runfile"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// maxSkeleton leaves room beside an input for the files' names and the other fields.
const maxSkeleton = wire.MaxInputBytes + 2*smallBody

var (
	errInvokeTooLarge = problem.New(souk.CodeTooLarge, "the request is over the limit of %d MiB of input and %d MiB of files", wire.MaxInputBytes>>20, runfile.MaxBytes>>20)
	errTooManyFiles   = problem.New(souk.CodeTooLarge, "the request is over the limit of %d files", runfile.MaxCount)
)

// splitter takes the files' data out of an invoke's JSON as that arrives, since every JSON decoder holds a string whole. It
// judges nothing else: the skeleton that it leaves, with each file's index in place of its data, goes to the usual decoder.
type splitter struct {
	in   *bufio.Reader
	keep func(io.Reader) (runcontent.File, error)

	skeleton []byte
	files    []runcontent.File

	depth, commas int
	// inFiles is set within the value of the body's field files.
	inFiles bool
	// lastString is where the latest string begins in the skeleton.
	lastString int
}

// splitInvocation reads a body of the given size, or of -1, and hands each file's bytes to keep.
func splitInvocation(body io.Reader, size int64, keep func(io.Reader) (runcontent.File, error)) (skeleton []byte, files []runcontent.File, err error) {
	buffer := 64 << 10
	if size >= 0 {
		buffer, skeleton = min(buffer, int(size)), make([]byte, 0, min(size, maxSkeleton))
	}
	s := splitter{in: bufio.NewReaderSize(body, buffer), keep: keep, skeleton: skeleton}
	if err := s.scan(); !errors.Is(err, io.EOF) {
		return nil, nil, err
	}
	return s.skeleton, s.files, nil
}

// scan ends with io.EOF if all went well.
func (s *splitter) scan() error {
	const punctuation = `{}[],:"`
	var last byte = ','
	for spaced := false; len(s.skeleton) <= maxSkeleton; {
		b, err := s.in.ReadByte()
		if err != nil {
			return err
		}
		if b == ' ' || b == '\n' || b == '\r' || b == '\t' {
			spaced = true
			continue
		}
		// White space is dropped, unless that would make 12 of "1 2".
		if spaced && strings.IndexByte(punctuation, last) < 0 && strings.IndexByte(punctuation, b) < 0 {
			s.skeleton = append(s.skeleton, ' ')
		}
		if b == '"' && last == ':' && s.inFiles && s.depth == 3 && s.follows("data") {
			err = s.divert()
		} else {
			err = s.copy(b)
		}
		if err != nil {
			return err
		}
		last, spaced = b, false
	}
	return errInvokeTooLarge
}

func (s *splitter) copy(b byte) error {
	s.skeleton = append(s.skeleton, b)
	switch b {
	case '"':
		return s.copyString()
	case '{', '[':
		s.depth++
	case '}', ']':
		s.depth--
	case ':':
		if s.depth == 1 {
			s.inFiles = s.follows("files")
		}
	case ',':
		if s.inFiles && s.depth == 2 {
			if s.commas++; s.commas >= runfile.MaxCount {
				return errTooManyFiles
			}
		}
	}
	return nil
}

func (s *splitter) copyString() error {
	s.lastString = len(s.skeleton) - 1
	for escaped := false; len(s.skeleton) <= maxSkeleton; {
		b, err := s.in.ReadByte()
		if err != nil {
			return err
		}
		if s.skeleton = append(s.skeleton, b); b == '"' && !escaped {
			return nil
		}
		escaped = b == '\\' && !escaped
	}
	return errInvokeTooLarge
}

// follows reports whether the skeleton ends with a key and its colon, matching the key as encoding/json does.
func (s *splitter) follows(name string) bool {
	const longest = len(`"\u0066\u0069\u006c\u0065\u0073"`)
	quoted, key := s.skeleton[s.lastString:len(s.skeleton)-1], ""
	return len(quoted) <= longest && json.Unmarshal(quoted, &key) == nil && strings.EqualFold(key, name)
}

func (s *splitter) divert() error {
	if len(s.files) == runfile.MaxCount {
		return errTooManyFiles
	}
	file, err := s.keep(base64.NewDecoder(base64.StdEncoding, &stringReader{in: s.in}))
	_, corrupt := errors.AsType[base64.CorruptInputError](err)
	switch {
	case errors.Is(err, runcontent.ErrStore):
		return err
	case corrupt, errors.Is(err, io.ErrUnexpectedEOF):
		return invalid("the data of file %d is not a JSON string of base64", len(s.files)+1)
	case errors.Is(err, runfile.ErrTooLarge):
		return problem.New(souk.CodeTooLarge, "%v", err)
	case err != nil:
		return err
	}
	s.skeleton = strconv.AppendQuote(s.skeleton, strconv.Itoa(len(s.files)))
	s.files = append(s.files, file)
	return nil
}

// stringReader reads the rest of a JSON string of base64. Encoders escape its "/", "+", "=" and line ends.
type stringReader struct {
	in    *bufio.Reader
	ended bool
}

func (r *stringReader) Read(p []byte) (int, error) {
	if r.ended {
		return 0, io.EOF
	}
	n, err := r.next(p)
	if errors.Is(err, io.EOF) && !r.ended {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// next reads up to an escape or the string's end, or else that.
func (r *stringReader) next(p []byte) (int, error) {
	if _, err := r.in.Peek(1); err != nil || len(p) == 0 {
		return 0, err
	}
	plain, _ := r.in.Peek(min(len(p), r.in.Buffered()))
	plain, _, _ = bytes.Cut(plain, []byte(`"`))
	if plain, _, _ = bytes.Cut(plain, []byte(`\`)); len(plain) > 0 {
		return r.in.Discard(copy(p, plain))
	}
	b, err := r.in.ReadByte()
	if r.ended = b == '"'; r.ended {
		return 0, io.EOF
	}
	if err == nil {
		p[0], err = r.unescape()
	}
	if err != nil {
		return 0, err
	}
	return 1, nil
}

func (r *stringReader) unescape() (byte, error) {
	escape, err := r.in.Peek(1)
	if err == nil && escape[0] == 'u' {
		escape, err = r.in.Peek(len("u0000"))
	}
	if err != nil {
		return 0, err
	}
	var character string
	if json.Unmarshal([]byte(`"\`+string(escape)+`"`), &character) != nil || len(character) != 1 {
		return 0, base64.CorruptInputError(0)
	}
	_, err = r.in.Discard(len(escape))
	return character[0], err
}

// decodeInvocation reads a skeleton into a request. Its fields are those of souk.InvokeRequest, but for the files' data.
func decodeInvocation(c *call, skeleton []byte, stored []runcontent.File, request *runs.Request) (err error) {
	var body struct {
		Input             json.RawMessage   `json:"input"`
		Async             bool              `json:"async"`
		WebhookURL        string            `json:"webhook_url"`
		WaitingWebhookURL string            `json:"waiting_webhook_url"`
		Vouch             []string          `json:"vouch"`
		Session           *string           `json:"session"`
		User              json.RawMessage   `json:"user"`
		Metadata          map[string]string `json:"metadata"`
		Timeout           *float64          `json:"timeout"`
		Files             []struct {
			Name  string `json:"name"`
			Index string `json:"data"`
		} `json:"files"`
	}
	if err := decodeJSON(skeleton, &body); err != nil {
		return err
	}
	request.Input, request.WebhookURL, request.Async = body.Input, body.WebhookURL, body.Async
	request.WaitingWebhookURL = body.WaitingWebhookURL
	if request.Metadata = body.Metadata; body.Timeout != nil {
		if *body.Timeout < souk.MinTimeout.Seconds() {
			return invalid("timeout is in seconds, and at least %g", souk.MinTimeout.Seconds())
		}
		request.Timeout = time.Duration(min(*body.Timeout, untilDone.Seconds()) * float64(time.Second)).Round(time.Millisecond)
	}
	if body.Session != nil {
		// An empty one is as a rule an unset variable, and the run would forget without a word.
		if err := runs.CheckSessionName(*body.Session); err != nil {
			return err
		}
		request.Session = *body.Session
	}
	if request.User, err = c.userIn(body.User); err != nil {
		return err
	}
	for _, named := range body.Files {
		file := runcontent.EmptyFile()
		if i, err := strconv.Atoi(named.Index); err == nil && uint(i) < uint(len(stored)) {
			file = stored[i]
		}
		file.Name = named.Name
		request.Files = append(request.Files, file)
	}
	request.Vouch = body.Vouch
	return checkVouched("vouch", body.Vouch)
}
