// The dialog for a chat's system prompt and sampling. An empty field leaves the choice to the server.

import { defaultSampling } from "./api.js";
import { byId } from "./dom.js";
import { SAMPLING } from "./format.js";
import { chooseModel } from "./models.js";

const FRESH_SEED = 2 ** 32 - 1; // How the server says that it has none.

export function editSettings(chat, onSave) {
  const dialog = byId("settings");
  const form = dialog.querySelector("form");
  const fields = SAMPLING.map((name) => form.elements[name]);
  form.elements.system.value = chat.system;
  for (const field of fields) field.value = chat.sampling[field.name] ?? "";
  byId("settings-reset").onclick = () => fields.forEach((field) => (field.value = ""));
  // Escape keeps the changes too, so that a long prompt cannot be lost to one key.
  dialog.onclose = () => {
    const given = fields.filter((field) => field.value && field.validity.valid);
    const sampling = Object.fromEntries(given.map((field) => [field.name, field.valueAsNumber]));
    const system = form.elements.system.value;
    if (JSON.stringify([system, sampling]) !== JSON.stringify([chat.system, chat.sampling]))
      onSave({ system, sampling });
  };
  dialog.showModal();
  showDefaults(chat, fields);
}

async function showDefaults(chat, fields) {
  // They are only hints. If the server is away, sending a message will say so.
  const defaults = await chooseModel(chat)
    .then(defaultSampling)
    .catch(() => ({}));
  for (const field of fields) {
    const value = defaults[field.name];
    const isSet = Number.isFinite(value) && value >= 0 && value !== FRESH_SEED;
    field.placeholder = isSet ? Number(value.toFixed(4)) : (field.dataset.unset ?? "default");
  }
}
