// Light or dark: as the system is, until the user chooses the other.

import { recall, remember } from "./preferences.js";

const root = document.documentElement;
const systemTheme = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

root.dataset.theme = recall("theme");

export function switchTheme() {
  const wanted = (root.dataset.theme || systemTheme()) === "dark" ? "light" : "dark";
  root.dataset.theme = wanted === systemTheme() ? "" : wanted;
  remember("theme", root.dataset.theme);
}
