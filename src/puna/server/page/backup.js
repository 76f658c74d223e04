// Export, import, and telling the user when the store cannot keep or read something.

import { byId, element } from "./dom.js";
import { NewerVersion, readFile, writeFile } from "./format.js";
import { count, dismiss, notify } from "./notices.js";

export function offerBackups(store) {
  const picker = byId("import-file");
  byId("export").onclick = () => exportAll(store);
  byId("import").onclick = () => picker.click();
  picker.onchange = async () => {
    await importFile(store, picker.files[0]);
    picker.value = "";
  };
  store.addEventListener("change", () => reportFaults(store));
  store.addEventListener("fork", () =>
    notify("fork", "Another tab changed this chat too. Both versions are kept."),
  );
  addEventListener("beforeunload", (event) => {
    if (store.unsaved.size) event.preventDefault();
  });
  reportFaults(store);
}

function exportAll(store) {
  const unreadable = Object.fromEntries([...store.unreadable].map(([key, { text }]) => [key, text]));
  const file = new Blob([writeFile(store.newestFirst(), unreadable)], { type: "application/json" });
  const href = URL.createObjectURL(file);
  element("a", { href, download: `puna-chats-${new Date().toISOString().slice(0, 10)}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function importFile(store, file) {
  try {
    const chats = readFile(await file.text());
    const added = store.merge(chats).length;
    const skipped = chats.length > added ? ` Skipped ${chats.length - added} that you already have.` : "";
    notify("import", `Imported ${count(added, "chat")}.${skipped}`);
  } catch (error) {
    const cause = error instanceof SyntaxError ? `it is not JSON (${error.message})` : error.message;
    notify("import", `Nothing was imported from ${file.name}: ${cause}.`);
  }
  byId("sidebar").hidePopover();
}

const reported = { unsaved: 0, newer: 0, damaged: 0 };

function reportFaults(store) {
  const isNewer = (key) => store.unreadable.get(key).error instanceof NewerVersion;
  const keys = [...store.unreadable.keys()];
  const damaged = keys.filter((key) => !isNewer(key));
  const report = (topic, number, text, actions) => {
    if (number === reported[topic]) return;
    reported[topic] = number;
    if (!number) return dismiss(topic);
    notify(topic, text(count(number, "chat")), { Export: () => exportAll(store), ...actions });
  };
  report(
    "unsaved",
    store.unsaved.size,
    (chats) =>
      `The browser's storage is full or turned off, so ${chats} could not be saved. ` +
      "Export before you close this tab, or delete old chats to make room.",
  );
  report(
    "newer",
    keys.length - damaged.length,
    (chats) => `A newer Puna saved ${chats} that this one cannot show. Nothing was changed.`,
  );
  report(
    "damaged",
    damaged.length,
    (chats) =>
      `The browser's storage has ${chats} too damaged to show. The text is kept, and an export includes it.`,
    { Delete: () => confirm("Delete what is damaged, for good?") && store.deleteUnreadable(damaged) },
  );
}
