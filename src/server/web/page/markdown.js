// Markdown to elements. marked only parses: the elements are made here from its tokens, so a reply can hold no tag
// or attribute that this file does not name, and there is no HTML to sanitize.
import { codeBlock } from "./clipboard.js";
import { element } from "./dom.js";

/** False in a build that did not find marked. */
export const hasMarkdown = "marked" in window;

// Markdown would take a formula's backslashes and stars for its own.
const formula = {
  name: "formula",
  level: "inline",
  start: (source) => source.indexOf("$$"),
  tokenizer(source) {
    const raw = /^(?:\$\$[^`]{1,2000}?\$\$|\\\(.{1,2000}?\\\)|\\\[.{1,2000}?\\\])/s.exec(source)?.[0];
    return raw && { type: "formula", raw };
  },
};

// marked takes quadratic time over some texts, such as "*a *a *a", which a model may repeat for minutes.
// These are asked before each token, and match none.
const PATIENCE_MILLISECONDS = 1000;
let deadline = Infinity;
const clocks = ["block", "inline"].map((level) => ({
  name: `${level} clock`,
  level,
  tokenizer() {
    if (performance.now() > deadline) throw new Error("the text takes too long to parse");
  },
}));

// Release 4 sees a block of code that is still open only if it ends with a line, so one that streams would flicker.
function fences(source) {
  if (!/^ {0,3}(?:```|~~~)/.test(source)) return undefined;
  const token = marked.Tokenizer.prototype.fences.call(this, source.endsWith("\n") ? source : `${source}\n`);
  return token && { ...token, raw: token.raw.slice(0, source.length) };
}

if (hasMarkdown) {
  marked.use({
    gfm: true,
    breaks: true,
    mangle: false,
    extensions: [formula, ...clocks],
    tokenizer: { fences },
  });
}

const ENTITY = /&#?\w{1,32};/g;
const entities = { createHTML: (text) => text.match(ENTITY)?.[0] ?? "" };
const entityPolicy = window.trustedTypes?.createPolicy("entity", entities) ?? entities;
const entityReader = document.createElement("textarea");

/** Has the browser read each of `&amp;` and the like. */
function decode(text) {
  return text.replace(ENTITY, (entity) => {
    entityReader.innerHTML = entityPolicy.createHTML(entity);
    // It would also read the start of "&notes;", as "¬".
    return /.;$/.test(entityReader.value) ? entity : entityReader.value;
  });
}

// Before release 15, marked escapes a token's `text` for HTML.
const unescaped = hasMarkdown && marked.Lexer.lexInline("`<`")[0].text !== "<" ? decode : (text) => text;

/** Older releases also do this, to some tabs or to all. */
export const widenTabs = (text) => text.replaceAll("\t", "    ");

/** Gives blocks of code back their tabs, which a Makefile needs. Call the result on each block in order. */
function tabRestorer(source) {
  if (!source.includes("\t")) return (code) => code;
  const written = source.split("\n");
  const widened = written.map(widenTabs);
  let next = 0;
  return (code) => {
    const lines = widenTabs(code).split("\n");
    const holdsCode = (_, at) => at >= next && lines.every((line, i) => widened[at + i]?.endsWith(line));
    const start = widened.findIndex(holdsCode);
    if (start < 0) return code;
    next = start + lines.length;
    const restore = (line, i) => {
      const listIndent = widened[start + i].length - lines[i].length;
      const original = written[start + i].slice(listIndent);
      return widenTabs(original) === lines[i] ? original : line;
    };
    return code.split("\n").map(restore).join("\n");
  };
}

/** Any other address, such as `javascript:`, `data:` or a path of this server, makes no link. */
function link(token, children) {
  const href = /^(?:https?:\/\/|mailto:)/i.test(token.href) && decode(token.href);
  return href
    ? element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children)
    : token.raw;
}

function inline(token) {
  switch (token.type) {
    case "text":
      return token.tokens ? token.tokens.map(inline) : decode(token.raw);
    case "escape":
      return token.raw.slice(1);
    case "strong":
    case "em":
    case "del":
      return element(token.type, {}, token.tokens.map(inline));
    case "codespan":
      return element("code", {}, unescaped(token.text));
    case "formula":
      return element("code", { class: "formula" }, token.raw);
    case "br":
      return element("br");
    case "link":
      return link(token, token.tokens.map(inline));
    case "image": // Showing it would tell its host whatever the model put in the address.
      return link(token, `Image: ${unescaped(token.text) || token.href}`);
    case "checkbox":
      return null;
    default: // HTML too. A table's cell has no other way to break a line.
      return /^<br ?\/?>$/i.test(token.raw) ? element("br") : token.raw;
  }
}

function table({ header, rows, align }) {
  const row = (tag, cells) =>
    element(
      "tr",
      {},
      cells.map((cell, i) => element(tag, { class: align[i] }, cell.tokens.map(inline))),
    );
  return element(
    "div",
    { class: "table" },
    element("table", {}, [
      element("thead", {}, row("th", header)),
      element(
        "tbody",
        {},
        rows.map((cells) => row("td", cells)),
      ),
    ]),
  );
}

function block(token, restoreTabs) {
  const inner = (tokens) => tokens.map((each) => block(each, restoreTabs));
  switch (token.type) {
    case "space":
    case "def":
    case "checkbox":
      return null;
    case "paragraph":
    case "text":
      return element("p", { dir: "auto" }, token.tokens?.map(inline) ?? token.raw);
    case "heading":
      return element(`h${token.depth}`, { dir: "auto" }, token.tokens.map(inline));
    case "code":
      return codeBlock(restoreTabs(token.text), token.lang?.split(/\s/)[0]);
    case "blockquote":
      return element("blockquote", {}, inner(token.tokens));
    case "list":
      return element(
        token.ordered ? "ol" : "ul",
        { start: token.ordered && token.start },
        inner(token.items),
      );
    case "list_item":
      return element(
        "li",
        { class: token.task && (token.checked ? "task done" : "task") },
        inner(token.tokens),
      );
    case "table":
      return table(token);
    case "hr":
      return element("hr");
    default:
      return element("p", { class: "literal" }, token.raw.trimEnd());
  }
}

/** The blocks of `source`, each as `{node, token}`. One that shows nothing has no node. Lines must end in "\n". */
export function parseBlocks(source) {
  const literal = () => [{ node: element("p", { class: "literal" }, source), token: { raw: source } }];
  if (!hasMarkdown) return literal();
  try {
    deadline = performance.now() + PATIENCE_MILLISECONDS;
    const restoreTabs = tabRestorer(source);
    return marked.lexer(source).map((token) => {
      const node = block(token, restoreTabs);
      node?.normalize();
      return { node, token };
    });
  } catch {
    return literal(); // It took too long, or is nested past the stack.
  }
}
