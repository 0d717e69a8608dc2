// The messages of the chat that is shown.
import { codeBlock, copy } from "./clipboard.js";
import { edit, focusComposer } from "./composer.js";
import { byId, count, element, iconButton, patch } from "./dom.js";
import { imagesOf, textOf } from "./format.js";
import { picture } from "./images.js";
import { MarkdownView } from "./markdown_view.js";
import { models, stateOf } from "./models.js";
import { goToEnd, stayHere } from "./scroll.js";

const ENDINGS = {
  stopped: "Stopped",
  error: "Cut short by an error",
  length: "Reached the token limit",
  repetition: "Ended for repeating itself",
};

let chat;
let views = new Map(); // By entry.
let frame = 0;

export function retry(owner) {
  const { entries } = owner;
  if (owner.running) return;
  goToEnd();
  focusComposer();
  owner.reply(entries.at(-1).message.role === "assistant" ? entries.slice(0, -1) : entries);
}

function figures(outcome, isRunning) {
  const { finish, tokens_per_second: speed, prompt_tokens: prompt, completion_tokens: made } = outcome;
  const { cached_tokens: cached, context_tokens: context, ignored, model } = outcome;
  const ending = finish === "length" && prompt + made >= context ? "The context is full" : ENDINGS[finish];
  const warnings = [finish || isRunning ? ending : "Unfinished", ignored && `Ignored: ${ignored}`];
  const facts = [
    (models.list.length > 1 || model !== chat.model) && model,
    speed && `${speed < 100 ? speed.toFixed(1) : count(speed)} tokens/s`,
    !isRunning && `first in ${outcome.first_token_seconds.toFixed(2)} s`,
    cached !== undefined && `${count(cached)} cached`,
    prompt && `${count(prompt + made)}${context ? ` of ${count(context)}` : ""} in context`,
  ];
  return [
    ...warnings.filter(Boolean).map((words) => element("strong", {}, words)),
    ...facts.filter(Boolean).map((words) => element("span", {}, words)),
  ];
}

function waitingWords() {
  const model = models.choose(chat.model);
  return model && stateOf(model) !== "loaded" ? `Loading ${model.id}…` : "Waiting for the model…";
}

/** What stays folded is not parsed. */
class Reasoning {
  #label = element("summary", { click: stayHere });
  #view = new MarkdownView();
  node = element("details", { class: "reasoning" }, [this.#label, this.#view.node]);

  paint(text, isRunning, isThinking) {
    this.node.hidden = !text.trim();
    patch(this.#label, [new Text(isThinking ? "Thinking…" : "Reasoning")]);
    if (!this.node.open) return true;
    if (isRunning) return this.#view.extend(text);
    this.#view.show(text);
    return true;
  }
}

class ReplyView {
  #reasoning = new Reasoning();
  #answer = new MarkdownView();
  #figures = element("p", { class: "figures" });
  #isComplete = false;

  constructor(entry) {
    this.entry = entry;
    const { message } = entry;
    this.#reasoning.node.ontoggle = () => (this.#isComplete ? this.#paintReasoning(false) : paintSoon());
    this.node = element("article", { class: "assistant", "aria-label": "Reply" }, [
      this.#reasoning.node,
      imagesOf(message).length && element("div", { class: "images" }, imagesOf(message).map(picture)),
      this.#answer.node,
      message.tool_calls?.map((call) =>
        codeBlock(JSON.stringify(call?.function ?? call, null, 2), "tool call"),
      ),
      element("footer", {}, [
        iconButton("copy", "Copy the reply", {
          click: (event) => copy(textOf(message), event.currentTarget),
        }),
        iconButton("retry", "Retry", { class: "icon retry", click: () => retry(chat) }),
        this.#figures,
      ]),
    ]);
  }

  #paintReasoning(isRunning) {
    const { reasoning_content, content } = this.entry.message;
    return this.#reasoning.paint(reasoning_content ?? "", isRunning, isRunning && !content);
  }

  /** False if some of its text has to wait for a later frame. */
  paint() {
    const { message, outcome } = this.entry;
    const isRunning = chat.running?.entry === this.entry;
    const isWaiting = isRunning && !chat.running.begun;
    if (isWaiting) patch(this.#figures, [element("span", { class: "waiting" }, waitingWords())]);
    else if (outcome) patch(this.#figures, figures(outcome, isRunning));
    if (this.#isComplete) return true;

    this.#isComplete = !isRunning;
    if (this.node.ariaBusy !== String(isRunning)) this.node.setAttribute("aria-busy", isRunning);
    const hasReasoning = this.#paintReasoning(isRunning);
    if (isRunning) return this.#answer.extend(message.content) && hasReasoning;
    this.#answer.show(textOf(message));
    return true;
  }
}

function userNode(entry) {
  const text = textOf(entry.message);
  const images = imagesOf(entry.message);
  return element("article", { class: "user", "aria-label": "Your message" }, [
    images.length && element("div", { class: "images" }, images.map(picture)),
    text && element("p", { class: "literal", dir: "auto" }, text),
    element("footer", {}, [
      iconButton("copy", "Copy the message", { click: (event) => copy(text, event.currentTarget) }),
      iconButton("edit", "Edit", { class: "icon edit", click: () => edit(entry) }),
      iconButton("retry", "Get a reply", { class: "icon retry", click: () => retry(chat) }),
    ]),
  ]);
}

/** The system prompt, or an imported message of another role. */
function foldedNode(label, message) {
  return element("details", { class: "aside" }, [
    element("summary", { click: stayHere }, label),
    element("div", { class: "images" }, imagesOf(message).map(picture)),
    element("p", { class: "literal", dir: "auto" }, textOf(message)),
  ]);
}

function makeView(entry) {
  if (typeof entry === "string") return { node: foldedNode("System prompt", { content: entry }) };
  const { role } = entry.message;
  if (role === "assistant") return new ReplyView(entry);
  return { node: role === "user" ? userNode(entry) : foldedNode(`Message from the ${role}`, entry.message) };
}

export function showTranscript(shown) {
  const isOther = shown !== chat;
  chat = shown;
  const transcript = byId("transcript");
  const entries = chat.system && chat.entries.length ? [chat.system, ...chat.entries] : chat.entries;
  const old = views;
  views = new Map(entries.map((entry) => [entry, old.get(entry) ?? makeView(entry)]));
  for (const [entry, { node }] of old) if (!views.has(entry)) node.remove();

  let isReplaced = false;
  [...views].forEach(([entry, view], i) => {
    // A node that is moved loses the focus and the selection.
    if (transcript.children[i] !== view.node)
      transcript.insertBefore(view.node, transcript.children[i] ?? null);
    isReplaced ||= entry === chat.draft.replaces;
    view.node.classList.toggle("replaced", isReplaced);
    if (view.paint?.() === false) paintSoon();
  });
  transcript.classList.toggle("running", Boolean(chat.running));
  transcript.classList.toggle("editing", isReplaced);
  byId("welcome").hidden = entries.length > 0;
  if (isOther) goToEnd();
}

/** However many tokens arrive, the running reply is painted once a frame. */
export function paintSoon() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    if (views.get(chat.running?.entry)?.paint() === false) paintSoon();
  });
}
