// The server's API key, and the dialog that asks for it.
import { byId } from "./dom.js";
import { keptInBrowser, keptInTab } from "./kept.js";

export let apiKey = keptInTab.get("key") || keptInBrowser.get("key");

export function keepKey(key, lasting = false) {
  apiKey = key;
  keptInTab.set("key", key);
  keptInBrowser.set("key", lasting ? key : "");
}

const dialog = byId("key");
const form = byId("key-form");
let answer = null; // Shared by all requests that wait for it.

/** Resolves to whether a key was given. */
export function askForKey() {
  answer ??= new Promise((resolve) => {
    byId("key-problem").textContent = apiKey ? "The server refused that key." : "";
    form.elements.key.value = "";
    dialog.returnValue = "";
    dialog.onclose = () => {
      answer = null;
      resolve(dialog.returnValue === "given");
    };
    dialog.showModal();
  });
  return answer;
}

form.querySelector(".cancel").onclick = () => dialog.close();
form.onsubmit = (event) => {
  event.preventDefault();
  const key = form.elements.key.value.trim();
  if (/^[!-~]+$/.test(key)) {
    keepKey(key, form.elements.lasting.checked);
    dialog.close("given");
  } else {
    byId("key-problem").textContent = "A key has only ASCII letters, digits and signs, and no spaces.";
  }
};
