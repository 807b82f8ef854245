// People's work on each image: what the server has stored, the boxes that are not saved yet, and the one undo history.
//
// Writes go out one at a time, and each names the version that the person was looking at. Only what the server has
// confirmed is shown as saved.

import { go } from "./address.js";
import { call } from "./api.js";
import { emit } from "./dom.js";
import { problem, toast } from "./notices.js";

const HISTORY_LENGTH = 500;
const stored = new Map(); // by image id: the newest record that is shown
const held = new Map(); // by image id: how many edits are under way, and the newest record that has come meanwhile
const drafts = new Map(); // by image id, and then by the box's key
// A step is { id, name, what, version, drafts }. `drafts` holds the boxes as they were before it, or null for none.
const steps = JSON.parse(sessionStorage.getItem("history")) ?? { undo: [], redo: [] };
let queue = Promise.resolve();

export const workOf = (photo) => stored.get(photo.id) ?? photo;
export const written = () => queue;
export const draftsOf = (photo) => drafts.get(photo.id) ?? new Map();

/** Take in a record from the server, unless a newer one is known. */
export function remember(photo) {
  const waiting = held.get(photo.id);
  if (!waiting) show(photo);
  else if (photo.version >= (waiting.newest?.version ?? 0)) waiting.newest = photo;
}

function show(photo) {
  if (stored.get(photo.id)?.version >= photo.version) return;
  stored.set(photo.id, photo);
  emit("work", photo.id);
}

/** Keep an image's version as the person has seen it, until the function that is returned is called. */
export function hold({ id }) {
  const waiting = held.get(id) ?? held.set(id, { count: 0 }).get(id);
  waiting.count += 1;
  return () => {
    waiting.count -= 1;
    if (waiting.count) return;
    held.delete(id);
    if (waiting.newest) show(waiting.newest);
  };
}

/** Set boxes by their keys, where null drops one. Returns them as they were. */
export function setDrafts({ id }, changes) {
  const own = drafts.get(id) ?? drafts.set(id, new Map()).get(id);
  const before = Object.fromEntries(Object.keys(changes).map((key) => [key, own.get(key) ?? null]));
  for (const [key, box] of Object.entries(changes)) {
    if (box) own.set(key, box);
    else own.delete(key);
  }
  if (!own.size) drafts.delete(id);
  emit("work", id);
  return before;
}

/** Add a step to the history. `what` says what was done, as in "accept a box". */
export function record({ id, name }, what, before = {}) {
  const step = { id, name, what, drafts: before };
  steps.undo = [...steps.undo.slice(1 - HISTORY_LENGTH), step];
  steps.redo = [];
  return step;
}

/**
 * Write an image's "reviews" or its "caption". `build` is given the work as the earlier writes have left it, and returns
 * the request's body, or nothing if there is nothing to change. Resolves to the error, if there was one.
 */
export function save(photo, part, step, build) {
  const release = hold(photo);
  return enqueue(async () => {
    try {
      const before = workOf(photo);
      const body = build(before);
      if (!body) return;
      const after = await call("PATCH", `images/${photo.id}/${part}`, { body: { replaces: before.version, ...body } });
      if (contentOf(after, part) !== contentOf(before, part)) step.version = after.version;
      show({ ...after, id: photo.id });
    } catch (error) {
      await report(photo, `Not saved for ${photo.name}: ${step.what}.`, error);
      return error;
    } finally {
      release();
    }
  });
}

const contentOf = (work, part) =>
  JSON.stringify(part === "caption" ? work.saved_caption : [work.reviews, work.proposals, work.complete, work.complete_labels]);

export const undo = () => reverse("undo", "redo", "Undone");
export const redo = () => reverse("redo", "undo", "Redone");

function reverse(from, to, done) {
  emit("undoing");
  const step = steps[from].pop();
  if (!step) return toast(`There is nothing to ${from} in this tab.`);
  enqueue(async () => {
    if (!step.version && !Object.keys(step.drafts).length) return toast(`Nothing to ${from}: “${step.what}” changed nothing in ${step.name}.`);
    try {
      const after = step.version && (await call("POST", `images/${step.id}/undo`, { body: { version: step.version } }));
      if (after) show({ ...after, id: step.id });
      steps[to].push({ ...step, version: after?.version, drafts: setDrafts(step, step.drafts) });
      toast(`${done}: ${step.what} in ${step.name}.`);
      emit("undone", step.id);
    } catch (error) {
      if (!error.status || error.status >= 429) steps[from].push(step); // it may work at the next try
      await report(step, `Could not ${from} in ${step.name}: ${step.what}.`, error);
    }
  });
}

function enqueue(task) {
  queue = queue.then(task).finally(keepHistory);
  return queue;
}

/** Stored changes can be undone after a reload. Boxes that were never saved are gone by then. */
function keepHistory() {
  const kept = (list) => list.filter((step) => step.version).map((step) => ({ ...step, drafts: {} }));
  sessionStorage.setItem("history", JSON.stringify({ undo: kept(steps.undo), redo: kept(steps.redo) }));
}

async function report({ id }, failure, error) {
  const conflict = error.status === 409;
  const cause = conflict ? "Another tab or program has changed it since, and that work is kept." : error.message;
  problem(`${failure} ${cause}`, ["Open", () => go({ image: id })]);
  if (conflict) await call("GET", `images/${id}`).then((photo) => remember({ ...photo, id }), () => {});
}

addEventListener("beforeunload", (event) => (drafts.size || held.size) && event.preventDefault());
