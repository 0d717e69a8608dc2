// The server's public routes. Every failure becomes an `ApiError` whose message is a sentence for the user.
import { apiKey, askForKey } from "./key.js";

export class ApiError extends Error {
  constructor(message, code = null) {
    super(message);
    this.code = code;
  }
}

/** `error` is OpenAI's error object. */
function refusal({ message, code }) {
  const sentence = message[0].toUpperCase() + message.slice(1) + (/[.?!]$/.test(message) ? "" : ".");
  return new ApiError(sentence, code);
}

async function readRefusal(response) {
  const error = (await response.json().catch(() => null))?.error;
  if (typeof error?.message === "string" && error.message) return refusal(error);
  return new ApiError(
    `The server, or a proxy before it, answered ${response.status} ${response.statusText}`.trim() + ".",
  );
}

/** Asks for the key, and tries again, for as long as the server wants one. Not so if `quiet`. */
export async function request(path, { body, signal, quiet = false } = {}) {
  for (;;) {
    const key = apiKey;
    const headers = {
      ...(key && { Authorization: `Bearer ${key}` }),
      ...(body && { "Content-Type": "application/json" }),
    };
    const options = { method: body ? "POST" : "GET", headers, body, signal, cache: "no-store" };
    const response = await fetch(path, options).catch(() => {
      throw new ApiError("The server cannot be reached. Is it still running?");
    });
    if (response.ok) return response;
    if (response.status !== 401) throw await readRefusal(response);
    if (key === apiKey && (quiet || !(await askForKey())))
      throw new ApiError("The server needs its key.", "no_key");
  }
}

/** Past this the server closes the connection, and a browser may not show its reason. */
const MOST_BODY_BYTES = 32 << 20;

/** Returns once the server has accepted the request. */
export function requestReply(fields, signal) {
  const stream_options = { include_usage: true, continuous_usage_stats: true };
  const body = new Blob([JSON.stringify({ ...fields, stream: true, stream_options })]);
  if (body.size > MOST_BODY_BYTES) {
    throw new ApiError(
      "With its images, the chat is past the server's limit of 32 MiB.",
      "request_too_large",
    );
  }
  return request("v1/chat/completions", { body, signal });
}

/** Calls `take` with each chunk of a stream. `EventSource` cannot send a body or a key. */
export async function readChunks(response, take) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new ApiError("The connection was lost before the reply ended.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw refusal(chunk.error);
      take(chunk);
    }
  }
}
