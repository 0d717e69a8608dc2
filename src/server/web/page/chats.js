// All chats: those in the store, and those that this tab has open. Its event "change" says that the list has.
import { Chat, newId } from "./chat.js";
import { readChat, writeChat } from "./format.js";
import { keptInBrowser } from "./kept.js";
import { notify } from "./notices.js";
import { listRecords, otherTabs, readRecord, removeRecord, writeRecord } from "./store.js";

/** Has new chats start with this one's model, system prompt and settings. False if the browser refused. */
export function keepAsDefault({ model, system, settings }) {
  return keptInBrowser.set("defaults", writeChat({ model, system, settings, entries: [] }));
}

function defaults() {
  try {
    return readChat(keptInBrowser.get("defaults") || "[]");
  } catch (error) {
    notify(`The settings for new chats are not used: ${error.message}.`);
    return {};
  }
}

class Chats extends EventTarget {
  #open = new Map();

  constructor() {
    super();
    otherTabs.onmessage = ({ data: id }) => this.#follow(id).finally(() => this.#changed());
    addEventListener("beforeunload", (event) => {
      if (this.#all.some((chat) => chat.running || chat.unsaved)) event.preventDefault();
    });
    // A phone may end a hidden tab without warning.
    document.addEventListener("visibilitychange", () => {
      if (document.hidden) for (const chat of this.#all) if (chat.running?.begun) chat.save();
    });
  }

  get #all() {
    return [...this.#open.values()];
  }

  /** `{id, title}` of each, the latest first. */
  async list() {
    const stored = await listRecords().catch(() => []); // Saving says what is wrong.
    const held = this.#all.filter((chat) => chat.entries.length || chat.hasDraft);
    const byId = new Map([...stored, ...held].map((chat) => [chat.id, chat]));
    return [...byId.values()].sort((one, other) => other.updated - one.updated);
  }

  /** An id that is not stored gives an empty chat. Throws if the record is from a newer release. */
  async open(id) {
    if (this.#open.has(id)) return this.#open.get(id);
    const record = await readRecord(id).catch((error) => {
      if (!(error instanceof DOMException)) throw error; // Otherwise there is no store.
    });
    return this.#open.get(id) ?? this.#hold(record ? new Chat(id).adopt(record) : new Chat(id, defaults()));
  }

  /** Makes and saves a chat of `{model, system, settings, entries}`. */
  add(fields) {
    const chat = this.#hold(new Chat(newId(), fields));
    chat.save();
    return chat;
  }

  /** Returns a function that brings it back. */
  async remove(id) {
    const chat = this.#open.get(id);
    if (chat) chat.removed = true;
    chat?.stop();
    await chat?.save(); // Which now writes nothing, but waits for earlier saves.
    const record = await removeRecord(id).catch((error) => {
      if (chat?.revision === 0) return; // It never was stored.
      if (chat) chat.removed = false;
      throw error;
    });
    this.#open.delete(id);
    this.#changed();
    return async () => {
      if (chat) {
        chat.removed = false;
        this.#open.set(id, chat);
        await chat.save();
      } else if (record) {
        await writeRecord(record);
      }
      this.#changed();
    };
  }

  #hold(chat) {
    this.#open.set(chat.id, chat);
    for (const type of ["saved", "end"]) chat.addEventListener(type, () => this.#changed());
    chat.addEventListener("fork", ({ detail: oldId }) => {
      this.#open.delete(oldId);
      this.#open.set(chat.id, chat);
      notify("Another tab changed this chat at the same time. Both versions are kept, as two chats.");
    });
    return chat;
  }

  /** Takes over what another tab saved. A chat that is ahead here stays as it is, and forks when it is saved. */
  async #follow(id) {
    const chat = this.#open.get(id);
    if (!chat) return;
    const record = await readRecord(id);
    if (chat.isAhead) return;
    if (!record) chat.adopt({ ...chat, revision: 0, entries: [] });
    else if (record.revision > chat.revision) chat.adopt(record);
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}

export const chats = new Chats();
