package serving

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/soukhq/souk/guest/proto"
)

type a2aPart struct {
	Text      *string         `json:"text,omitempty"`
	Data      json.RawMessage `json:"data,omitempty"`
	URL       string          `json:"url,omitempty"`
	Raw       []byte          `json:"raw,omitzero"`
	Filename  string          `json:"filename,omitempty"`
	MediaType string          `json:"mediaType,omitempty"`
	Metadata  json.RawMessage `json:"metadata,omitempty"`
}

// partsOf reads a string or {"message": string} as text, {"parts": [...]} as those, and any other value as data.
func partsOf(value json.RawMessage) (parts []a2aPart) {
	var fields map[string]json.RawMessage
	said := value
	if json.Unmarshal(value, &fields) == nil && len(fields) == 1 {
		if json.Unmarshal(fields["parts"], &parts) == nil && len(parts) > 0 {
			return parts
		}
		said = fields["message"]
	}
	var text *string
	if json.Unmarshal(said, &text) == nil && text != nil {
		return []a2aPart{{Text: text}}
	}
	return []a2aPart{{Data: value}}
}

// withFiles adds a folder's files to parts, each in the place of an empty part that names it, if there is one.
func withFiles(parts []a2aPart, dir string) ([]a2aPart, error) {
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		i := slices.IndexFunc(parts, func(p a2aPart) bool { return p.Filename == name && p.Text == nil && p.Data == nil && p.URL == "" })
		if i < 0 {
			i, parts = len(parts), append(parts, a2aPart{Filename: name})
		}
		parts[i].Raw, err = os.ReadFile(filepath.Join(dir, name))
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return parts, err
}

// valuesOf runs texts together, and leaves out files' bytes.
func valuesOf(parts []a2aPart) (values [][]byte) {
	var text strings.Builder
	flush := func() {
		if text.Len() > 0 {
			values = append(values, quote(text.String()))
			text.Reset()
		}
	}
	for _, p := range parts {
		switch {
		case p.Text != nil:
			text.WriteString(*p.Text)
		case p.Data != nil:
			flush()
			var line bytes.Buffer
			_ = json.Compact(&line, p.Data) // It was decoded from JSON.
			values = append(values, line.Bytes())
		case p.URL != "":
			flush()
			link, _ := json.Marshal(p) // So was this.
			values = append(values, link)
		}
	}
	flush()
	return values
}

func valueOf(parts []a2aPart) []byte { return oneOrList(valuesOf(parts)) }

func oneOrList(values [][]byte) []byte {
	switch len(values) {
	case 0:
		return []byte("null")
	case 1:
		return values[0]
	}
	return fmt.Appendf(nil, "[%s]", bytes.Join(values, []byte(",")))
}

// resultOf writes a task's files to a folder. Its result is what else its artifacts hold or, failing that, its last message.
func resultOf(artifacts []a2aArtifact, last []a2aPart, dir string) ([]byte, error) {
	var values [][]byte
	for _, artifact := range artifacts {
		values = append(values, valuesOf(artifact.Parts)...)
	}
	if len(values) == 0 {
		values = valuesOf(last)
	}
	// Within an artifact, parts of one name are the chunks of one file.
	owners := map[string]int{proto.ResultName: -1}
	for i, artifact := range append(artifacts, a2aArtifact{Parts: last}) {
		for j, p := range artifact.Parts {
			if p.Raw == nil {
				continue
			}
			name := cmp.Or(p.Filename, fmt.Sprintf("part-%d-%d", i+1, j+1))
			if !filepath.IsLocal(name) {
				name = filepath.Base(name)
			}
			if owner, taken := owners[name]; taken && owner != i {
				name = fmt.Sprint("artifact-", i+1, "/", name)
			}
			owners[name] = i
			if err := appendFile(filepath.Join(dir, name), p.Raw); err != nil {
				return nil, err
			}
		}
	}
	return oneOrList(values), nil
}

func appendFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}
