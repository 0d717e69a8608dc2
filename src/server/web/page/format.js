// A chat's file, which `ingot run` reads and writes too: {version, model, messages, settings}.

const VERSION = 1;

/** Fields of a request that the page sets itself, or whose results it cannot show. */
const RESERVED = ["model", "messages", "stream", "stream_options", "n", "tools"];

const NUMBERS = [
  ...["temperature", "top_p", "top_k", "min_p", "max_tokens", "seed", "reasoning_budget"],
  ...["repetition_penalty", "presence_penalty", "frequency_penalty"],
];
const ROLES = ["system", "developer", "user", "assistant", "tool", "function"];

const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

function check(isRight, fault) {
  if (!isRight) throw new Error(fault);
}

export function checkVersion(version, newest) {
  check(
    Number.isInteger(version) && version > 0,
    `its version is ${JSON.stringify(version)}, and must be a whole number`,
  );
  check(version <= newest, `it has version ${version}, and this ingot reads up to version ${newest}`);
}

export function checkSettings(settings) {
  check(isObject(settings), "the settings must be a JSON object");
  for (const name of RESERVED) check(!(name in settings), `'${name}' cannot be a setting`);
  for (const name of NUMBERS) check(typeof (settings[name] ?? 0) === "number", `'${name}' must be a number`);
  const { seed } = settings;
  check(
    !Number.isInteger(seed) || Number.isSafeInteger(seed),
    "the seed is past 2^53, which a browser cannot hold exactly",
  );
}

function checkMessage(message, index) {
  const where = `messages[${index}]`;
  check(
    isObject(message) && typeof message.role === "string",
    `${where} must be an object with a string 'role'`,
  );
  check(
    ROLES.includes(message.role),
    `${where} has the role "${message.role.slice(0, 40)}", and not system, user, assistant or tool`,
  );
  const { content, reasoning_content, tool_calls } = message;
  check(typeof (reasoning_content ?? "") === "string", `${where}.reasoning_content must be a string`);
  check(Array.isArray(tool_calls ?? []), `${where}.tool_calls must be an array`);
  check(content != null || message.role === "assistant", `${where} has no 'content'`);
  if (typeof (content ?? "") === "string") return;
  check(Array.isArray(content), `${where}.content must be a string or an array of parts`);
  content.forEach((part, i) => {
    check(
      typeof (textOfPart(part) ?? imageOfPart(part)) === "string",
      `${where}.content[${i}] is neither a text nor an image`,
    );
  });
}

function textOfPart(part) {
  if (typeof part === "string") return part;
  return ["text", "refusal"].includes(part?.type) ? part[part.type] : undefined;
}

function imageOfPart(part) {
  return ["image_url", "image"].includes(part?.type) ? (part[part.type]?.url ?? part[part.type]) : undefined;
}

const partsOf = ({ content }) => [content ?? []].flat();
export const textOf = (message) =>
  partsOf(message)
    .flatMap((part) => textOfPart(part) ?? [])
    .join("\n");
export const imagesOf = (message) => partsOf(message).flatMap((part) => imageOfPart(part) ?? []);

export function userMessage(text, images) {
  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  if (text) parts.push({ type: "text", text });
  return { role: "user", content: images.length ? parts : text };
}

/** OpenAI's messages, of a chat's system prompt and entries. */
export function messagesOf({ system, entries }) {
  return [...(system ? [{ role: "system", content: system }] : []), ...entries.map(({ message }) => message)];
}

export function writeChat(chat) {
  const file = { version: VERSION, model: chat.model, messages: messagesOf(chat), settings: chat.settings };
  return JSON.stringify(file, null, 2) + "\n";
}

/** Gives `{model, system, settings, entries}`, or throws with the cause. */
export function readChat(text) {
  let json;
  try {
    json = JSON.parse(text);
  } catch (error) {
    throw new Error(`it is not JSON (${error.message})`);
  }
  const file = Array.isArray(json) ? { messages: json } : json;
  check(isObject(file), "it is neither a chat nor an array of messages");
  checkVersion(file.version ?? VERSION, VERSION);
  check(Array.isArray(file.messages), "it has no array 'messages'");
  const unknown = Object.keys(file).find(
    (name) => !["version", "model", "messages", "settings"].includes(name),
  );
  check(
    unknown === undefined,
    `'${unknown}' is no part of a chat, which has version, model, messages and settings`,
  );
  check(typeof (file.model ?? "") === "string", "'model' must be a string");
  checkSettings(file.settings ?? {});
  file.messages.forEach(checkMessage);

  const [first] = file.messages;
  const isPlainSystem =
    first?.role === "system" && typeof first.content === "string" && Object.keys(first).length === 2;
  const system = isPlainSystem ? first.content : "";
  const entries = file.messages.slice(system ? 1 : 0).map((message) => ({ message }));
  return { model: file.model ?? "", system, settings: file.settings ?? {}, entries };
}

/** Windows' programs may save a text as UTF-16, which then starts with a byte order mark. */
export async function readChatFile(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "UTF-16LE", "254,255": "UTF-16BE" }[bytes.subarray(0, 2).join()] ?? "UTF-8";
  let text;
  try {
    text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw new Error(`it is not text in ${encoding}`);
  }
  return readChat(text);
}

export function downloadChat(chat) {
  const name =
    chat.title
      .toLowerCase()
      .match(/[\p{L}\p{M}\p{N}]+/gu)
      ?.slice(0, 6)
      .join("-") ?? "chat";
  const href = URL.createObjectURL(new Blob([writeChat(chat)], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: `${name}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
