// Building elements. Strings only ever become text nodes, so no name or caption can be read as markup.

export const $ = (id) => document.getElementById(id);

export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value !== undefined && value !== null && value !== false) element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter(Boolean));
  return element;
}

export const score = (value) => make("span", { class: "score" }, value.toFixed(2));
export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
export const lines = (field) => field.value.split("\n").map((line) => line.trim()).filter(Boolean);

export const isTyping = (event) => event.target.matches("input:not([type=checkbox]), textarea, select");

/** Run the action that a key names, unless the key is part of a browser's shortcut. */
export function press(event, actions) {
  const action = actions[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (!action || event.metaKey || ((event.ctrlKey || event.altKey) && !event.getModifierState("AltGraph"))) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) action(); // a held key must not judge a row of images
}

let toastTimer;

export function toast(message) {
  const element = $("toast");
  // Outside an open dialog it would be hidden from screen readers.
  ([...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body).append(element);
  element.showPopover();
  element.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.togglePopover(false), 6000);
}

export function complain(error) {
  if (error.name !== "AbortError") toast(error.message);
}
