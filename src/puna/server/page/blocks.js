// Markdown's block structure, from lines to plain records.

// Deeper quotes and lists are read as text, which bounds the work on a reply that has run wild.
const DEEPEST = 12;
const MOST_COLUMNS = 64;

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})\s*([\w+#.-]*)/;
const HEADING = /^ {0,3}(#{1,6})(?:\s|$)/;
const UNDERLINE = /^ {0,3}={3,} *$/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,200} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|$)/;
const TASK = /^\[([ xX])\] /;

const isBlank = (line) => !line.trim();
const indentOf = (line) => line.length - line.trimStart().length;
const untab = (line) => line.replace(/^[ \t]+/, (indent) => indent.replaceAll("\t", "    "));
const dedent = (line, width) => line.replace(/^ +/, (indent) => indent.slice(width));

/** Each block has a `kind` and the lines that it took, from `start` to before `end`. */
export function parseBlocks(lines, depth = 0) {
  const readers = depth < DEEPEST ? [code, heading, rule, quote, list, table, underlined] : [code];
  const blocks = [];
  for (let start = 0; start < lines.length;) {
    if (isBlank(lines[start])) {
      start += 1;
      continue;
    }
    let block;
    for (const read of [...readers, paragraph]) block ??= read(lines, start, depth);
    blocks.push({ ...block, start });
    start = block.end;
  }
  return blocks;
}

/** The index of the first line from `start` on that passes the test, or else the count of lines. */
function until(lines, start, test) {
  while (start < lines.length && !test(lines[start], start)) start += 1;
  return start;
}

function endsText(lines, index) {
  const line = lines[index];
  return isBlank(line) || [FENCE, HEADING, RULE, QUOTE, ITEM].some((opening) => opening.test(line));
}

function paragraph(lines, start) {
  const end = until(lines, start + 1, (_, index) => endsText(lines, index) || alignments(lines, index));
  const text = lines.slice(start, end).map((line) => line.trim());
  return { kind: "paragraph", text: text.join("\n"), end };
}

function code(lines, start) {
  const [, indent, fence, language] = FENCE.exec(lines[start]) ?? [];
  if (!fence) return undefined;
  const closes = (line) =>
    /^(`+|~+)$/.test(line.trim()) && line.trim().startsWith(fence) && indentOf(line) < indent.length + 4;
  const close = until(lines, start + 1, closes);
  const text = lines.slice(start + 1, close).map((line) => dedent(line, indent.length));
  return { kind: "code", language, text: text.join("\n"), end: close + 1 };
}

function heading(lines, start) {
  const [opening, marks] = HEADING.exec(lines[start]) ?? [];
  if (!marks) return undefined;
  const text = lines[start]
    .slice(opening.length)
    .trim()
    .replace(/ #{1,6}$/, "");
  return { kind: "heading", level: marks.length, text, end: start + 1 };
}

function underlined(lines, start) {
  if (!UNDERLINE.test(lines[start + 1] ?? "")) return undefined;
  return { kind: "heading", level: 1, text: lines[start].trim(), end: start + 2 };
}

function rule(lines, start) {
  return RULE.test(lines[start]) ? { kind: "rule", end: start + 1 } : undefined;
}

function quote(lines, start, depth) {
  const end = until(lines, start, (line) => !QUOTE.test(line));
  if (end === start) return undefined;
  const inside = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return { kind: "quote", blocks: parseBlocks(inside, depth + 1), end };
}

function list(lines, start, depth) {
  const markerAt = (index) =>
    index < lines.length && !RULE.test(lines[index]) && ITEM.exec(untab(lines[index]));
  const first = markerAt(start);
  if (!first) return undefined;
  const items = [];
  let end = start;
  for (let marker = first; marker && !marker[2] === !first[2]; marker = markerAt(end)) {
    // Models often indent less than the marker is wide, so two spaces are enough to stay in the item.
    const leaves = (line, index) =>
      !isBlank(line) &&
      indentOf(untab(line)) < marker[1].length + 2 &&
      (isBlank(lines[index - 1]) || endsText(lines, index) || line.startsWith("|"));
    const next = until(lines, end + 1, leaves);
    const text = marker.input.slice(marker[0].length);
    const rest = lines
      .slice(end + 1, next)
      .map((line) => (line[0] === "\t" ? line.slice(1) : dedent(line, marker[0].length)));
    items.push({
      task: TASK.exec(text)?.[1],
      blocks: parseBlocks([text.replace(TASK, ""), ...rest], depth + 1),
    });
    end = next;
  }
  return { kind: "list", number: first[2], items, end };
}

function cells(line) {
  const inside = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inside.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/** How each column is aligned, if a table starts at this line. */
function alignments(lines, start) {
  if (!lines[start].includes("|") || !lines[start + 1]?.includes("|")) return undefined;
  const dashes = cells(lines[start + 1]);
  if (dashes.length > MOST_COLUMNS || !dashes.every((cell) => /^:?-+:?$/.test(cell))) return undefined;
  if (dashes.length !== cells(lines[start]).length) return undefined;
  return dashes.map((cell) => cell.endsWith(":") && (cell.startsWith(":") ? "center" : "right"));
}

function table(lines, start) {
  const aligned = alignments(lines, start);
  if (!aligned) return undefined;
  const end = until(lines, start + 2, (line) => !line.includes("|"));
  return {
    kind: "table",
    aligned,
    head: cells(lines[start]),
    rows: lines.slice(start + 2, end).map(cells),
    end,
  };
}
