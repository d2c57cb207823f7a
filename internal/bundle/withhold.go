package bundle

import (
	"bytes"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/manifests"
)

// maxSearched is how much of a file is searched for credentials.
const maxSearched = 8 << 20

// Credential is one that was kept out of a bundle.
type Credential struct {
	Path string `json:"path"`
	// Reason says what gave it away. It never quotes the file.
	Reason string `json:"reason"`
	// Partial means that the file is in the bundle, without the credential.
	Partial bool `json:"partial,omitempty"`
}

// withholdCredentials takes out those that the manifest does not ask for. It refuses a bundle
// that has one in its code, or in a file that the build reads: the agent would be broken without that.
func withholdCredentials(entries []entry, info *Info) ([]entry, error) {
	manifest, err := indexFiles(entries).manifest()
	if err != nil {
		return nil, err
	}
	asked := func(e entry) bool {
		return e.folder || slices.ContainsFunc(manifest.AllowCredentials, func(p string) bool { return strings.HasPrefix(e.path+"/", p+"/") })
	}
	// A link and its target are one file, under whichever name gives it away.
	named := map[*node]bool{}
	for _, e := range entries {
		if !asked(e) && e.path != manifest.InputSchema && e.path != manifest.OutputSchema && secretPaths.MatchString(strings.ToLower(e.path)) {
			named[e.source] = true
		}
	}
	ignores, err := readGitIgnores(entries)
	if err != nil {
		return nil, err
	}
	var kept []entry
	for _, e := range entries {
		var found *Credential
		switch {
		case asked(e):
		case named[e.source]:
			found = &Credential{Path: e.path, Reason: "files of its name hold credentials"}
		default:
			if found, err = searchFile(&e, manifest, ignores); err != nil {
				return nil, err
			}
		}
		if found != nil {
			info.Credentials = append(info.Credentials, *found)
		}
		if found == nil || found.Partial {
			kept = append(kept, e)
		} else {
			info.Excluded = append(info.Excluded, e.path)
		}
	}
	slices.Sort(info.Excluded)
	return withoutEmptyFolders(kept), nil
}

// searchFile looks into a file. It mends npm's settings in place.
func searchFile(e *entry, manifest *manifests.Manifest, ignores gitIgnores) (found *Credential, err error) {
	data, err := readStart(e.content)
	if err != nil {
		return nil, err
	}
	if slices.Contains(registryFiles, path.Base(e.path)) {
		if rest := withoutLogins(data); len(rest) < len(data) {
			data, e.content = rest, inMemory(rest)
			found = &Credential{Path: e.path, Reason: "it holds a registry's login", Partial: true}
		}
	}
	what, line := findSecret(e.path, data)
	if what == "" && ignores.covers(e.path) {
		what, line = findPassword(e.path, data)
	}
	if what == "" {
		return found, nil
	}
	isCode := slices.Contains(codeExtensions, path.Ext(e.path)) && !testFiles.MatchString(e.path)
	if isCode || e.path == manifests.FileName || e.path == manifest.InputSchema || e.path == manifest.OutputSchema || dependencyFiles.MatchString(e.path) {
		return nil, invalid("%q has %s on line %d, which anyone who runs the agent might read. Take it out (`souk secret set --publisher` stores a key), "+
			"or list the file in %s. To upload it all the same, add it to allow_credentials in %s", e.path, what, line, ignoreFile, manifests.FileName)
	}
	return &Credential{Path: e.path, Reason: fmt.Sprintf("it has %s on line %d", what, line)}, nil
}

// readStart returns the text that a file begins with, or nothing if it is not text.
func readStart(file content) ([]byte, error) {
	reader, err := file.open()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	data, err := io.ReadAll(blamingReader{io.LimitReader(reader, min(file.size, maxSearched))})
	if err != nil {
		return nil, err
	}
	if clean, err := text.Clean(data); err == nil {
		return clean, nil
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, nil
	}
	return data, nil // credentials are ASCII, whatever the code page
}

func withoutEmptyFolders(entries []entry) (kept []entry) {
	for _, e := range slices.Backward(entries) {
		if !e.folder || len(kept) > 0 && strings.HasPrefix(kept[len(kept)-1].path, e.path+"/") {
			kept = append(kept, e)
		}
	}
	slices.Reverse(kept)
	return kept
}
