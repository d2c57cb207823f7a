// Keeps a running run's page up to date. The gateway renders every row; this only moves them in.

import { load } from "./load.js";

const INTERVAL_MS = 1000;
const MAX_ROWS = 5000;

/**
 * @param {HTMLElement} timeline
 * @param {HTMLElement} news
 */
function extend(timeline, news) {
  const following = timeline.scrollHeight - timeline.scrollTop - timeline.clientHeight < 40;
  for (const row of [...news.children]) {
    const begun = document.getElementById(row.id);
    if (begun) begun.replaceWith(row);
    else timeline.append(row);
  }
  while (timeline.childElementCount > MAX_ROWS) timeline.firstElementChild?.remove();
  if (following) timeline.scrollTop = timeline.scrollHeight;
}

/** @param {HTMLElement} timeline */
async function follow(timeline) {
  let next = timeline.dataset.next;
  timeline.scrollTop = timeline.scrollHeight;
  while (next) {
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
    const answer = await load(next);
    const away = answer.status === 0 || answer.status >= 500;
    document.getElementById("offline")?.toggleAttribute("hidden", !away);
    if (away) continue;
    const news = answer.responseXML?.getElementById("timeline");
    const status = answer.responseXML?.getElementById("status");
    if (news && status) {
      extend(timeline, news);
      document.getElementById("status")?.replaceWith(status);
    }
    // It is replaced only when it is another, since it may hold an answer that is half typed.
    const [shown, waiting] = [document, answer.responseXML].map((page) => page?.getElementById("waiting"));
    if (waiting && waiting.dataset.wait !== shown?.dataset.wait) shown?.replaceWith(waiting);
    next = news?.dataset.next;
  }
  // The run has ended, or the session has.
  location.reload();
}

const timeline = document.getElementById("timeline");
if (timeline?.dataset.next) void follow(timeline);
