// Messages of the page itself.
import { byId, element, iconButton } from "./dom.js";

/** `actions` maps a button's label to what it does. */
export function messageBox(kind, words, actions = {}, dismiss = null) {
  return element("div", { class: `box ${kind}` }, [
    element("p", {}, words),
    Object.entries(actions).map(([label, act]) => element("button", { type: "button", click: act }, label)),
    dismiss && iconButton("close", "Dismiss", { click: dismiss }),
  ]);
}

const MOST_NOTICES = 3;

/** It stays until it is dismissed, acted on or pushed out by others. Returns its element. */
export function notify(words, actions = {}, kind = "notice") {
  const close = () => {
    if (box.contains(document.activeElement)) byId("message").focus();
    box.remove();
  };
  const box = messageBox(kind, words, actions, close);
  box.onclick = ({ target }) => {
    if (target.closest("button")) close();
  };
  const notices = byId("notices");
  notices.append(box);
  if (notices.children.length > MOST_NOTICES) notices.firstChild.remove();
  return box;
}
