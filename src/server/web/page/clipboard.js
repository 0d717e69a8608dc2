// Copy buttons, and the blocks of code that have one.
import { announce, element, iconButton } from "./dom.js";
import { notify } from "./notices.js";

/** The browser lays out only the parts that change, so a long listing streams as cheaply as a short one. */
const LINES_PER_PART = 40;

export function codeBlock(code, language = "") {
  const lines = code.split(/(?<=\n)/);
  const parts = [];
  for (let i = 0; i < lines.length; i += LINES_PER_PART) {
    parts.push(element("span", {}, lines.slice(i, i + LINES_PER_PART).join("")));
  }
  return element("div", { class: "code", dir: "ltr" }, [
    element("div", { class: "bar" }, [element("span", {}, language), iconButton("copy", "Copy code")]),
    element("pre", {}, element("code", {}, parts)),
  ]);
}

/** Browsers give `navigator.clipboard` only to loopback and TLS, so not to a phone on the local network. */
async function writeClipboard(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const done = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  if (!done) throw new Error("the browser refused");
}

export async function copy(text, button) {
  try {
    await writeClipboard(text);
  } catch (error) {
    return notify(`The text was not copied: ${error.message}`);
  }
  const icon = button.querySelector("use");
  icon.setAttribute("href", "#icon-check");
  setTimeout(() => icon.setAttribute("href", "#icon-copy"), 1500);
  announce("Copied");
}

// One listener for all blocks, since a block that is streaming changes after it is made.
document.addEventListener("click", ({ target }) => {
  const button = target.closest(".code button");
  if (button) copy(button.closest(".code").querySelector("code").textContent, button);
});
