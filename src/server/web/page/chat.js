// One chat and its running reply. It knows nothing of the screen, and goes on while another chat is shown.
//
// Its events: "change", "token" (only the running reply grew), "begin" and "end" (of a reply), "saved", and "fork"
// (it has a new id, since another tab changed the stored chat).
import { readChunks, requestReply } from "./api.js";
import { messagesOf, textOf } from "./format.js";
import { keptInTab } from "./kept.js";
import { models, stateOf } from "./models.js";
import { Conflict, writeRecord } from "./store.js";

const SAVE_MILLISECONDS = 5000; // While a reply streams.

export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) =>
    byte.toString(16).padStart(2, "0"),
  ).join("");
}

export class Chat extends EventTarget {
  revision = 0; // Of the record that this tab last read or wrote.
  updated = Date.now();
  model = "";
  system = "";
  settings = {};
  entries = []; // Each has an OpenAI `message`. A reply that was made here has its `outcome` too.

  draft; // What is being typed: {text, images}. In an edit, also the entry that it `replaces`, and the draft `aside`.
  running = null; // {entry, before, begun, controller}
  problem = null; // Why the last request failed.
  unsaved = null; // Why the last save failed.
  removed = false;
  #saves = Promise.resolve();
  #pendingSaves = 0;

  constructor(id, fields = {}) {
    super();
    this.id = id;
    this.draft = { text: keptInTab.get(`draft.${id}`), images: [] };
    Object.assign(this, fields);
  }

  /** Takes over a stored record. */
  adopt({ revision, updated, model, system, settings, entries }) {
    this.update({ revision, updated, model, system, settings, entries });
    return this;
  }

  update(fields) {
    Object.assign(this, fields);
    this.#tell("change");
  }

  get title() {
    const first = this.entries.find(({ message }) => message.role === "user");
    const words = (first ? textOf(first.message) : this.draft.text)
      .slice(0, 1000)
      .trim()
      .replace(/\s+/g, " ");
    return [...words].slice(0, 80).join("") || (first ? "Image" : "New chat");
  }

  get hasDraft() {
    return Boolean(this.draft.text || this.draft.images.length);
  }

  /** Whether this tab holds something of it that the store does not. */
  get isAhead() {
    return Boolean(this.running || this.unsaved || this.#pendingSaves || this.draft.replaces);
  }

  /** Has the typed text outlast a reload. */
  keepDraft() {
    keptInTab.set(`draft.${this.id}`, this.draft.text);
  }

  /** Never fails: `unsaved` says if it did not work. */
  save() {
    ++this.#pendingSaves;
    this.#saves = this.#saves
      .then(() => this.#write())
      .then(
        () => this.#settleSave(null),
        (error) => this.#settleSave(error),
      );
    return this.#saves;
  }

  #settleSave(error) {
    --this.#pendingSaves;
    if (error?.name !== this.unsaved?.name) this.update({ unsaved: error });
    this.#tell("saved");
  }

  async #write() {
    const entries = this.running && !this.running.begun ? this.running.before : this.entries;
    if (this.removed || (!entries.length && !this.revision)) return;
    const { id, title, model, system, settings } = this;
    this.updated = Date.now();
    try {
      await writeRecord({
        id,
        revision: this.revision + 1,
        updated: this.updated,
        title,
        model,
        system,
        settings,
        entries,
      });
      ++this.revision;
    } catch (error) {
      if (!(error instanceof Conflict)) throw error;
      Object.assign(this, { id: newId(), revision: 0 });
      this.#tell("fork", id);
      await this.#write();
    }
  }

  /**
   * Makes the chat `history` and a reply to it. If that fails or is stopped before its first token, the chat is
   * again as it was, and the result is false.
   */
  async reply(history) {
    const entry = { message: { role: "assistant", content: "" }, outcome: {} };
    const running = { entry, before: this.entries, begun: false, controller: new AbortController() };
    this.update({ running, entries: [...history, entry], problem: null });
    let problem = null;
    try {
      await this.#stream(history, running);
    } catch (error) {
      if (!running.controller.signal.aborted) problem = error;
      entry.outcome.finish ??= problem ? "error" : "stopped";
    }
    this.update({ running: null, entries: running.begun ? this.entries : running.before, problem });
    if (running.begun) this.save();
    this.#tell("end");
    return running.begun;
  }

  stop() {
    this.running?.controller.abort();
  }

  async #stream(history, running) {
    const { signal } = running.controller;
    const { message, outcome } = running.entry;
    if (!models.list.length) await models.refresh({ signal });
    const model = models.choose(this.model);
    const fields = {
      ...this.settings,
      model: model?.id,
      messages: messagesOf({ system: this.system, entries: history }),
    };
    const asked = performance.now();
    const response = await models.watch(requestReply(fields, signal));
    const ignored = response.headers.get("X-Ignored-Fields");
    if (ignored) outcome.ignored = ignored;

    let first, saved; // The time of the first chunk, and of the last save.
    await readChunks(response, ({ model: name, choices: [choice], usage }) => {
      const now = performance.now();
      if (choice?.delta.content) message.content += choice.delta.content;
      if (choice?.delta.reasoning_content) {
        message.reasoning_content = (message.reasoning_content ?? "") + choice.delta.reasoning_content;
      }
      if (choice?.finish_reason) outcome.finish = choice.stop_cause ?? choice.finish_reason;
      if (!running.begun) {
        first = now;
        this.#begin(name, (now - asked) / 1000);
      }
      if (usage) countTokens(outcome, usage, (now - first) / 1000);
      if (!(now - saved < SAVE_MILLISECONDS)) {
        saved = now;
        this.save();
      }
      this.#tell("token");
    });
  }

  #begin(name, seconds) {
    const { outcome } = this.running.entry;
    this.running.begun = true;
    this.model = name;
    Object.assign(outcome, { model: name, first_token_seconds: seconds });
    const note = () => (outcome.context_tokens = models.list.find(({ id }) => id === name)?.max_model_len);
    // The model has just been loaded, or the server was restarted with another.
    if (!note() || stateOf(models.choose(name)) !== "loaded") {
      const amend = () => {
        note();
        this.#tell("change");
        this.save();
      };
      models.refresh({ quiet: true }).then(amend, () => {});
    }
    this.#tell("begin");
    this.#tell("change");
  }

  #tell(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}

/** `seconds` count from the first token. */
function countTokens(outcome, usage, seconds) {
  outcome.prompt_tokens = usage.prompt_tokens;
  outcome.completion_tokens = usage.completion_tokens;
  if (usage.prompt_tokens_details) outcome.cached_tokens = usage.prompt_tokens_details.cached_tokens;
  if (seconds > 0 && usage.completion_tokens > 1)
    outcome.tokens_per_second = (usage.completion_tokens - 1) / seconds;
}
