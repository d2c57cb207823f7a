package bench

import (
	"archive/tar"
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/soukhq/souk/internal/bundle"
	"github.com/soukhq/souk/internal/plumbing/misuse"
	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/manifests"
)

const (
	smallListing  = "small"
	agentListing  = "agent"
	openaiListing = "openai"
)

var bundledListings = []string{smallListing, agentListing, openaiListing, "pandas"}

//go:embed listings/*/*.py listings/*/*.yaml listings/*/*.txt
var bundledFiles embed.FS

// listing is an agent to measure.
type listing struct {
	label string
	// bundled ones answer a challenge. Others get input, and their result must contain expect.
	bundled       bool
	input, expect json.RawMessage
	// source is the canonical bundle. It and manifest are nil for a listing known only by its name.
	source   []byte
	manifest *manifests.Manifest

	// name includes the version. It and snapshot are set once it is published.
	name, snapshot string
}

func (l *listing) is(bundledName string) bool { return l.bundled && l.label == bundledName }

func (o *Options) openListings() (listings []*listing, err error) {
	names := o.Listings
	if len(names) == 0 && o.Full {
		names = slices.DeleteFunc(slices.Clone(bundledListings), func(name string) bool { return name == agentListing && o.Gateway != nil })
	} else if len(names) == 0 {
		names = []string{smallListing}
	}
	for _, name := range names {
		l, err := o.openListing(name)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(listings, func(other *listing) bool { return other.label == l.label }) {
			return nil, misuse.Errorf("two of the listings are named %s", l.label)
		}
		listings = append(listings, l)
	}
	if (o.Input != nil || o.Expect != nil) && !slices.ContainsFunc(listings, func(l *listing) bool { return !l.bundled }) {
		return nil, misuse.Errorf("--input and --expect are for a listing of your own: give it with --listing")
	}
	return listings, nil
}

func (o *Options) openListing(name string) (*listing, error) {
	if name == agentListing && o.Gateway != nil {
		return nil, misuse.Errorf("the agent listing calls the benchmark's own model and tool, which a gateway does not offer: run it without --gateway")
	}
	if slices.Contains(bundledListings, name) {
		return openBundled(name)
	}
	l := &listing{label: name, input: o.Input, expect: o.Expect}
	if _, err := os.Stat(name); err != nil && o.Gateway != nil && !strings.ContainsAny(name[:min(len(name), 1)], "./") {
		l.name = name
	} else if err != nil {
		return nil, misuse.Errorf("the listing %q is not one of %s, nor a bundle: %w", name, strings.Join(bundledListings, ", "), err)
	} else {
		var source bytes.Buffer
		info, err := bundle.Pack(&source, name)
		if err != nil {
			return nil, err
		}
		l.label, l.source, l.manifest = info.Manifest.Name, source.Bytes(), info.Manifest
		if l.input == nil && l.manifest.Selftest != nil {
			l.input = l.manifest.Selftest.Input
		}
	}
	if l.input == nil {
		l.input = json.RawMessage(`{}`)
	}
	return l, nil
}

func openBundled(name string) (*listing, error) {
	files, err := fs.Sub(bundledFiles, "listings/"+name)
	if err != nil {
		return nil, err
	}
	var archive, source bytes.Buffer
	writer := tar.NewWriter(&archive)
	if err := errors.Join(writer.AddFS(files), writer.Close()); err != nil {
		return nil, err
	}
	info, err := bundle.Canonicalize(&source, &archive)
	if err != nil {
		return nil, err
	}
	return &listing{label: name, bundled: true, source: source.Bytes(), manifest: info.Manifest}, nil
}

// withManifestKeys returns a bundle whose manifest has other values for some of its top-level keys.
func withManifestKeys(source []byte, values map[string]any) ([]byte, error) {
	var out bytes.Buffer
	reader, writer := tar.NewReader(bytes.NewReader(source)), tar.NewWriter(&out)
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			err = writer.Close()
			return out.Bytes(), err
		} else if err != nil {
			return nil, err
		}
		content, err := io.ReadAll(reader)
		if err == nil && header.Name == manifests.FileName {
			content, err = setKeys(content, values)
			header.Size = int64(len(content))
		}
		if err := errors.Join(err, writer.WriteHeader(header)); err != nil {
			return nil, err
		}
		if _, err := writer.Write(content); err != nil {
			return nil, err
		}
	}
}

// setKeys edits a manifest that is known to be valid.
func setKeys(manifest []byte, values map[string]any) ([]byte, error) {
	var document yaml.Node
	manifest, err := text.Clean(manifest)
	if err := errors.Join(err, yaml.Unmarshal(manifest, &document)); err != nil {
		return nil, err
	}
	for pair := range slices.Chunk(document.Content[0].Content, 2) {
		if value, given := values[pair[0].Value]; given {
			if err := pair[1].Encode(value); err != nil {
				return nil, err
			}
		}
	}
	return yaml.Marshal(&document)
}
