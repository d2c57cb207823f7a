package api

import (
	"testing"

	souk "github.com/soukhq/souk/sdk/go"
)

func TestAnEmptyChoiceIsNotOneThatWasLeftOut(t *testing.T) {
	for body, refused := range map[string]bool{`{"approval": ""}`: true, `{"approval": null}`: false, `{"approval": "never", "pin": ""}`: false, `{}`: false} {
		if err := decodeJSON([]byte(body), &souk.InstallChange{}); (err != nil) != refused {
			t.Errorf("%s: got %v", body, err)
		}
	}
}
