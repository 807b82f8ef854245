// The caption editor, in the list of captions and in the image view.

import { modelFor } from "./address.js";
import { call } from "./api.js";
import { make } from "./dom.js";

const drafts = new Map(); // unsaved words, by image, so that moving on loses nothing
addEventListener("beforeunload", (event) => drafts.size && event.preventDefault());

export function captionEditor(photo, { signal, onSaved } = {}) {
  const path = `images/${photo.id}/caption`;
  const model = modelFor("caption");
  const field = make("textarea", { "aria-label": `Caption of ${photo.name}`, maxlength: 10000, rows: 2, dir: "auto" });
  const note = make("span", { class: "note", role: "status" });
  const write = make("button", { type: "button" }, "Write one");
  const revert = make("button", { type: "button", class: "quiet" }, "Revert");
  const save = make("button", {}, "Save");
  const form = make("form", { class: "editor" }, field, make("div", { class: "row" }, note, write, revert, save));
  let caption = null;

  function show() {
    const draft = drafts.get(photo.id);
    const text = draft ?? caption?.text ?? "";
    if (field.value !== text) field.value = text;
    const origin = caption?.edited ? "✓ Saved" : caption && `By the model, score ${caption.score.toFixed(2)}`;
    note.className = "note";
    note.textContent = draft === undefined ? (origin ?? "No caption yet") : "Not saved yet";
    write.hidden = Boolean(caption);
    revert.hidden = !caption?.edited && draft === undefined;
    save.hidden = field.readOnly = Boolean(photo.uploaded);
    save.disabled = !text.trim();
  }

  async function run(doing, method, options) {
    note.className = "note busy";
    note.textContent = doing;
    try {
      caption = await call(method, path, options);
    } catch (error) {
      note.className = "note error";
      note.textContent = error.message;
      return;
    }
    if (method === "PUT" && drafts.get(photo.id) === options.body.text) drafts.delete(photo.id);
    if (method !== "GET") dispatchEvent(new CustomEvent("captioned", { detail: { id: photo.id, caption } }));
    show();
  }

  field.oninput = () => {
    if (field.value === (caption?.text ?? "")) drafts.delete(photo.id);
    else drafts.set(photo.id, field.value);
    show();
  };
  field.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    if (!save.hidden) save.click();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    run("Saving…", "PUT", { body: { text: field.value } });
    onSaved?.();
  };
  write.onclick = () => run("Writing…", "POST", { body: { model }, signal });
  revert.onclick = () => (drafts.delete(photo.id) ? show() : run("Reverting…", "DELETE", { query: { model } }));

  caption = photo.caption ?? null;
  show();
  if (!caption && !photo.uploaded) run("Loading…", "GET", { query: { model }, signal });
  const follow = ({ detail }) => {
    if (detail.id !== photo.id) return;
    caption = detail.caption;
    show();
  };
  addEventListener("captioned", follow, { signal });
  return form;
}
