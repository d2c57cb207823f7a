// Shows what a run emits, as it comes: strings as one text, and any other value as a line of JSON.

const MAX_LENGTH = 200_000;
// As the gateway does for the rest of the page, this makes text of terminal escapes and direction overrides.
const HIDDEN = /[^\P{Cc}\n\t]|[\p{Bidi_Control}\u2028\u2029]/gu;

/**
 * @param {HTMLElement} panel
 * @param {HTMLElement} pre
 */
function follow(panel, pre) {
  let [text, after, drawing, ended] = ["", "0", false, false];
  /** @type {EventSource | undefined} */
  let source;

  function draw() {
    const following = pre.scrollHeight - pre.scrollTop - pre.clientHeight < 40;
    [pre.textContent, panel.hidden, drawing] = [text, false, false];
    if (following && panel.dataset.live) pre.scrollTop = pre.scrollHeight;
  }

  /** @param {MessageEvent<string>} event */
  function add({ data, lastEventId }) {
    const piece = data.startsWith('"') ? JSON.parse(data) : `${/^$|\n$/.test(text.slice(-1)) ? "" : "\n"}${data}\n`;
    text += piece.replace(HIDDEN, (/** @type {string} */ c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
    after = lastEventId;
    if (text.length > 2 * MAX_LENGTH) {
      text = text.slice(-MAX_LENGTH);
      document.getElementById("emitted-cut")?.removeAttribute("hidden");
    }
    if (!drawing) requestAnimationFrame(draw);
    drawing = true;
  }

  // A browser has only six connections to a gateway, so a tab that nobody sees gives up its own.
  function connect() {
    source?.close();
    if (ended || document.hidden) return;
    source = new EventSource(`${panel.dataset.events}?after=${after}`);
    source.addEventListener("output", add);
    source.addEventListener("end", () => {
      ended = true;
      source?.close();
    });
  }

  document.addEventListener("visibilitychange", connect);
  connect();
}

const panel = document.getElementById("emitted");
const pre = panel?.querySelector("pre");
if (panel && pre) follow(panel, pre);
