// Markdown within a block: code, emphasis and links, in one pass over a stack of open marks.

import { element } from "./dom.js";

const DEEPEST = 16;
const TARGET = String.raw`(?:[^\s()]|\([^\s()]{0,200}\)){0,2000}`;
const TOKEN = new RegExp(
  [
    // LaTeX's brackets keep their backslashes, as formulas are shown as they were written.
    String.raw`\\[()[\]]`,
    String.raw`\\(?<escaped>[!-/:-@\\^-\x60{-~])`,
    String.raw`(?<ticks>\x60+)`,
    String.raw`(?<run>\*+|_+|~+)`,
    String.raw`(?<bracket>!?\[)`,
    String.raw`\](?:\((?<target>${TARGET})(?: "[^"\n]{0,200}")?(?<closed>\)|$))?`,
    String.raw`<(?<address>(?:https?|mailto):[^\s<>]{1,2000})>`,
    String.raw`\b(?<bare>https?://(?:[^\s<>()[\]\x60*]|\([^\s()]{0,200}\)){1,2000}(?<![.,:;!?'"_~]))`,
    String.raw`(?<newline>\n|<br ?/?>)`,
  ].join("|"),
  "g",
);

/** With `unfinished`, more text may follow, so marks that are still open count as closed at the end. */
export function renderInline(text, unfinished = false) {
  const marks = new OpenMarks();
  const unpaired = new Set();
  let position = 0;
  for (let token; (TOKEN.lastIndex = position), (token = TOKEN.exec(text));) {
    marks.add(text.slice(position, token.index));
    position = TOKEN.lastIndex;
    const { escaped, ticks, run, bracket, target, closed, address, bare, newline } = token.groups;
    if (ticks) {
      const close = unpaired.has(ticks) ? -1 : findTicks(text, ticks, position);
      if (close < 0 && !unfinished) {
        unpaired.add(ticks);
        marks.add(ticks);
        continue;
      }
      const end = close < 0 ? text.length : close;
      marks.add(element("code", {}, text.slice(position, end).replace(/^ (.*) $/, "$1")));
      position = Math.min(end + ticks.length, text.length);
    } else if (run && unfinished && position === text.length) break;
    else if (run) marks.emphasis(run, text[token.index - 1], text[position]);
    else if (bracket) marks.open(bracket);
    else if (token[0][0] === "]")
      marks.link(token[0], closed ? target : unfinished ? target && "" : undefined);
    else if (address || bare) marks.add(link(address ?? bare, [address ?? bare]));
    else marks.add(newline ? element("br") : (escaped ?? token[0]));
  }
  marks.add(text.slice(position));
  return marks.finish(unfinished);
}

function findTicks(text, ticks, from) {
  const runs = Object.assign(/`+/g, { lastIndex: from });
  for (let run; (run = runs.exec(text));) if (run[0] === ticks) return run.index;
  return -1;
}

/** Any other address leaves just its label. An image becomes a link too, since loading it would tell its
 * host whatever the model put in the address. */
function link(address, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return element("span", {}, label);
  const node = element("a", { href: address, target: "_blank", rel: "noopener noreferrer" }, label);
  for (const inner of node.querySelectorAll("a")) inner.replaceWith(inner.textContent);
  if (!node.textContent) node.append(address);
  return node;
}

const isSpace = (character) => /\s/.test(character);
// Scripts without spaces put marks right beside their words, so those letters do not count.
const isWord = (character) => /[\p{sc=Latin}\p{sc=Cyrillic}\p{sc=Greek}\p{N}]/u.test(character);
const isPunctuation = (character) => /[!-/:-@[-`{-~]/.test(character);
const emphasisTag = (mark) => (mark[0] === "~" ? "del" : mark.length > 1 ? "strong" : "em");

class OpenMarks {
  #stack = [{ mark: "", nodes: [] }];

  add(node) {
    const { nodes } = this.#stack.at(-1);
    if (typeof node === "string" && typeof nodes.at(-1) === "string") nodes[nodes.length - 1] += node;
    else if (node) nodes.push(node);
  }

  open(mark, twoSided = false) {
    if (this.#stack.length > DEEPEST) this.add(mark);
    else this.#stack.push({ mark, twoSided, nodes: [] });
  }

  emphasis(run, before = " ", after = " ") {
    if (run[0] === "~" ? run.length !== 2 : run.length > 3) return this.add(run);
    const leansOn = (inner, outer) =>
      !isSpace(inner) && !(isWord(outer) && (run[0] === "_" || isPunctuation(inner)));
    // `2*3*4` and `x**2` are arithmetic.
    const opens = leansOn(after, before) && !(/[\w)]/.test(before) && /[\d(]/.test(after));
    const closes = leansOn(before, after);
    // Within a word, as in `*a**b**c*`, a run pairs only with one of its own length.
    const pairs = ({ mark }) => mark[0] === run[0] && (!opens || mark === run || mark.length === 3);
    for (let index; run && closes && (index = this.#stack.findLastIndex(pairs)) > 0;) {
      const { mark, nodes } = this.#close(index);
      const used = Math.min(mark.length, run.length, 2);
      if (mark.length > used) this.open(mark.slice(used));
      this.add(element(emphasisTag(run.slice(0, used)), {}, nodes));
      run = run.slice(used);
    }
    return run && opens ? this.open(run, closes) : this.add(run);
  }

  /** Close the nearest bracket. Without an address it was only text. */
  link(source, address) {
    const index = this.#stack.findLastIndex(({ mark }) => mark.endsWith("["));
    if (index > 0 && address !== undefined) return this.add(link(address, this.#close(index).nodes));
    if (index > 0) this.#giveUp(index);
    return this.add(source);
  }

  finish(unfinished) {
    while (this.#stack.length > 1) {
      const { mark, twoSided } = this.#stack.at(-1);
      if (!unfinished || twoSided || mark.endsWith("[")) this.#giveUp(this.#stack.length - 1);
      else this.add(element(emphasisTag(mark), {}, this.#stack.pop().nodes));
    }
    return this.#stack[0].nodes;
  }

  #close(index) {
    while (this.#stack.length > index + 1) this.#giveUp(this.#stack.length - 1);
    return this.#stack.pop();
  }

  /** The mark found no partner, so it is text. */
  #giveUp(index) {
    const { mark, nodes } = this.#close(index);
    for (const node of [mark, ...nodes]) this.add(node);
  }
}
