package node

import (
	"strings"
	"testing"

	"github.com/soukhq/souk/guest/guesttest"
)

func TestWhatAHandlerEmitsAndYields(t *testing.T) {
	for source, want := range map[string][2]string{
		`function* (input, { emit }) { emit(input); yield "a"; return { b: 2 }; }`: {`{"n":1} "a" `, `{"b":2}`},
		`async function* () { const state = [1]; yield state; state.push(2); }`:    {`[1] `, `[1]`},
		`async function* () { yield 1; return null; }`:                             {`1 `, `null`},
		`async () => ReadableStream.from(["a", "b"])`:                              {`"a" "b" `, `"b"`},
		`(_, ctx) => ctx.emit("x".repeat(200000))`:                                 {`"` + strings.Repeat("x", 200_000) + `" `, `null`},
		`function* () { yield 1; throw new Error("no"); }`:                         {`1 `, `Error: no`},
		`function* () { yield [NaN]; }`:                                            {``, `what the handler yielded was refused: event[0] is NaN, which has no JSON form`},
	} {
		got := onHost.Run(t, manifest("agent.mjs:handler"), guesttest.Files{"agent.mjs": "export const handler = " + source})
		if got.Events != want[0] || got.Result != want[1] {
			t.Errorf("%s: got %.99q and %q, want %.99q", source, got.Events, got.Result, want)
		}
	}
}
