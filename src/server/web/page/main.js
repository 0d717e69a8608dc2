// Starts the page, and shows what its address names: "#status", or "#" and the id of a chat.
import { newId } from "./chat.js";
import { chats } from "./chats.js";
import { addImages, focusComposer, showComposer } from "./composer.js";
import { announce, byId, element, patch } from "./dom.js";
import { downloadChat } from "./format.js";
import { hasMarkdown } from "./markdown.js";
import { models, stateOf } from "./models.js";
import { notify } from "./notices.js";
import { showProblems } from "./problems.js";
import { openSettings } from "./settings.js";
import { importChats, showList } from "./sidebar.js";
import { watchStatus } from "./status.js";
import { paintSoon, showTranscript } from "./transcript.js";

let chat = null;
let listening = new AbortController(); // To that chat.

function showModel() {
  const chosen = models.choose(chat.model);
  const label = (model) => (stateOf(model) === "loaded" ? model.id : `${model.id} (${stateOf(model)})`);
  const options = models.list.map((model) => element("option", { value: model.id }, label(model)));
  patch(byId("model"), chosen ? options : [element("option", { value: "" }, "No model")]);
  byId("model").value = chosen?.id ?? "";
  byId("model").disabled = !chosen || Boolean(chat.running);
  byId("other-model").hidden = !chosen || !chat.model || !chat.entries.length || chosen.id === chat.model;
  byId("other-model").textContent = `This chat was with ${chat.model}. It goes on with ${chosen?.id}.`;
}

function showChat() {
  if (!chat) return;
  showModel();
  showTranscript(chat);
  showProblems(chat);
  showComposer(chat);
  byId("export").disabled = !chat.entries.length;
  if (location.hash !== "#status") document.title = chat.entries.length ? `${chat.title} – ingot` : "ingot";
}

function switchTo(next) {
  listening.abort();
  listening = new AbortController();
  chat = next;
  const listeners = {
    change: showChat,
    token: paintSoon,
    begin: () => announce("The reply has begun"),
    end: () => announce("The reply has ended"),
    fork: ({ detail: oldId }) =>
      location.hash === `#${oldId}` && history.replaceState(null, "", `#${chat.id}`),
  };
  for (const [type, listener] of Object.entries(listeners)) chat.addEventListener(type, listener, listening);
}

async function route() {
  if (!/^#\w+$/.test(location.hash)) history.replaceState(null, "", `#${newId()}`);
  const { hash } = location;
  const isStatus = hash === "#status";
  try {
    const next = isStatus ? null : await chats.open(hash.slice(1));
    if (hash !== location.hash) return;
    if (next) switchTo(next);
  } catch (error) {
    notify(`That chat cannot be opened: ${error.message}.`);
    return location.replace(`#${chat?.id ?? newId()}`);
  }
  byId("unstarted").hidden = true;
  byId("app").hidden = false;
  byId("main").className = isStatus ? "shows-status" : "shows-chat";
  watchStatus(isStatus);
  showList();
  if (isStatus) {
    document.title = "Status – ingot";
    byId("status-title").focus();
  } else {
    showChat();
    if (!byId("notices").contains(document.activeElement)) focusComposer();
  }
}

async function connect() {
  try {
    await models.refresh();
  } catch (error) {
    const notice = notify(error.message, {
      [error.code === "no_key" ? "Enter the key" : "Try again"]: connect,
    });
    notice.classList.add("of-chat"); // The status view says so itself.
    models.addEventListener("change", () => notice.remove(), { once: true });
  }
}

byId("model").onchange = ({ target }) => {
  chat.update({ model: target.value });
  chat.save();
};
byId("export").onclick = () => downloadChat(chat);
byId("open-settings").onclick = () => openSettings(chat);

addEventListener("keydown", (event) => {
  const isForOther =
    event.isComposing || document.querySelector("dialog[open]") || event.target.closest("nav");
  if (event.key === "Escape" && !isForOther) chat?.stop();
});

// Left to itself, the browser would leave the page for a file that is dropped.
const hasFiles = (event) => event.dataTransfer.types.includes("Files");
addEventListener("dragover", (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  byId("composer").classList.add("target");
});
addEventListener("dragleave", () => byId("composer").classList.remove("target"));
addEventListener("drop", (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  byId("composer").classList.remove("target");
  const files = [...event.dataTransfer.files];
  const isChat = ({ name }) => /\.json$/i.test(name);
  if (location.hash !== "#status") addImages(files.filter((file) => !isChat(file)));
  importChats(files.filter(isChat));
});

addEventListener("hashchange", route);
models.addEventListener("change", showChat);
byId("credit").hidden = !hasMarkdown;
if (!hasMarkdown)
  notify("This ingot was built without the library marked, so Markdown is shown as plain text.");
await route();
connect();
