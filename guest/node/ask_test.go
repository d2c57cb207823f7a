package node

import (
	"testing"

	"github.com/soukhq/souk/guest/guesttest"
	"github.com/soukhq/souk/manifests"
)

func TestAskingStopsTheRunsClock(t *testing.T) {
	got := onHost.Run(t, manifests.Manifest{Entrypoint: "agent.mjs:handler", Settings: guesttest.Answering(t)}, guesttest.Files{"agent.mjs": `
export async function handler(input, { ask, remaining }) {
  const [began, left] = [performance.now(), remaining()];
  const answers = await Promise.all([ask("é"), ask({ n: 1 })]);
  const [counted, took] = [left - remaining(), performance.now() - began];
  return [answers, counted >= 0 && counted <= took - 999, await ask(null).catch((error) => error.reason)];
}`})
	if want := `[[["é"],[{"n":1}]],true,"too_many_waits"]`; got.Result != want {
		t.Errorf("got %s, want %s", got.Result, want)
	}
}

func TestCallingAListing(t *testing.T) {
	got := onHost.Run(t, manifests.Manifest{Entrypoint: "agent.mjs:handler", Settings: guesttest.Answering(t)}, guesttest.Files{"agent.mjs": `
export const handler = async (input, { callListing }) =>
  Promise.all([callListing("acme/echo", ["é"]), callListing("acme/echo"), callListing("acme/other").catch((error) => error.tool)]);`})
	if want := `[["é"],{},"acme/other"]`; got.Result != want {
		t.Errorf("got %s, want %s", got.Result, want)
	}
}
