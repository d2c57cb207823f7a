package serving

import (
	"strings"
	"testing"
)

func TestATokenKeepsItsSpaces(t *testing.T) {
	var got []string
	for e := range serverSentEvents(strings.NewReader("data: 1\n\ndata:  42\n\ndata: true \n\ndata:  \n\ndata:  {}\n\n"), 100) {
		got = append(got, string(e.value()))
	}
	if all := strings.Join(got, "|"); all != `1|" 42"|"true "|" "| {}` {
		t.Errorf("got %s", all)
	}
}
