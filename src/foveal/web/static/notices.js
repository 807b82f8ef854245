// Messages. A toast passes by itself. A problem stays in the dock until it is dismissed, whatever else is opened.

import { $, make } from "./dom.js";

const TOAST_MS = 5000;
let timer;

export function toast(message) {
  $("toast").textContent = message;
  clearTimeout(timer);
  timer = setTimeout(() => ($("toast").textContent = ""), TOAST_MS);
}

/** `action` is a button's text and what it does. */
export function problem(message, action) {
  for (const row of [...$("problems").children]) if (row.firstChild.textContent === message) row.remove();
  const button = (text, then) => make("button", { class: "quiet", onclick: () => (row.remove(), then?.()) }, text);
  const row = make("div", { class: "notice problem", role: "alert" }, make("p", {}, message), action && button(...action), button("Dismiss"));
  $("problems").append(row);
  row.scrollIntoView({ block: "nearest" });
}

export function complain(error) {
  if (error.name !== "AbortError") problem(error.message);
}

new ResizeObserver(() => document.documentElement.style.setProperty("--dock", `${$("dock").offsetHeight}px`)).observe($("dock"));
