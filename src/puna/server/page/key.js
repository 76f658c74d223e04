// The API key, for a server that wants one.

import { byId } from "./dom.js";
import { recall, remember } from "./preferences.js";

let key = recall("key");
let asking;

export function authorization() {
  // A header's value is bytes, one to a character.
  return key ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
}

/** Resolves to whether the user gave a key. Requests that are refused together share one question. */
export function askForKey() {
  const dialog = byId("key-dialog");
  const form = dialog.querySelector("form");
  return (asking ??= new Promise((resolve) => {
    byId("key-refused").hidden = !key;
    byId("key-cancel").onclick = () => dialog.close();
    dialog.returnValue = "";
    dialog.onclose = () => {
      const given = dialog.returnValue === "given";
      if (given) {
        key = form.elements.key.value.trim();
        remember("key", key, { thisTabOnly: !form.elements.lasting.checked });
      }
      form.elements.key.value = "";
      asking = undefined;
      resolve(given);
    };
    dialog.showModal();
  }));
}
