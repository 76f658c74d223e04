// Joins the parts: which chat is open, and what each control does to it.

import { offerBackups } from "./backup.js";
import { Composer, isComposing } from "./composer.js";
import { byId } from "./dom.js";
import { newChat, titleOf } from "./format.js";
import { chooseModel, showModel } from "./models.js";
import { announce, dismiss, notify } from "./notices.js";
import { Replies } from "./replies.js";
import { editSettings } from "./settings.js";
import { showChats } from "./sidebar.js";
import { Store } from "./store.js";
import { switchTheme } from "./theme.js";
import { Transcript } from "./transcript.js";

const TITLE_LENGTH = 60;

const store = new Store((each) => replies.in(each) || (each === chat && transcript.isEditing));
const replies = new Replies(store, chooseModel, (each) => each === chat && transcript.drawSoon());
const transcript = new Transcript({ regenerate: answer, rewrite, isLastQuestion });
const composer = new Composer({ send, stop: () => replies.stop(chat) });
let chat = chatInAddress();

function chatInAddress() {
  return store.chats.get(location.hash.slice(1)) ?? newChat(store.newestFirst()[0]);
}

function show() {
  const busy = Boolean(replies.in(chat));
  const hash = store.chats.has(chat.id) ? `#${chat.id}` : "";
  if (hash !== location.hash) history.replaceState(null, "", location.pathname + location.search + hash);
  document.title = chat.title ? `${chat.title} · Puna` : "Puna";
  if (document.activeElement !== byId("title")) byId("title").value = chat.title;
  byId("open-settings").classList.toggle(
    "changed",
    Boolean(chat.system || Object.keys(chat.sampling).length),
  );
  showChats(store.newestFirst(), chat, remove);
  showModel(chat);
  transcript.show(chat, busy);
  composer.show(chat, busy);
}

function open(other) {
  chat = other;
  byId("sidebar").hidePopover();
  show();
  composer.focus();
}

function change(fields, changed = chat) {
  store.save(Object.assign(changed, fields, { updated: Date.now() }));
}

function send(content) {
  const title = chat.title || [...content.trim().split("\n")[0]].slice(0, TITLE_LENGTH).join("");
  change({ title, messages: [...chat.messages, { role: "user", content }] });
  answer();
}

async function answer() {
  const asked = chat;
  dismiss("reply");
  announce("Replying");
  const reply = await replies.write(asked, () => {
    show();
    transcript.follow();
    composer.focus();
  });
  if (asked === chat) announce(reply.error ?? transcript.spoken(reply));
}

function isLastQuestion(message) {
  return chat.messages.findLast(({ role }) => role === "user") === message;
}

/** Changing an earlier message would discard all after it, so that goes on in a new chat. */
function rewrite(message, content) {
  const messages = chat.messages.slice(0, chat.messages.indexOf(message));
  if (isLastQuestion(message) && !replies.in(chat)) chat.messages = messages;
  else chat = { ...newChat(chat), title: `${titleOf(chat)} (edited)`, messages: structuredClone(messages) };
  send(content);
}

function remove(removed) {
  replies.stop(removed);
  store.delete(removed);
  if (removed === chat) open(newChat(chat));
  byId("sidebar").hidePopover();
  composer.focus();
  const undo = () => {
    dismiss("delete");
    store.save(removed);
    open(removed);
  };
  notify("delete", `Deleted “${titleOf(removed)}”.`, { Undo: undo });
}

byId("new-chat").onclick = () => {
  if (location.hash) history.pushState(null, "", location.pathname + location.search);
  open(newChat(chat));
};
byId("theme").onclick = switchTheme;
byId("model").onchange = ({ target }) => change({ model: target.value });
byId("title").onchange = ({ target }) => change({ title: target.value.trim() });
byId("open-settings").onclick = () => {
  const edited = chat;
  editSettings(edited, (settings) => change(settings, edited));
};
addEventListener("hashchange", () => open(chatInAddress()));
addEventListener("keydown", (event) => {
  const closesSomething = document.querySelector("dialog[open], :popover-open");
  if (event.key === "Escape" && !isComposing(event) && !closesSomething) replies.stop(chat);
});
store.addEventListener("change", show);

offerBackups(store);
open(chat);
chooseModel(chat).catch((error) => notify("server", error.message, { Retry: () => location.reload() }));
