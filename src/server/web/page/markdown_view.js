// Shows Markdown as it arrives, at a cost for each frame that does not grow with the reply.
import { element, patch } from "./dom.js";
import { parseBlocks, widenTabs } from "./markdown.js";

/** Text that follows can change the last block or row, and join it to the one before, but reaches no further. */
const OPEN = 2;

/** Each frame earns this many characters of parsing. A longer paragraph is parsed once in several frames. */
const CHARACTERS_PER_FRAME = 4096;

/** Code has no markup to look for, and is this much cheaper. */
const CODE_DISCOUNT = 16;

/** After an update, the page rests this many times as long. That leaves a slow phone time to scroll. */
const REST = 3;

export class MarkdownView {
  node = element("div", { class: "markdown" });
  #open = ""; // The source of the blocks that are not settled.
  #received = 0; // How much of the text has been parsed.
  #settledNodes = 0;
  #settledRows = 0; // Of the next node, which is then a list or a table.
  #credit = 0;
  #restsUntil = 0;

  /** For a text that is complete. It is parsed whole, since a link may be defined after its use. */
  show(text) {
    patch(
      this.node,
      parseBlocks(text.replace(/\r\n?/g, "\n")).flatMap(({ node }) => node ?? []),
    );
  }

  /** For a text that only grows, once a frame. False if the text has to wait for a later frame. */
  extend(text) {
    const end = text.endsWith("\r") ? text.length - 1 : text.length;
    if (end === this.#received) return true;
    const open = this.#open + text.slice(this.#received, end).replace(/\r\n?/g, "\n");
    const last = this.node.lastChild;
    const code = last?.matches(".code") ? last.textContent.length : 0;
    this.#credit += CHARACTERS_PER_FRAME;
    const start = performance.now();
    if (start < this.#restsUntil || this.#credit < open.length - code + code / CODE_DISCOUNT) return false;
    this.#credit = 0;
    this.#received = end;

    const blocks = parseBlocks(open);
    this.#paint(blocks.flatMap(({ node }) => node ?? []));
    this.#open = this.#settle(open, blocks);
    const now = performance.now();
    this.#restsUntil = now + REST * (now - start);
    return true;
  }

  #paint(nodes) {
    if (!this.#settledRows) return patch(this.node, nodes, this.#settledNodes);
    const rows = rowsOf(nodes[0]); // Missing if the parser gave up.
    if (rows) patch(rowsOf(this.node.children[this.#settledNodes]), [...rows.children], this.#settledRows);
    patch(this.node, nodes.slice(rows ? 1 : 0), this.#settledNodes + 1);
  }

  /** Leaves alone from now on the blocks and rows that cannot change, and returns the source of the others. */
  #settle(source, blocks) {
    const visible = blocks.filter(({ node }) => node);
    const done = finishedRows(visible.at(-1)?.token);
    const doneBlocks = Math.max(0, visible.length - (done.count ? 1 : OPEN));
    if (!doneBlocks && !done.count) return source;
    const open = blocks.slice(blocks.indexOf(visible[doneBlocks])).map(({ token }) => token.raw);
    const raw = open.join("").slice(done.raw.length);
    // Tokens have no offsets, and their `raw` is not always what was written. So count lines, and check.
    const rest = source.split("\n").slice(-raw.split("\n").length).join("\n");
    if (widenTabs(rest) !== widenTabs(raw)) return source;
    this.#settledNodes += doneBlocks;
    this.#settledRows = (doneBlocks ? 0 : this.#settledRows) + done.count;
    return done.head + rest;
  }
}

const rowsOf = (node) => (node.matches("ul, ol") ? node : node.querySelector(".table tbody"));

/** Of a list or table: how many rows cannot change, its source up to their end, and what the others need of that. */
function finishedRows(token) {
  const count = ((token?.items ?? token?.rows)?.length ?? 0) - OPEN;
  if (count <= 0) return { count: 0, raw: "", head: "" };
  const lines = token.raw.split(/(?<=\n)/);
  const done = token.items?.slice(0, count).map(({ raw }) => raw) ?? lines.slice(0, 2 + count);
  return { count, raw: done.join(""), head: token.items ? "" : lines.slice(0, 2).join("") };
}
