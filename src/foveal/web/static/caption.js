// The caption editor, in the list of captions and in the image view.
//
// It shows what is being typed, or else a person's saved caption, or else the model's. The three are kept apart, so a
// model's late reply displaces nothing.

import { modelFor } from "./address.js";
import { call } from "./api.js";
import { emit, make, on, onEnter, update } from "./dom.js";
import { toast } from "./notices.js";
import { record, save, workOf } from "./work.js";

const drafts = new Map(); // by image id: the `text`, the version that it `replaces`, and the caption that it was typed `over`
const generated = new Map(); // by image id and model
addEventListener("beforeunload", (event) => drafts.size && event.preventDefault());

export function captionEditor(photo, { signal, onSaved } = {}) {
  const { id } = photo;
  const model = modelFor("caption");
  const key = `${id} ${model}`;
  const field = make("textarea", { "aria-label": `Caption of ${photo.name}`, maxlength: 10000, rows: 2, dir: "auto" });
  const note = make("span", { role: "status" });
  const theirs = make("p", { class: "note error" });
  const write = make("button", { type: "button" }, "Write one");
  const discard = make("button", { type: "button", class: "quiet", title: "Drop what you have typed" }, "Discard");
  const revert = make("button", { type: "button", class: "quiet", title: "Delete the saved caption" }, "Revert");
  const submit = make("button", { hidden: photo.uploaded }, "Save");
  const buttons = make("div", { class: "row", "data-once": "" }, note, write, discard, revert, submit);
  const form = make("form", { class: "editor" }, field, theirs, buttons);
  let activity = null; // what is under way or has failed: its text, and its class
  let asked = false;

  const savedText = () => workOf(photo).saved_caption;
  const storedText = () => savedText() ?? generated.get(key)?.text ?? "";

  function show() {
    const [draft, saved, written] = [drafts.get(id), savedText(), generated.get(key)];
    update(field, { value: draft?.text ?? storedText(), readOnly: photo.uploaded });
    const origin = saved ? ["✓ Saved", "saved"] : [written ? `By the model, score ${written.score.toFixed(2)}` : "No caption yet", ""];
    const [text, kind] = activity ?? (draft ? ["Not saved yet", "unsaved"] : origin);
    update(note, { textContent: text, className: `note ${kind}` });
    const overtaken = Boolean(draft) && draft.over !== saved && activity?.[1] !== "busy";
    update(theirs, { hidden: !overtaken, textContent: saved ? `Saved meanwhile: “${saved}”` : "The saved caption has been deleted meanwhile." });
    write.hidden = Boolean(saved || written || draft);
    discard.hidden = !draft;
    revert.hidden = !saved || Boolean(draft);
    submit.ariaDisabled = !field.value.trim();
    if (!saved && !written && !asked && !photo.uploaded) generate("GET", { query: { model } });
  }

  async function during(doing, work) {
    const own = (activity = [doing, "busy"]);
    show();
    const error = await work;
    if (activity === own) activity = error ? [error.status === 409 ? "Not saved: it has been changed elsewhere." : error.message, "error"] : null;
    emit("caption", id);
  }

  /** Read the model's stored caption, or have it write one. */
  async function generate(method, options) {
    asked = true;
    try {
      const caption = await call(method, `images/${id}/caption`, { ...options, signal });
      if (caption && !caption.edited) generated.set(key, caption);
      emit("caption", id);
    } catch (error) {
      return error;
    }
  }

  async function store(text, what) {
    const typed = drafts.get(id);
    const build = (work) => text !== work.saved_caption && { text, replaces: drafts.get(id)?.replaces ?? work.version };
    const error = await save(photo, "caption", record(photo, what), build);
    const [draft, { version, saved_caption: saved }] = [drafts.get(id), workOf(photo)];
    if (draft && !error && draft === typed) drafts.delete(id);
    else if (draft && !error) drafts.set(id, { ...draft, replaces: version, over: saved });
    else if (draft && error.status === 409) draft.replaces = version; // the other caption is shown now, so a second Save means it
    return error;
  }

  field.oninput = () => {
    const { version, saved_caption: saved } = workOf(photo);
    if (field.value === storedText() && activity?.[1] !== "busy") drafts.delete(id);
    else drafts.set(id, { replaces: version, over: saved, ...drafts.get(id), text: field.value });
    if (activity?.[1] === "error") activity = null;
    emit("caption", id);
  };
  onEnter(field, () => form.requestSubmit());
  form.onsubmit = (event) => {
    event.preventDefault();
    if (photo.uploaded || !field.value.trim()) return;
    field.focus();
    during("Saving…", store(field.value, "save the caption"));
    onSaved?.();
  };
  // Each of these buttons goes away once it has worked, so it hands the focus to the field.
  write.onclick = () => {
    field.focus();
    during("Writing…", generate("POST", { body: { model } }));
  };
  discard.onclick = () => {
    field.focus();
    drafts.delete(id);
    activity = null;
    emit("caption", id);
  };
  revert.onclick = () => {
    field.focus();
    const reverted = store(null, "delete the caption");
    reverted.then((error) => error || toast("The saved caption is deleted. Undo brings it back."));
    during("Reverting…", reverted);
  };

  if (photo.caption) generated.set(key, photo.caption);
  for (const name of ["caption", "work"]) on(name, (changed) => changed === id && show(), signal);
  show();
  return form;
}
