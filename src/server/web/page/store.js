// Chats in IndexedDB, which has room for images where localStorage has 5 MB. docs/web.md describes a record.
import { checkVersion } from "./format.js";

const VERSION = 1;

/** The stored chat is not the one that this tab last saw. */
export class Conflict extends Error {}

/** Tells other tabs the id of a chat that has changed. */
export const otherTabs = new BroadcastChannel("ingot.chats");

const outcomeOf = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

let connection = null;

async function connect() {
  const opening = indexedDB.open("ingot", 1);
  opening.onupgradeneeded = () => {
    // The list of chats is read from this index's keys, so it loads no message or image.
    opening.result.createObjectStore("chats", { keyPath: "id" }).createIndex("listing", ["updated", "title"]);
  };
  const database = await outcomeOf(opening);
  database.onclose = database.onversionchange = () => {
    database.close();
    connection = null;
  };
  return database;
}

/** Returns what `work` does, once its transaction is written. A full disk shows only then. */
async function transact(mode, work) {
  connection ??= connect();
  const transaction = (await connection).transaction("chats", mode);
  const written = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
  const [result] = await Promise.all([work(transaction.objectStore("chats")), written]);
  return result;
}

/** `{id, updated, title}` of each. */
export function listRecords() {
  return transact("readonly", async (chats) => {
    const walk = chats.index("listing").openKeyCursor();
    const found = [];
    for (let cursor = await outcomeOf(walk); cursor; cursor = await outcomeOf(walk)) {
      found.push({ id: cursor.primaryKey, updated: cursor.key[0], title: cursor.key[1] });
      cursor.continue();
    }
    return found;
  });
}

/** Undefined if there is none. */
export async function readRecord(id) {
  const record = await transact("readonly", (chats) => outcomeOf(chats.get(id)));
  if (record) checkVersion(record.version, VERSION);
  return record;
}

/** Its `revision` must be the next after the stored one's. */
export async function writeRecord(record) {
  await transact("readwrite", async (chats) => {
    const stored = await outcomeOf(chats.get(record.id));
    if (stored && (stored.version > VERSION || stored.revision !== record.revision - 1)) throw new Conflict();
    chats.put({ ...record, version: record.version ?? VERSION });
  });
  otherTabs.postMessage(record.id);
}

/** Returns the record, with which `writeRecord` undoes this. */
export async function removeRecord(id) {
  const record = await transact("readwrite", async (chats) => {
    const stored = await outcomeOf(chats.get(id));
    chats.delete(id);
    return stored;
  });
  otherTabs.postMessage(id);
  return record;
}
