// The replies in progress. One goes on, and is saved, while the user looks at another chat.

import { streamChat } from "./api.js";
import { knownTimings } from "./format.js";
import { notify } from "./notices.js";

const SAVE_EVERY_MS = 2000;

const hasText = (message) => Boolean(message?.content || message?.reasoning);

export class Replies {
  #running = new Map();
  #store;
  #chooseModel;
  #onText;

  constructor(store, chooseModel, onText) {
    this.#store = store;
    this.#chooseModel = chooseModel;
    this.#onText = onText;
    // A phone may discard a hidden tab without another word.
    document.addEventListener("visibilitychange", () => this.#saveAll());
    addEventListener("pagehide", () => this.#saveAll());
  }

  /** The message being written in this chat, if any. */
  in(chat) {
    return this.#running.get(chat)?.reply;
  }

  stop(chat) {
    this.#running.get(chat)?.controller.abort();
  }

  /** Answer the chat's last user message. A reply that is there already is replaced once new text comes. */
  async write(chat, onStart) {
    const replaced = chat.messages.at(-1).role === "assistant" ? chat.messages.pop() : undefined;
    const messages = conversation(chat);
    // It is stored with this ending until it has its real one.
    const reply = { role: "assistant", content: "", ending: "interrupted" };
    const controller = new AbortController();
    chat.messages.push(reply);
    this.#running.set(chat, { reply, controller });
    onStart();
    try {
      reply.model = await this.#chooseModel(chat);
      await this.#receive(
        chat,
        reply,
        streamChat({ ...chat.sampling, model: reply.model, messages }, controller.signal),
      );
    } catch (error) {
      if (controller.signal.aborted) reply.ending = "stopped";
      else reply.error = error.message;
    }
    this.#running.delete(chat);
    if (hasText(replaced) && !hasText(reply)) {
      chat.messages.splice(-1, 1, replaced);
      if (reply.error) notify("reply", reply.error);
    }
    this.#save(chat);
    return reply;
  }

  async #receive(chat, reply, chunks) {
    let nextSave = 0;
    for await (const { choices, timings } of chunks) {
      const { delta, finish_reason } = choices?.[0] ?? {};
      if (delta?.reasoning_content) reply.reasoning = (reply.reasoning ?? "") + delta.reasoning_content;
      reply.content += delta?.content ?? "";
      if (timings) reply.timings = knownTimings(timings);
      if (finish_reason) reply.ending = finish_reason;
      this.#onText(chat);
      if (hasText(reply) && performance.now() > nextSave) {
        this.#save(chat);
        nextSave = performance.now() + SAVE_EVERY_MS;
      }
    }
    if (reply.ending === "interrupted") throw new Error("The connection broke before the reply ended.");
  }

  #saveAll() {
    for (const [chat, { reply }] of this.#running) if (hasText(reply)) this.#save(chat);
  }

  #save(chat) {
    const wasDeleted = !this.#store.chats.has(chat.id);
    if (!wasDeleted) this.#store.save(chat);
  }
}

function conversation({ system, messages }) {
  const turns = system.trim() ? [{ role: "system", content: system }] : [];
  for (const { role, content } of messages.filter((message) => message.content)) {
    // A failed reply leaves two user messages in a row, which many templates refuse.
    if (turns.at(-1)?.role === role) turns.at(-1).content += `\n\n${content}`;
    else turns.push({ role, content });
  }
  return turns;
}
