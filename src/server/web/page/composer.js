// The box in which a message is typed or edited. Its content is the `draft` of the chat that is shown.
import { byId, element, iconButton } from "./dom.js";
import { imagesOf, textOf, userMessage } from "./format.js";
import { picture, readImage } from "./images.js";
import { notify } from "./notices.js";
import { goToEnd } from "./scroll.js";

const box = byId("message");
const hasTouchKeyboard = matchMedia("(pointer: coarse)");
let chat;
let shownImages;
let imagesBeingRead = Promise.resolve();

export function showComposer(shown) {
  chat = shown;
  const { text, images, replaces } = chat.draft;
  if (box.value !== text) box.value = text;
  byId("editing").hidden = !replaces;
  const hadFocus = [byId("send"), byId("stop")].includes(document.activeElement);
  byId("stop").hidden = !chat.running;
  byId("send").hidden = Boolean(chat.running);
  if (images !== shownImages) byId("attachments").replaceChildren(...images.map(attachment));
  shownImages = images;
  fit();
  if (hadFocus) focusComposer();
}

/** Not on a phone, where the keyboard would cover half of the chat. */
export function focusComposer() {
  if (!hasTouchKeyboard.matches) box.focus();
}

function fit() {
  byId("send").disabled = !chat.draft.text.trim() && !chat.draft.images.length;
  box.style.height = "0";
  box.style.height = `${box.scrollHeight}px`;
}

function setDraft(owner, draft) {
  owner.update({ draft });
  owner.keepDraft();
}

function attachment(url, index) {
  const click = () => {
    setDraft(chat, { ...chat.draft, images: chat.draft.images.filter((_, i) => i !== index) });
    focusComposer();
  };
  return element("li", {}, [picture(url), iconButton("close", `Remove image ${index + 1}`, { click })]);
}

export function addImages(files) {
  const owner = chat;
  for (const file of files) {
    imagesBeingRead = imagesBeingRead
      .then(() => readImage(file))
      .then(
        (url) => setDraft(owner, { ...owner.draft, images: [...owner.draft.images, url] }),
        (error) => notify(`${file.name} was not added: ${error.message}.`),
      );
  }
}

export function edit(entry) {
  const { message } = entry;
  setDraft(chat, {
    text: textOf(message),
    images: imagesOf(message),
    replaces: entry,
    aside: chat.draft.aside ?? chat.draft,
  });
  box.focus();
}

function cancelEdit() {
  setDraft(chat, chat.draft.aside);
  focusComposer();
}

/** Sends the draft of `owner`. It comes back to the box if no reply begins. */
export async function send(owner) {
  await imagesBeingRead;
  const { draft, entries } = owner;
  if (owner.running || (!draft.text.trim() && !draft.images.length)) return;
  const kept = entries.includes(draft.replaces) ? entries.slice(0, entries.indexOf(draft.replaces)) : entries;
  owner.draft = draft.aside ?? { text: "", images: [] }; // A reload still finds the text, until the reply begins.
  const begin = () => {
    owner.keepDraft();
    if (entries.length - kept.length > 2) offerUndo(owner, entries);
  };
  owner.addEventListener("begin", begin);
  goToEnd();
  const hasBegun = await owner.reply([...kept, { message: userMessage(draft.text, draft.images) }]);
  owner.removeEventListener("begin", begin);
  if (hasBegun) return;

  const since = owner.draft;
  if (draft.replaces) return setDraft(owner, { ...draft, aside: since });
  const text = [draft.text, since.text].filter(Boolean).join("\n\n");
  setDraft(owner, { text, images: [...draft.images, ...since.images] });
}

/** Of an edit that dropped more than the message and its reply. It holds until the next reply. */
function offerUndo(owner, entries) {
  const undo = () => {
    owner.stop();
    owner.update({ entries });
    owner.save();
  };
  const notice = notify("The edit replaced the later messages.", { Undo: undo });
  owner.addEventListener("begin", () => notice.remove(), { once: true });
}

box.oninput = () => {
  chat.draft.text = box.value;
  chat.keepDraft();
  fit();
};

box.onkeydown = (event) => {
  if (event.isComposing || event.keyCode === 229) return; // Enter then picks a word. Safari says so by the code.
  const isCommand = event.ctrlKey || event.metaKey;
  const last = chat.entries.findLast(({ message }) => message.role === "user");
  if (event.key === "Enter" && !event.shiftKey && (isCommand || !hasTouchKeyboard.matches)) send(chat);
  else if (event.key === "Escape" && chat.draft.replaces) cancelEdit();
  else if (event.key === "ArrowUp" && last && !chat.hasDraft && !chat.running) edit(last);
  else return;
  event.preventDefault();
};

box.onpaste = (event) => {
  const { files, types } = event.clipboardData;
  // Office programs offer a picture of the text that was copied, beside that text.
  if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  addImages(files);
};

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  send(chat);
};
byId("stop").onclick = () => chat.stop();
byId("cancel-edit").onclick = cancelEdit;
byId("attach").onclick = () => byId("image-file").click();
byId("image-file").onchange = ({ target }) => {
  addImages([...target.files]);
  target.value = "";
};
addEventListener("resize", () => chat && fit());
