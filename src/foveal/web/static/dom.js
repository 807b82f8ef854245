// Building elements. Strings only ever become text nodes, so no name or caption can be read as markup.

export const $ = (id) => document.getElementById(id);

export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter(Boolean));
  return element;
}

/** Set what differs, and so keep a field's caret and spare a screen reader a repeat. */
export function update(element, properties) {
  for (const [name, value] of Object.entries(properties)) if (element[name] !== value) element[name] = value;
}

export const emit = (name, detail) => dispatchEvent(new CustomEvent(`foveal:${name}`, { detail }));
export const on = (name, listener, signal) => addEventListener(`foveal:${name}`, ({ detail }) => listener(detail), { signal });

/** A function that gives a new abort signal at each call, and aborts the one before. */
export function latestOnly() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}

export const score = (value) => make("span", { class: "score" }, value.toFixed(2));
export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
export const lines = (field) => field.value.split("\n").map((line) => line.trim()).filter(Boolean);
export const sentence = (text) => text[0].toUpperCase() + text.slice(1);

export const isTyping = (event) => event.target.matches("input:not([type=checkbox]), textarea, select");

export function onEnter(field, action) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    if (!event.repeat) action();
  });
}

/** Run the action that a key names, as in "a" or "Shift+a", unless the key is part of a browser's shortcut. */
export function press(event, actions) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const action = (event.shiftKey && actions[`Shift+${key}`]) || actions[key];
  if (!action || event.metaKey || ((event.ctrlKey || event.altKey) && !event.getModifierState("AltGraph"))) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("Arrow")) action(); // a held key must not judge a row of images
}

// The second click of a double click would land on whatever the first has brought up.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("[data-once] button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
