// One message on the page. Each view has a `node`, and an `update` that brings it up to date.

import { copyButton } from "./clipboard.js";
import { fitToText, isComposing, sendOnEnter } from "./composer.js";
import { button, element, icon, iconButton } from "./dom.js";
import { Markdown } from "./markdown.js";
import { count } from "./notices.js";

const ENDINGS = new Map([
  ["length", "Reached the token limit"],
  ["stopped", "Stopped"],
  ["interrupted", "Unfinished"],
]);

export function userView(message, { rewrite, isLastQuestion }) {
  const edit = iconButton("edit", "Edit message", () => {
    const close = () => {
      editor.replaceWith(shown);
      edit.focus();
    };
    const editor = messageEditor(message, isLastQuestion(message), close, (text) => {
      close();
      rewrite(message, text);
    });
    shown.replaceWith(editor);
    fitToText(editor.firstChild);
    editor.firstChild.focus();
  });
  const text = element("p", { class: "bubble", dir: "auto" }, message.content);
  const shown = element(
    "div",
    {},
    text,
    element(
      "footer",
      {},
      copyButton("Copy message", () => message.content),
      edit,
    ),
  );
  return {
    node: element("article", { class: "user" }, element("h2", { class: "unseen" }, "You"), shown),
    update({ busy }) {
      edit.disabled = busy;
    },
  };
}

function messageEditor({ content }, isLast, cancel, send) {
  const field = element("textarea", { "aria-label": "Edited message", dir: "auto", rows: 1 }, content);
  const submit = () => field.value.trim() && send(field.value);
  sendOnEnter(field, submit);
  const hint = element("span", {}, isLast ? "This replaces the reply." : "This starts a new chat from here.");
  const buttons = [button("Cancel", cancel), button("Send edit", submit, { class: "primary" })];
  const editor = element("div", { class: "editor" }, field, element("footer", {}, hint, buttons));
  editor.onkeydown = (event) => {
    if (event.key === "Escape" && !isComposing(event)) cancel();
  };
  return editor;
}

export function assistantView(message, { regenerate }) {
  const [answer, reasoning] = [new Markdown(), new Markdown()];
  const summary = element("span");
  const fold = element(
    "details",
    { class: "reasoning" },
    element("summary", {}, icon("fold"), summary),
    reasoning.node,
  );
  const error = element("p", { class: "error" });
  const again = iconButton("again", "Regenerate", regenerate);
  const figures = element("span", { class: "figures" });
  const footer = element(
    "footer",
    {},
    copyButton("Copy reply", () => message.content),
    again,
    figures,
  );
  const heading = element("h2", { class: "unseen" }, "Assistant");
  const node = element("article", { class: "assistant" }, heading, fold, answer.node, error, footer);
  let wasDrawnWhole = false;
  return {
    node,
    update({ busy, isLast }) {
      again.hidden = busy || !isLast;
      if (wasDrawnWhole) return;
      const live = busy && isLast;
      const thinking = live && !message.content;
      node.ariaBusy = live;
      fold.hidden = !message.reasoning;
      summary.textContent = thinking ? "Thinking…" : "Reasoning";
      reasoning.show(message.reasoning ?? "", thinking);
      answer.show(message.content, live);
      error.hidden = !message.error;
      error.textContent = message.error ?? "";
      figures.textContent = describe(message, live);
      figures.title = describePrompt(message);
      wasDrawnWhole = !live;
    },
  };
}

function describe({ timings: { predicted_n, predicted_per_second } = {}, ending, error, model }, live) {
  const facts = [
    !live && !error && ENDINGS.get(ending),
    predicted_n && count(predicted_n, "token"),
    predicted_per_second && `${predicted_per_second.toFixed(1)} tokens/s`,
    !live && predicted_n && model,
  ];
  return facts.filter(Boolean).join(" · ");
}

function describePrompt({ timings: { prompt_n, cache_n = 0, prompt_per_second = 0 } = {} }) {
  if (prompt_n === undefined) return "";
  return `Prompt: ${count(prompt_n, "token")} at ${prompt_per_second.toFixed(1)} tokens/s, and ${cache_n} cached`;
}
