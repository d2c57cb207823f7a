package python

import (
	"strings"
	"testing"

	"github.com/soukhq/souk/manifests"
)

func TestWhatAHandlerEmitsAndYields(t *testing.T) {
	long := `"` + strings.Repeat("x", 200_000) + `" `
	for source, want := range map[string][2]string{
		"def handler(input, ctx):\n ctx.emit(input)\n yield 'a'\n return {'b': 2}":                                                            {`{"n":1} "a" `, `{"b":2}`},
		"def handler(input):\n state = [1]\n yield state\n state.append(2)":                                                                   {`[1] `, `[1]`},
		"def handler(input):\n yield 1\n return 0":                                                                                            {`1 `, `0`},
		"def handler(input):\n yield from ()":                                                                                                 {``, `null`},
		"import asyncio\nasync def handler(input):\n yield 1\n await asyncio.sleep(0)\n yield 2":                                              {`1 2 `, `2`},
		"async def parts():\n yield 1\nasync def handler(input):\n return parts()":                                                            {`1 `, `1`},
		"def handler(input):\n yield 1\n raise ValueError('no')":                                                                              {`1 `, "ValueError: no"},
		"async def handler(input):\n yield [float('nan')]":                                                                                    {``, "what the handler yielded was refused: nan has no JSON form, at event[0]"},
		"def handler(input):\n yield 'x' * (1 << 20)":                                                                                         {``, "what the handler yielded was refused: it has 1048578 bytes, and an event may have 1048576"},
		"from concurrent.futures import *\ndef handler(input, ctx):\n with ThreadPoolExecutor(8) as p: p.map(ctx.emit, ['x' * 200_000] * 16)": {strings.Repeat(long, 16), `null`},
	} {
		got := onHost.Run(t, manifests.Manifest{Entrypoint: "agent.py:handler"}, files{"agent.py": source})
		if got.Events != want[0] || got.Result != want[1] {
			t.Errorf("%s: got %.99q and %q, want %.99q", source, got.Events, got.Result, want)
		}
	}
}
