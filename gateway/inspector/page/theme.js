// Light or dark: as the system has it, until the button is pressed.

import { byId } from "./dom.js";

const root = document.documentElement;

if (sessionStorage.theme) root.dataset.theme = sessionStorage.theme;

byId("theme").addEventListener("click", () => {
  const now = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = sessionStorage.theme = now === "dark" ? "light" : "dark";
});
