// The list of chats.

import { byId, element, iconButton } from "./dom.js";
import { titleOf } from "./format.js";

let drawn = "";

export function showChats(chats, open, remove) {
  // A reply is saved every few seconds, and drawing the list again would take the keyboard's focus from it.
  const state = JSON.stringify([open.id, chats.map(({ id, title }) => [id, title])]);
  if (state === drawn) return;
  drawn = state;
  const row = (chat) => {
    const link = element(
      "a",
      { href: `#${chat.id}`, dir: "auto", "aria-current": chat === open && "page" },
      titleOf(chat),
    );
    link.onclick = () => byId("sidebar").hidePopover();
    return element(
      "li",
      {},
      link,
      iconButton("delete", `Delete ${titleOf(chat)}`, () => remove(chat)),
    );
  };
  byId("chats").replaceChildren(...chats.map(row));
}
