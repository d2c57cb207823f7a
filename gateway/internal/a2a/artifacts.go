package a2a

import (
	"bytes"
	"context"
	"mime"
	"net/url"
	"path"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/soukhq/souk/gateway/internal/inflight"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
)

const (
	outputArtifact = "output"
	resultArtifact = "result"
	// inlineBytes of a task's files are sent in it, and the rest as links. The Go client reads no event over 10 MiB.
	inlineBytes = 4 << 20
)

// view is a task as the records have it.
type view struct {
	*a2a.Task
	run  *records.Run
	wait *records.Wait
	// position is that of the last event that it holds.
	position int64
}

// view reads a task, once there is room for it.
func (a *Agents) view(ctx context.Context, id string) (_ *view, release func(), err error) {
	r, err := a.Store.Runs.Get(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	size, err := a.weigh(ctx, r)
	if err == nil {
		release, err = a.Room.Reserve(ctx, r.Tenant, size)
	}
	if err != nil {
		return nil, nil, err
	}
	v, err := a.read(ctx, r)
	if err != nil {
		release()
	}
	return v, release, err
}

func (a *Agents) weigh(ctx context.Context, r *records.Run) (int64, error) {
	emitted, files, err := a.Store.Transcripts.Sizes(ctx, r.ID)
	return emitted + r.Outcome.ResultBytes + min(files, inlineBytes), err
}

// read gives a task these artifacts: all that the run has emitted, its result, and each of its files.
func (a *Agents) read(ctx context.Context, r *records.Run) (v *view, err error) {
	whole, err := a.Store.Transcripts.WithOutput(ctx, r)
	if err != nil {
		return nil, err
	}
	v = &view{run: r}
	if v.wait, err = a.awaited(ctx, r); err != nil {
		return nil, err
	}
	if v.Task, err = a.outline(ctx, whole.Run, v.wait); err != nil {
		return nil, err
	}
	events, err := a.emitted(ctx, r)
	if err != nil {
		return nil, err
	}
	if len(events) > 0 {
		v.position = events[len(events)-1].Seq
	}
	output := partsOf(events)
	if len(output) > 0 {
		v.add(outputArtifact, outputArtifact, output...)
	}
	if result := partOf(whole.Result); result != nil && !repeats(result, output, events) {
		v.add(resultArtifact, resultArtifact, result)
	}
	room := int64(inlineBytes)
	for _, file := range whole.Artifacts {
		p := &a2a.Part{Filename: file.Name, MediaType: mediaTypeOf(file.Name)}
		if file.Size > room {
			p.Content = a2a.URL(a.PublicURL + (&url.URL{Path: "/v1/runs/" + r.ID + "/artifacts/" + file.Name}).EscapedPath())
		} else if p.Content, err = a.contentOf(ctx, r, file); err != nil {
			return nil, err
		} else {
			room -= file.Size
		}
		v.add("files/"+file.Name, file.Name, p)
	}
	return v, nil
}

func (v *view) add(id, name string, parts ...*a2a.Part) {
	v.Artifacts = append(v.Artifacts, &a2a.Artifact{ID: a2a.ArtifactID(id), Name: name, Parts: parts})
}

// repeats reports whether a result is only the text that was emitted, or its last token, as a generator's is.
func repeats(result *a2a.Part, output []*a2a.Part, events []run.StreamEvent) bool {
	if len(output) == 0 || result.Text() == "" {
		return false
	}
	last := partsOf(events[len(events)-1:])
	return output[len(output)-1].Text() == result.Text() || len(last) == 1 && last[0].Text() == result.Text()
}

func (a *Agents) emitted(ctx context.Context, r *records.Run) (all []run.StreamEvent, err error) {
	for after := int64(0); after < r.Outcome.LastSeq; after = all[len(all)-1].Seq {
		batch, err := a.Store.Transcripts.NextOfStream(ctx, r.ID, after, 8*inflight.Small)
		if err != nil || batch.Bytes == 0 {
			return all, err
		}
		events, err := a.Store.Transcripts.ReadStream(ctx, batch)
		if err != nil || len(events) == 0 {
			return all, err
		}
		all = append(all, events...)
	}
	return all, nil
}

// partsOf runs strings together, as a model's tokens.
func partsOf(events []run.StreamEvent) (parts []*a2a.Part) {
	var words strings.Builder
	flush := func() {
		if words.Len() > 0 {
			parts = append(parts, a2a.NewTextPart(words.String()))
			words.Reset()
		}
	}
	for _, event := range events {
		if event.Kind != run.Output {
			continue
		}
		if p := partOf(event.Data); p != nil && p.Data() != nil {
			flush()
			parts = append(parts, p)
		} else if p != nil {
			words.WriteString(p.Text())
		}
	}
	flush()
	return parts
}

func (a *Agents) contentOf(ctx context.Context, r *records.Run, file run.Artifact) (a2a.Raw, error) {
	stored, err := a.Store.Content.Artifact(ctx, r, file.Name)
	if err != nil {
		return nil, err
	}
	data := bytes.NewBuffer(make([]byte, 0, file.Size))
	err = stored.Copy(ctx, data)
	return data.Bytes(), err
}

func mediaTypeOf(name string) string {
	if known, _, _ := strings.Cut(mime.TypeByExtension(path.Ext(name)), ";"); known != "" {
		return known
	}
	return "application/octet-stream"
}
