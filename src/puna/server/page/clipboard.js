import { element, icon, iconButton } from "./dom.js";
import { announce, notify } from "./notices.js";

export function copyButton(label, getText) {
  const node = iconButton("copy", label, async () => {
    try {
      await copy(getText());
    } catch (error) {
      return notify("copy", `The browser refused to copy: ${error.message}`);
    }
    announce("Copied");
    node.replaceChildren(icon("check"));
    setTimeout(() => node.replaceChildren(icon("copy")), 1500);
  });
  return node;
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // That interface needs HTTPS or localhost, which a phone on the home network has neither of.
  const focused = document.activeElement;
  const field = element("textarea", { class: "unseen", readonly: true }, text);
  document.body.append(field);
  field.select();
  const copied = document.execCommand("copy");
  field.remove();
  focused.focus();
  if (!copied) throw new Error("select the text and copy it by hand.");
}
