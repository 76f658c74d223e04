// Colours for comments, strings, numbers, keywords and calls. It knows families of languages, not grammars.

import { element } from "./dom.js";

const LONGEST = 50_000;

// Each pattern also accepts an unfinished form, so none fails late and scans the same text again.
const quoted = (quote) => String.raw`${quote}(?:\\.|[^\\\n${quote}])*${quote}?`;
const between = (open, close) => String.raw`${open}[^]*?(?:${close}|$)`;
const HASH = [String.raw`(?<![^\s])#.*`];
const SLASH = ["//.*", between(String.raw`/\*`, String.raw`\*/`)];
const QUOTES = [quoted('"'), quoted("'")];
const CHARACTER = String.raw`'(?:\\.|[^\\'\n])'`;
const CONTROL = "if else for while break continue return true false";

const FAMILIES = [
  {
    names: "python py",
    comments: HASH,
    strings: [between('"""', '"""'), between("'''", "'''"), ...QUOTES],
    keywords: `${CONTROL} and as assert async await class def del elif except finally from global import in is
      lambda nonlocal not or pass raise try with yield None True False`,
  },
  {
    names: "javascript js jsx typescript ts tsx json jsonc php",
    comments: SLASH,
    strings: [between("`", "`"), ...QUOTES],
    keywords: `${CONTROL} async await case catch class const default delete do export extends finally from function
      import in instanceof interface let new null of static switch this throw try type typeof undefined var yield`,
  },
  {
    names: "c h cpp c++ cs csharp c# java kotlin go rust rs swift zig",
    comments: SLASH,
    strings: [quoted('"'), CHARACTER],
    keywords: `${CONTROL} auto bool case catch char class const default defer do double enum extern final float fn
      fun func impl import in include int interface let long loop match mod mut namespace new nil null nullptr package
      private pub public range self static struct switch template this throw trait try type typedef use using val var void`,
  },
  {
    names: "bash sh shell zsh console ruby rb yaml yml toml ini dockerfile makefile r",
    comments: HASH,
    strings: [quoted('"'), String.raw`\B${quoted("'")}`],
    keywords: `${CONTROL} case class def do done elif end esac export fi function in local null then`,
  },
  {
    names: "sql",
    comments: ["--.*"],
    strings: QUOTES,
    keywords: `and as by create delete desc distinct from group having in inner insert into is join key left limit not
      null on or order primary select set table union update values where with`,
    flags: "i",
  },
  {
    names: "css scss",
    comments: SLASH.slice(1),
    strings: QUOTES,
    keywords: String.raw`[a-z][a-z-]{0,40}(?=:\s)`,
  },
  {
    names: "html xml svg",
    comments: [between("<!--", "-->")],
    strings: [quoted('"')],
    keywords: String.raw`(?<=</?)[\w-]+`,
  },
];

function pattern({ comments, strings, keywords, flags = "" }) {
  const kinds = [
    `(?<comment>${comments.join("|")})`,
    `(?<string>${strings.join("|")})`,
    String.raw`\b(?<keyword>${keywords.split(/\s+/).join("|")})\b`,
    String.raw`\b(?<number>\d[\w.]*)`,
    String.raw`\b(?<call>\w+)(?=\()`,
  ];
  return new RegExp(kinds.join("|"), `g${flags}`);
}

const PATTERNS = new Map(
  FAMILIES.flatMap((family) => family.names.split(" ").map((name) => [name, pattern(family)])),
);

export function highlight(code, language) {
  const tokens = PATTERNS.get(language.toLowerCase());
  if (!tokens || code.length > LONGEST) return [code];
  const nodes = [];
  let position = 0;
  for (const token of code.matchAll(tokens)) {
    const kind = Object.keys(token.groups).find((name) => token.groups[name]);
    nodes.push(code.slice(position, token.index), element("span", { class: kind }, token[0]));
    position = token.index + token[0].length;
  }
  return [...nodes, code.slice(position)];
}
