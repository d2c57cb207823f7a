package python

import (
	"testing"

	"github.com/soukhq/souk/guest/guesttest"
	"github.com/soukhq/souk/manifests"
)

func TestAskingStopsTheRunsClock(t *testing.T) {
	got := onHost.Run(t, manifests.Manifest{Entrypoint: "agent.py:handler", Settings: guesttest.Answering(t)}, files{"agent.py": `
import asyncio, time
async def handler(input, ctx):
    began, left = time.monotonic(), ctx.remaining()
    answers = await asyncio.gather(ctx.aask("é"), ctx.aask({"n": 1}))
    counted, took = left - ctx.remaining(), time.monotonic() - began
    try:
        ctx.ask(None)
    except ctx.ToolError as error:
        return [answers, 0 <= counted <= took - 1, error.reason]
`})
	if want := `[[["é"],[{"n":1}]],true,"too_many_waits"]`; got.Result != want {
		t.Errorf("got %s, want %s", got.Result, want)
	}
}

func TestCallingAListing(t *testing.T) {
	got := onHost.Run(t, manifests.Manifest{Entrypoint: "agent.py:handler", Settings: guesttest.Answering(t)}, files{"agent.py": `
async def handler(input, ctx):
    return [await ctx.acall_listing("acme/echo", ["é"]), ctx.call_listing("acme/echo"), ctx.call_listing("acme/echo", 0)]
`})
	if want := `[["é"],{},0]`; got.Result != want {
		t.Errorf("got %s, want %s", got.Result, want)
	}
}
