// The chats in this browser. Each has its own key, so tabs that work on different chats never meet.

import { newId, readChat, titleOf } from "./format.js";

const PREFIX = "puna.chat.";

/** Sends "change" when anything changed, and "fork" when two tabs changed the same chat. */
export class Store extends EventTarget {
  chats = new Map();
  /** Chats that the browser refused to store. They stay in memory, and every later save tries them again. */
  unsaved = new Set();
  /** Key to the `text` and `error` of entries that are damaged or too new. They are never written over. */
  unreadable = new Map();
  #lastSeen = new Map();
  #isInUse;

  /** A chat that `isInUse` takes no changes from other tabs. */
  constructor(isInUse) {
    super();
    this.#isInUse = isInUse;
    for (const key of storedKeys()) this.#load(key);
    addEventListener("storage", ({ key }) => this.#reload(key === null ? [...this.#lastSeen.keys()] : [key]));
    // A page that comes back from the history's cache has missed those events.
    addEventListener("pageshow", () => this.#reload([...this.#lastSeen.keys(), ...storedKeys()]));
  }

  newestFirst() {
    return [...this.chats.values()].sort((first, second) => second.updated - first.updated);
  }

  save(...chats) {
    for (const chat of chats) {
      this.chats.set(chat.id, chat);
      this.unsaved.add(chat);
    }
    for (const chat of this.unsaved) {
      try {
        this.#write(chat);
        this.unsaved.delete(chat);
      } catch (error) {
        if (!(error instanceof DOMException)) throw error;
      }
    }
    this.dispatchEvent(new Event("change"));
  }

  delete(chat) {
    this.chats.delete(chat.id);
    this.unsaved.delete(chat);
    if (this.#lastSeen.delete(PREFIX + chat.id)) localStorage.removeItem(PREFIX + chat.id);
    this.save();
  }

  deleteUnreadable(keys) {
    for (const key of keys) if (this.unreadable.delete(key)) localStorage.removeItem(key);
    this.save();
  }

  /** Add the chats that are not here already, replacing none, and return them. */
  merge(chats) {
    const identity = (chat) => JSON.stringify({ ...readChat(chat), id: "" });
    const present = new Set([...this.chats.values()].map(identity));
    const added = chats.filter((chat) => !present.has(identity(chat)));
    for (const chat of added) {
      if (this.chats.has(chat.id) || this.unreadable.has(PREFIX + chat.id)) chat.id = newId();
      this.chats.set(chat.id, chat);
    }
    this.save(...added);
    return added;
  }

  #write(chat) {
    const stored = localStorage.getItem(PREFIX + chat.id);
    if (stored !== null && stored !== this.#lastSeen.get(PREFIX + chat.id)) this.#fork(chat);
    const text = JSON.stringify(chat);
    localStorage.setItem(PREFIX + chat.id, text);
    this.#lastSeen.set(PREFIX + chat.id, text);
  }

  /** The other tab keeps the id, and this tab goes on in a copy. */
  #fork(chat) {
    this.chats.delete(chat.id);
    this.#load(PREFIX + chat.id);
    Object.assign(chat, { id: newId(), title: `${titleOf(chat)} (copy)` });
    this.chats.set(chat.id, chat);
    this.dispatchEvent(new Event("fork"));
  }

  #reload(keys) {
    for (const key of keys.filter((each) => each.startsWith(PREFIX))) {
      const chat = this.chats.get(key.slice(PREFIX.length));
      const isHeld = chat && (this.unsaved.has(chat) || this.#isInUse(chat));
      if (!isHeld && localStorage.getItem(key) !== this.#lastSeen.get(key)) this.#load(key);
    }
    this.dispatchEvent(new Event("change"));
  }

  #load(key) {
    const id = key.slice(PREFIX.length);
    const text = localStorage.getItem(key);
    const known = this.chats.get(id);
    this.chats.delete(id);
    this.#lastSeen.delete(key);
    this.unreadable.delete(key);
    if (text === null) return;
    try {
      // The same object, since the page may be showing it.
      this.chats.set(id, Object.assign(known ?? {}, readChat(JSON.parse(text)), { id }));
      this.#lastSeen.set(key, text);
    } catch (error) {
      this.unreadable.set(key, { text, error });
    }
  }
}

function storedKeys() {
  try {
    return Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
  } catch {
    return []; // Storage is turned off. The first save fails too, and the user is told then.
  }
}
