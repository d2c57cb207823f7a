package api

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
)

// A result goes into a model's context, so only this much of a run's files is read for it, and a text has less.
const mcpFileBytes, mcpTextBytes = 512 << 10, 32 << 10

// filesOf shows a model the files that it can take. The others are links for its user, as text, which clients of every revision can read.
func (t *toolCall) filesOf(whole *records.Transcript) (blocks []mcp.Content) {
	var links strings.Builder
	room := int64(mcpFileBytes)
	for _, file := range whole.Artifacts {
		address := t.publicURL + (&url.URL{Path: "/console/runs/" + whole.ID + "/artifacts/" + file.Name}).EscapedPath()
		if file.Size <= room {
			room -= file.Size
			if block := t.blockOf(whole.Run, file, address); block != nil {
				blocks = append(blocks, block)
				continue
			}
		}
		fmt.Fprintf(&links, "\n%s (%d bytes)", address, file.Size)
	}
	if links.Len() > 0 {
		blocks = append(blocks, &mcp.TextContent{Text: "The run left files, which your user can download:" + links.String()})
	}
	return blocks
}

// blockOf goes by a file's bytes, since model APIs refuse an image that is not of its stated type. It may return nil.
func (t *toolCall) blockOf(r *records.Run, file run.Artifact, address string) mcp.Content {
	var read bytes.Buffer
	stored, err := t.content.Artifact(t.c.ctx, r, file.Name)
	if err == nil {
		err = stored.Copy(t.c.ctx, &read)
	}
	if err != nil {
		_ = t.explain(err) // It logs what is the gateway's fault.
		return nil
	}
	data := read.Bytes()
	switch kind := http.DetectContentType(data); {
	case kind == "image/png", kind == "image/jpeg", kind == "image/gif", kind == "image/webp":
		return &mcp.ImageContent{Data: data, MIMEType: kind}
	case kind == "audio/mpeg", kind == "audio/wave":
		return &mcp.AudioContent{Data: data, MIMEType: strings.Replace(kind, "wave", "wav", 1)}
	case strings.HasPrefix(kind, "text/") && len(data) <= mcpTextBytes && utf8.Valid(data):
		return &mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: address, MIMEType: "text/plain", Text: string(data)}}
	}
	return nil
}
