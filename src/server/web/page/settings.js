// The dialog for a chat's system prompt and sampling. A field that is left empty is not sent.
import { keepAsDefault } from "./chats.js";
import { byId } from "./dom.js";
import { checkSettings } from "./format.js";
import { notify } from "./notices.js";

const dialog = byId("settings");
const form = byId("settings-form");
const { system, others, lasting } = form.elements;
const fields = [...form.querySelectorAll("input[type=number], select")];
const read = (field) => (field.type === "number" ? field.valueAsNumber : field.value);
let chat;

export function openSettings(shown) {
  chat = shown;
  form.reset();
  system.value = chat.system;
  const rest = { ...chat.settings };
  for (const field of fields.filter(({ name }) => name in rest)) {
    field.value = rest[field.name];
    // An imported value that the field cannot hold stays among the others.
    if (field.validity.valid && read(field) === rest[field.name]) delete rest[field.name];
    else field.value = "";
  }
  others.value = Object.keys(rest).length ? JSON.stringify(rest) : "";
  byId("settings-problem").textContent = "";
  dialog.showModal();
}

function readSettings() {
  let settings;
  try {
    settings = JSON.parse(others.value.trim() || "{}");
  } catch (error) {
    throw new Error(`the other fields are not JSON (${error.message})`);
  }
  checkSettings(settings);
  for (const field of fields.filter(({ value }) => value)) {
    if (field.name in settings) throw new Error(`'${field.name}' is also among the other fields`);
    settings[field.name] = read(field);
  }
  checkSettings(settings);
  return settings;
}

form.querySelector(".cancel").onclick = () => dialog.close();
form.onsubmit = (event) => {
  event.preventDefault();
  try {
    chat.update({ settings: readSettings(), system: system.value.trim() && system.value });
  } catch (error) {
    byId("settings-problem").textContent = `Not saved: ${error.message}.`;
    return;
  }
  chat.save();
  if (lasting.checked && !keepAsDefault(chat))
    notify("The browser refused to store the settings for new chats.");
  dialog.close();
};
