import { fromBase64 } from "./base64.js";
import { WebhookError } from "./errors.js";
import type { WebhookEvent } from "./types.js";

const TOLERANCE_SECONDS = 300;
const SIGNATURE = /^v1,([A-Za-z0-9+/]{43}=)$/;

/**
 * Returns the event of a delivery, or throws a WebhookError. The body is exactly as it came.
 * A delivery may be repeated, with the same webhook-id header.
 */
export async function verifyWebhook(
  secret: string,
  headers: Headers | Record<string, string | string[] | undefined>,
  body: string | Uint8Array,
): Promise<WebhookEvent> {
  const raw = fromBase64(secret.trim().replace(/^whsec_/, ""));
  if (raw.length === 0) throw new TypeError('the webhook secret must be "whsec_" and a key in base64');
  const entries = Symbol.iterator in headers ? [...(headers as Headers)] : Object.entries(headers);
  const header = (name: string) => String(entries.find(([key]) => key.toLowerCase() === name)?.[1] ?? "");
  const [id, timestamp] = [header("webhook-id"), header("webhook-timestamp")];
  if (!id || !/^\d+$/.test(timestamp)) throw new WebhookError("it has no webhook-id or webhook-timestamp");
  if (Math.abs(Date.now() / 1000 - Number(timestamp)) > TOLERANCE_SECONDS) {
    throw new WebhookError("its time is more than five minutes from this clock's");
  }
  const text = typeof body === "string" ? body : new TextDecoder().decode(body);
  const signed = new TextEncoder().encode(`${id}.${timestamp}.${text}`);
  const key = await crypto.subtle.importKey("raw", raw, { name: "HMAC", hash: "SHA-256" }, false, ["verify"]);
  // There are several while a secret is being rotated.
  for (const given of header("webhook-signature").split(" ")) {
    const signature = SIGNATURE.exec(given)?.[1];
    if (signature && (await crypto.subtle.verify("HMAC", key, fromBase64(signature), signed))) return JSON.parse(text) as WebhookEvent;
  }
  throw new WebhookError("no signature matches");
}
