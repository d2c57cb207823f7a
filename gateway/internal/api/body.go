package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/soukhq/souk/gateway/internal/inflight"
)

const smallBody = inflight.Small

// limitedBody refuses a body past a limit: at once if the client states its length.
func limitedBody(c *call, limit int64) (io.Reader, error) {
	if c.Request.ContentLength > limit {
		return nil, &http.MaxBytesError{Limit: limit}
	}
	return http.MaxBytesReader(c.Writer, c.Request.Body, limit), nil
}

// readJSON decodes a body strictly, so that a misspelt field is not silently ignored. An empty body is {}.
func readJSON[T any](c *call) (T, error) { return readJSONUpTo[T](c, smallBody) }

func readJSONUpTo[T any](c *call, limit int64) (into T, err error) {
	body, err := limitedBody(c, limit)
	if err != nil {
		return into, err
	}
	data, err := io.ReadAll(arrival{body})
	if err == nil {
		err = decodeJSON(data, &into)
	}
	return into, err
}

func decodeJSON(data []byte, into any) error {
	// RFC 8259 wants UTF-8, and lets a reader ignore a byte order mark.
	if data = bytes.TrimPrefix(data, []byte("\ufeff")); !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return invalid("the body is not text: send JSON in UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	var mistyped *json.UnmarshalTypeError
	switch err := decoder.Decode(into); {
	case errors.Is(err, io.EOF):
		return nil
	case errors.As(err, &mistyped) && mistyped.Field == "", string(bytes.TrimSpace(data)) == "null":
		return invalid("the body must be a JSON object")
	case errors.As(err, &mistyped):
		return invalid("the field %q cannot be a JSON %s", mistyped.Field, mistyped.Value)
	case err != nil:
		return invalid("the body is not the expected JSON: %.200s", strings.TrimPrefix(err.Error(), "json: "))
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return invalid("the body goes on after its JSON object")
	}
	return refuseEmptyChoices(data, reflect.TypeOf(into).Elem())
}

// refuseEmptyChoices keeps a caller's unset variable from passing for a choice that was left out, whose default may be the laxest.
func refuseEmptyChoices(data []byte, body reflect.Type) error {
	if body.Kind() != reflect.Struct {
		return nil
	}
	for field := range body.Fields() {
		name, optional := strings.CutSuffix(field.Tag.Get("json"), ",omitempty")
		if isChoice := field.Type.Kind() == reflect.String && field.Type.PkgPath() != ""; isChoice && optional {
			var given map[string]json.RawMessage
			if json.Unmarshal(data, &given) == nil && string(given[name]) == `""` {
				return invalid("the field %q is empty: give one of its values, or leave it out", name)
			}
		}
	}
	return nil
}
