// What the page has to tell the user, outside the conversation.

import { button, byId, element, iconButton } from "./dom.js";

const shown = new Map();

/** Show a notice in place of the last one on this topic. `actions` maps labels to functions. */
export function notify(topic, text, actions = {}) {
  dismiss(topic);
  const buttons = Object.entries(actions).map(([label, act]) => button(label, act));
  const close = iconButton("close", "Dismiss", () => dismiss(topic));
  shown.set(
    topic,
    element("div", { class: "notice", role: "alert" }, element("p", {}, text), buttons, close),
  );
  byId("notices").append(shown.get(topic));
}

export function dismiss(topic) {
  shown.get(topic)?.remove();
  shown.delete(topic);
}

/** Tell a screen reader. */
export function announce(text) {
  byId("announcement").replaceChildren(element("p", {}, text));
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
