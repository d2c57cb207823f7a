package auditlog

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"
	"unicode/utf16"

	"github.com/soukhq/souk/gateway/internal/records"
)

const saltSize = 32

func newEntry(kind, subject string, body any) (e records.LogEntry, err error) {
	e = records.LogEntry{Kind: kind, Subject: subject, LoggedAt: time.Now(), Salt: make([]byte, saltSize)}
	rand.Read(e.Salt)
	e.Body, err = encode(body)
	e.Digest = digest(&e)
	return e, err
}

// leaf is what the tree has of an entry. Package souk checks receipts against the same.
func leaf(e *records.LogEntry) []byte {
	return fmt.Appendf(nil, "souk log entry v%d\n%s\n%s\n%d\n%x\n", format, e.Kind, e.Subject, e.LoggedAt.UnixMicro(), e.Digest)
}

// encode gives compact JSON with sorted keys, in printable ASCII: a form that a reformatted receipt can be brought back to.
func encode(body any) ([]byte, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var unordered any
	if err := decoder.Decode(&unordered); err != nil {
		return nil, err
	}
	data, err = json.Marshal(unordered)
	if !slices.ContainsFunc(data, func(b byte) bool { return b > '~' }) {
		return data, err
	}
	escaped := make([]byte, 0, len(data))
	for _, unit := range utf16.Encode([]rune(string(data))) {
		if unit > '~' {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		} else {
			escaped = append(escaped, byte(unit))
		}
	}
	return escaped, err
}

func digest(e *records.LogEntry) []byte {
	sum := sha256.Sum256(slices.Concat(e.Salt, e.Body))
	return sum[:]
}

// intact reports whether an entry's body is the one that its leaf commits to.
func intact(e *records.LogEntry) bool {
	return len(e.Salt) == saltSize && bytes.Equal(digest(e), e.Digest)
}
