// Which of the server's models a chat talks to.

import { chatModels } from "./api.js";
import { byId, element } from "./dom.js";
import { dismiss } from "./notices.js";

let names = [];
let shownChat;

/** A chat may name a model that this server does not have. It then gets the first. */
const modelOf = (chat) => (names.includes(chat.model) ? chat.model : names[0]);

/** Asks each time, since the server may have been started again with other models. */
export async function chooseModel(chat) {
  names = await chatModels();
  if (!names.length) throw new Error("This server has no model that can chat.");
  dismiss("server");
  byId("model").replaceChildren(...names.map((name) => element("option", { value: name }, name)));
  byId("model").hidden = names.length === 1;
  byId("only-model").textContent = names.length === 1 ? names[0] : "";
  showModel(shownChat);
  return modelOf(chat);
}

export function showModel(chat) {
  shownChat = chat;
  byId("model").value = modelOf(chat);
}
