// The open chat's messages, and the scrolling that follows a reply.

import { byId } from "./dom.js";
import { assistantView, userView } from "./messages.js";

// However long a block grows, drawing it leaves most of the time to the user and to a model on the same CPU.
const SHORTEST_REST_MS = 40;
const REST_PER_WORK = 5;

export class Transcript {
  #scroller = byId("scroller");
  #list = byId("messages");
  #jump = byId("jump");
  #views = new WeakMap();
  #actions;
  #chat;
  #busy = false;
  #following = true;
  #lastTop = 0;
  #drawPending = false;
  #restUntil = 0;

  constructor(actions) {
    this.#actions = actions;
    this.#scroller.onscroll = () => this.#noteScroll();
    this.#jump.onclick = () => this.follow();
    new ResizeObserver(() => this.#keepUp()).observe(this.#scroller);
  }

  get isEditing() {
    return Boolean(this.#list.querySelector(".editor"));
  }

  show(chat, busy) {
    if (chat !== this.#chat) this.#following = true;
    this.#chat = chat;
    this.#busy = busy;
    const views = chat.messages.map((message) => this.#view(message));
    const nodes = new Set(views.map((view) => view.node));
    for (const node of [...this.#list.children]) if (!nodes.has(node)) node.remove();
    views.forEach((view, index) => {
      view.update({ busy, isLast: index === views.length - 1 });
      if (!view.node.isConnected) this.#list.append(view.node);
    });
    byId("welcome").hidden = views.length > 0;
    this.#keepUp();
  }

  /** The last message has more text. */
  drawSoon() {
    if (this.#drawPending) return;
    this.#drawPending = true;
    setTimeout(() => requestAnimationFrame(() => this.#draw()), this.#restUntil - performance.now());
  }

  /** The reply as it reads on the page, without Markdown's marks. */
  spoken(message) {
    return this.#view(message).node.querySelector(":scope > .prose")?.innerText ?? "";
  }

  follow() {
    this.#following = true;
    this.#keepUp();
  }

  #draw() {
    this.#drawPending = false;
    if (!this.#busy) return;
    const start = performance.now();
    this.#view(this.#chat.messages.at(-1)).update({ busy: true, isLast: true });
    this.#keepUp();
    const end = performance.now();
    this.#restUntil = end + Math.max(SHORTEST_REST_MS, (end - start) * REST_PER_WORK);
  }

  #view(message) {
    const create = message.role === "user" ? userView : assistantView;
    if (!this.#views.has(message)) this.#views.set(message, create(message, this.#actions));
    return this.#views.get(message);
  }

  /** Any move upward lets go of the reply, and reaching the bottom takes hold again. */
  #noteScroll() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    const below = scrollHeight - scrollTop - clientHeight;
    if (scrollTop < this.#lastTop && below > 2) this.#following = false;
    else if (scrollTop !== this.#lastTop && below < 24) this.#following = true;
    this.#lastTop = scrollTop;
    this.#jump.hidden = this.#following;
  }

  #keepUp() {
    if (this.#following && !this.isEditing) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#lastTop = this.#scroller.scrollTop;
    this.#jump.hidden = this.#following;
  }
}
