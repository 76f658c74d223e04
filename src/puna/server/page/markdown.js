// Shows Markdown that grows at its end.

import { parseBlocks } from "./blocks.js";
import { copyButton } from "./clipboard.js";
import { element, patch } from "./dom.js";
import { highlight } from "./highlight.js";
import { renderInline } from "./inline.js";

// The line being written may yet join the block before it, as when `2` becomes a list's `2.`.
const UNSETTLED_BLOCKS = 2;

export class Markdown {
  node = element("div", { class: "prose" });
  #settledBlocks = 0;
  #settledLength = 0;

  /** `text` must start with the text of the call before. Only its last blocks are read and drawn again. */
  show(text, unfinished = false) {
    const lines = text.slice(this.#settledLength).split("\n");
    const blocks = parseBlocks(lines.map((line) => line.replace(/\r$/, "")));
    patch(this.node, renderAll(blocks, unfinished), this.#settledBlocks);
    const settled = blocks.length - UNSETTLED_BLOCKS;
    if (settled <= 0) return;
    this.#settledBlocks += settled;
    for (const line of lines.slice(0, blocks[settled].start)) this.#settledLength += line.length + 1;
  }
}

/** Of a row of things, only the last can be unfinished. */
const mapOpen = (things, unfinished, render) =>
  things.map((thing, index) => render(thing, unfinished && index === things.length - 1, index));

const renderAll = (blocks, unfinished) =>
  mapOpen(blocks, unfinished, (block, open) => RENDER[block.kind](block, open));

const RENDER = {
  paragraph: ({ text }, open) => element("p", { dir: "auto" }, renderInline(text, open)),
  // The page itself uses h1 and h2.
  heading: ({ level, text }, open) =>
    element(`h${Math.min(level + 2, 6)}`, { dir: "auto" }, renderInline(text, open)),
  rule: () => element("hr"),
  quote: ({ blocks }, open) => element("blockquote", {}, renderAll(blocks, open)),
  list: ({ number, items }, open) =>
    element(number ? "ol" : "ul", { start: number }, mapOpen(items, open, item)),
  code,
  table,
};

function item({ task, blocks }, open) {
  const box = task && element("input", { type: "checkbox", disabled: true, checked: task !== " " });
  return element("li", { class: task && "task" }, box, renderAll(blocks, open));
}

function code({ language, text }, open) {
  // Hide a closing fence that has only partly arrived.
  const shown = open ? text.replace(/\n`{0,2}$/, "") : text;
  const copy = copyButton("Copy code", () => copy.closest(".code").querySelector("code").textContent);
  const bar = element("div", { class: "code-bar" }, element("span", {}, language || "text"), copy);
  const body = element("pre", { tabindex: 0 }, element("code", {}, highlight(shown, language)));
  return element("div", { class: "code" }, bar, body);
}

function table({ aligned, head, rows }, open) {
  const row = (tag) => (cells, openRow) => {
    const cell = (text, openCell, column) =>
      element(tag, { class: aligned[column] }, renderInline(text, openCell));
    return element("tr", {}, mapOpen(cells, openRow, cell));
  };
  const parts = [element("thead", {}, row("th")(head)), element("tbody", {}, mapOpen(rows, open, row("td")))];
  return element("div", { class: "table", tabindex: 0 }, element("table", {}, parts));
}
