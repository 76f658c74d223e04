// Which of the server's models a chat talks to.

import { chatModels } from "./api.js";
import { byId, element } from "./dom.js";
import { dismiss } from "./notices.js";

let names = [];

/** A chat may name a model that this server does not have. It then gets the first. */
const modelOf = (chat) => (names.includes(chat.model) ? chat.model : names[0]);

export async function chooseModel(chat) {
  if (!names.length) {
    names = await chatModels();
    if (!names.length) throw new Error("This server has no model that can chat.");
    dismiss("server");
    byId("model").replaceChildren(...names.map((name) => element("option", { value: name }, name)));
    byId("model").hidden = names.length === 1;
    byId("only-model").textContent = names.length === 1 ? names[0] : "";
    showModel(chat);
  }
  return modelOf(chat);
}

export function showModel(chat) {
  byId("model").value = modelOf(chat);
}
