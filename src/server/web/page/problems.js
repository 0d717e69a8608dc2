// What went wrong with the chat that is shown, and what can be done about it.
import { chats } from "./chats.js";
import { focusComposer, send } from "./composer.js";
import { byId } from "./dom.js";
import { downloadChat } from "./format.js";
import { messageBox } from "./notices.js";
import { retry } from "./transcript.js";

let shown = [];

/** Where the later half of the turns before the unanswered message starts, or 0 if nothing could be left out. */
function halfway({ entries, draft, hasDraft }) {
  const end = draft.replaces ? entries.indexOf(draft.replaces) : entries.length;
  const starts = entries.slice(0, end).flatMap(({ message }, i) => (message.role === "user" ? [i] : []));
  if (hasDraft) starts.push(end);
  return starts[Math.floor(starts.length / 2)] ?? 0;
}

/** The chat itself stays whole. */
function continueShorter(chat) {
  const { model, system, settings, draft } = chat;
  const shorter = chats.add({
    model,
    system,
    settings,
    draft: { ...draft },
    entries: chat.entries.slice(halfway(chat)),
  });
  chat.update({ problem: null, draft: { text: "", images: [] } });
  chat.keepDraft();
  location.hash = shorter.id;
  if (shorter.hasDraft) send(shorter);
  else retry(shorter);
}

function requestProblem(chat) {
  const isTooLong = ["context_length_exceeded", "request_too_large"].includes(chat.problem.code);
  const canShorten = isTooLong && halfway(chat) > 0;
  const actions = canShorten ? { "Go on in a copy without the older half": () => continueShorter(chat) } : {};
  return messageBox("fault", chat.problem.message, actions, () => {
    chat.update({ problem: null });
    focusComposer();
  });
}

function saveProblem(chat) {
  const cause =
    chat.unsaved.name === "QuotaExceededError"
      ? "the browser's storage is full. Delete other chats, or export this one"
      : `the browser refused to store it (${chat.unsaved.name})`;
  const actions = { Export: () => downloadChat(chat), "Save again": () => chat.save() };
  return messageBox("fault", `This chat is not saved: ${cause}.`, actions);
}

export function showProblems(chat) {
  const state = [chat, chat.problem, chat.unsaved, chat.problem && chat.hasDraft];
  if (state.every((value, i) => value === shown[i])) return; // Or a screen reader would say them again.
  shown = state;
  const boxes = [chat.unsaved && saveProblem(chat), chat.problem && requestProblem(chat)];
  byId("problems").replaceChildren(...boxes.filter(Boolean));
}
