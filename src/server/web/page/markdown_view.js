// Shows Markdown as it arrives, at a cost for each frame that does not grow with the reply.
import { element, patch } from "./dom.js";
import { parseBlocks, widenTabs } from "./markdown.js";

/** Text that follows can change the last block, and join it to the one before, but reaches no further. */
const OPEN_BLOCKS = 2;

/** Each frame earns this many characters of parsing. A longer list or table is parsed once in several frames. */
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
    patch(
      this.node,
      blocks.flatMap(({ node }) => node ?? []),
      this.#settledNodes,
    );
    this.#open = this.#settle(open, blocks);
    const now = performance.now();
    this.#restsUntil = now + REST * (now - start);
    return true;
  }

  /** Leaves alone from now on the blocks that cannot change, and returns the source of the others. */
  #settle(source, blocks) {
    const visible = blocks.filter(({ node }) => node);
    if (visible.length <= OPEN_BLOCKS) return source;
    const raw = blocks
      .slice(blocks.indexOf(visible.at(-OPEN_BLOCKS)))
      .map((block) => block.raw)
      .join("");
    // Tokens have no offsets, and their `raw` is not always what was written. So count lines, and check.
    const rest = source.split("\n").slice(-raw.split("\n").length).join("\n");
    if (widenTabs(rest) !== widenTabs(raw)) return source;
    this.#settledNodes += visible.length - OPEN_BLOCKS;
    return rest;
  }
}
