// Shows what a turn emits as it comes. Once it has ended, the gateway renders it.

import { load } from "./load.js";

const MAX_SHOWN = 64 << 10;
const RETRY_MS = 2000;

const turns = /** @type {HTMLElement} */ (document.getElementById("turns"));
const form = /** @type {HTMLFormElement} */ (document.getElementById("say"));

/** @param {() => void} change */
function keepInView(change) {
  const following = turns.scrollHeight - turns.scrollTop - turns.clientHeight < 40;
  change();
  if (following) turns.scrollTop = turns.scrollHeight;
}

/**
 * Resolves when the turn has ended, or its stream is refused.
 * @param {HTMLElement} turn
 */
function stream(turn) {
  const text = /** @type {HTMLElement} */ (turn.querySelector(".streamed"));
  const source = new EventSource(turn.dataset.events ?? "");
  let shown = 0;
  source.addEventListener("output", ({ data }) => {
    const more = data.startsWith('"') ? JSON.parse(data) : `${data}\n`;
    turn.querySelector(".waits")?.toggleAttribute("hidden", true);
    turn.querySelector(".badge")?.replaceChildren("running");
    if (shown <= MAX_SHOWN) keepInView(() => text.append(more.slice(0, MAX_SHOWN)));
    shown += more.length;
  });
  source.addEventListener("waiting", () => turn.querySelector(".waits")?.toggleAttribute("hidden", false));
  return new Promise((resolve) => {
    source.addEventListener("end", resolve);
    source.addEventListener("error", () => source.readyState === EventSource.CLOSED && setTimeout(resolve, RETRY_MS));
  }).finally(() => source.close());
}

// Turns end in order, so one stream at a time will do.
async function follow() {
  for (let turn; (turn = turns.querySelector("[data-events]")) instanceof HTMLElement; ) {
    await stream(turn);
    const answer = await load(form.action);
    if (answer.status === 0 || answer.status >= 500) {
      turn.querySelector(".streamed")?.replaceChildren();
      continue;
    }
    // The session has been deleted, or the visitor signed out.
    if (!answer.responseXML?.getElementById(turn.id)) return location.assign(form.action);
    for (const id of [turn.id, "kept"]) {
      const rendered = answer.responseXML.getElementById(id);
      if (rendered) keepInView(() => document.getElementById(id)?.replaceWith(rendered));
    }
  }
}

form.querySelector("textarea")?.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});
turns.scrollTop = turns.scrollHeight;
void follow();
