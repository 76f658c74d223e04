// Writing a message, or rewriting one.

import { byId } from "./dom.js";

export const hasTouchKeyboard = () => matchMedia("(pointer: coarse)").matches;

// Safari ends a composition before the Enter that confirms it, and marks that key only with this code.
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

/** Enter sends and Shift+Enter breaks the line. A touch keyboard has no Shift+Enter, so its Enter breaks it. */
export function sendOnEnter(field, send) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
    if (hasTouchKeyboard() && !event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    send();
  });
  field.addEventListener("input", () => fitToText(field));
}

export function fitToText(field) {
  field.style.height = "auto";
  field.style.height = `${field.scrollHeight}px`;
}

export class Composer {
  #field = byId("prompt");
  #button = byId("send");
  #drafts = new WeakMap();
  #chat;
  #busy = false;

  constructor({ send, stop }) {
    const submit = () => {
      const text = this.#field.value;
      if (this.#busy || !text.trim()) return;
      this.#write("");
      send(text);
    };
    sendOnEnter(this.#field, submit);
    this.#button.onclick = ({ detail: clicks }) => {
      // The second half of a double click would stop what the first half sent.
      if (clicks < 2) (this.#busy ? stop : submit)();
    };
  }

  show(chat, busy) {
    if (this.#chat && chat !== this.#chat) {
      this.#drafts.set(this.#chat, this.#field.value);
      this.#write(this.#drafts.get(chat) ?? "");
    }
    this.#chat = chat;
    this.#busy = busy;
    this.#button.classList.toggle("busy", busy);
    this.#button.title = this.#button.ariaLabel = busy ? "Stop" : "Send";
  }

  focus() {
    if (!hasTouchKeyboard()) this.#field.focus();
  }

  #write(text) {
    this.#field.value = text;
    fitToText(this.#field);
  }
}
