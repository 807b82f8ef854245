// An image's boxes, and what a person can do to them.
//
// A box is { key, label, box, proposed, score, verdict }. One that is stored also has its review's `id`. A suggestion is
// a model's box that is not stored. A draft has been drawn or changed, and is `unsaved`.

import { counted, on } from "./dom.js";
import { iou, sameBox } from "./frame.js";
import { toast } from "./notices.js";
import { draftsOf, hold, record, save, setDrafts, workOf } from "./work.js";

// These IoUs are those by which training and exports apply reviews to a model's boxes.
const MATCH_IOU = 0.5; // an accepted box takes the place of the one of its label that it overlaps most, from this on
const SAME_IOU = 0.7; // a verdict holds for every box of its label that overlaps so much
const RELABELLED_IOU = 0.9; // and an accepted box for one of another label that is nearly the one that was proposed
const RESTING_MS = 600;
let gesture, restTimer;

export const tidy = (label) => label.trim().split(/\s+/).join(" ");
export const sameLabel = (first, second) => tidy(first).toLowerCase() === tidy(second).toLowerCase();
export const stateOf = (box) => (box.unsaved ? "unsaved" : box.verdict);
export const isOpen = (box) => ["unsaved", "proposed"].includes(stateOf(box));

export const suggestion = ({ label, box, score = null }) => ({ key: `suggestion ${label} ${box}`, label, box, proposed: box, score, verdict: "proposed" });
export const drawnBox = (label, box) => ({ key: `drawn ${Math.random()}`, label, box, score: null, verdict: "proposed", drawn: true });

export function storedBoxes(photo) {
  const { reviews, proposals } = workOf(photo);
  return [...reviews, ...proposals].sort((a, b) => a.id - b.id).map((review) => ({ ...review, key: `review ${review.id}` }));
}

/** How well a stored box answers a suggestion of its own label, where 0 is not at all. */
export function overlap(review, { label, proposed }) {
  const best = Math.max(iou(review.proposed, proposed), iou(review.box, proposed));
  return sameLabel(review.label, label) && best >= (review.verdict === "rejected" ? SAME_IOU : MATCH_IOU) ? best : 0;
}

/** The stored boxes, the suggestions that none of them answers, and the drafts in their places. */
export function boxesOf(photo, suggestions = []) {
  const reviews = storedBoxes(photo);
  const open = new Set(suggestions);
  for (const review of reviews) {
    const best = Math.max(MATCH_IOU, ...suggestions.map((one) => overlap(review, one)));
    const isRelabelled = (one) => review.verdict === "accepted" && iou(review.proposed, one.proposed) >= RELABELLED_IOU;
    for (const one of suggestions) if (overlap(review, one) >= Math.min(best, SAME_IOU) || isRelabelled(one)) open.delete(one);
  }
  const boxes = new Map([...reviews, ...open].map((box) => [box.key, box]));
  for (const [key, draft] of draftsOf(photo)) boxes.set(key, draft);
  return [...boxes.values()];
}

export function isComplete(photo, label) {
  const { complete, complete_labels: labels } = workOf(photo);
  return complete || labels.some((one) => sameLabel(one, label));
}

/** The stored review that a box is, or has become since it was shown. */
export function reviewOf(photo, box) {
  const isSame = (one) => sameLabel(one.label, box.label) && sameBox(box.drawn ? one.box : one.proposed, box.proposed ?? box.box);
  return storedBoxes(photo).find((one) => (box.id ? one.id === box.id : isSame(one)));
}

/** Give boxes a verdict, as one step. `complete` also marks a label, or with "" every label. */
export function judge(photo, boxes, verdict, { what, complete } = {}) {
  if (gesture && boxes.some((box) => box.id && box.key === gesture.key)) endGesture(); // this write saves that edit too
  finishEdit();
  what ??= `${verdict === "accepted" ? "accept" : "reject"} ${boxes.length === 1 ? `a box as “${tidy(boxes[0].label)}”` : counted(boxes.length, "box", "boxes")}`;
  const before = Object.fromEntries(boxes.filter((box) => box.unsaved).map((box) => [box.key, box.id ? null : box]));
  return write(photo, boxes, record(photo, what, before), () => {
    const body = { add: [], update: [], complete: complete === undefined ? [] : [{ label: complete || null, complete: true }] };
    for (const box of boxes) {
      const review = reviewOf(photo, box);
      if (!review) body.add.push({ label: box.label, box: box.proposed ?? box.box, adjusted: box.box, score: box.score, verdict });
      else if (box.unsaved) body.update.push({ id: review.id, label: box.label, box: box.box, verdict });
      else if (review.verdict !== verdict) body.update.push({ id: review.id, verdict });
    }
    return body;
  });
}

export function deleteBox(photo, box) {
  finishEdit();
  if (!box.id) return void record(photo, "delete a box", setDrafts(photo, { [box.key]: null }));
  return write(photo, [box], record(photo, `delete a box of “${box.label}”`), () => reviewOf(photo, box) && { delete: [box.id] });
}

export function markComplete(photo, label, complete) {
  finishEdit();
  // A mark for every label also covers this one, so it has to go too.
  const labels = complete ? [label || null] : [null, ...(label ? [label] : workOf(photo).complete_labels)];
  const step = record(photo, complete ? "mark as complete" : "mark as not complete");
  return write(photo, [], step, () => ({ complete: labels.map((one) => ({ label: one, complete })) }));
}

/** Drafts that have been saved are dropped, and so are those of stored boxes that somebody else has changed. */
async function write(photo, boxes, step, build) {
  const error = await save(photo, "reviews", step, build);
  const settled = boxes.filter((box) => draftsOf(photo).get(box.key) === box && (!error || (error.status === 409 && box.id)));
  setDrafts(photo, Object.fromEntries(settled.map((box) => [box.key, null])));
  return error;
}

/** Change a box's `label` or its `box`. Changes add up to one step until `finishEdit`, or with `briefly` until a pause. */
export function edit(photo, box, changes, { briefly = false } = {}) {
  if (gesture && (gesture.photo.id !== photo.id || gesture.key !== box.key)) finishEdit();
  const draft = draftsOf(photo).get(box.key) ?? null;
  const what = "label" in changes ? "relabel a box" : box.drawn && !draft ? "draw a box" : "adjust a box";
  gesture ??= { photo, key: box.key, what, before: draft, release: hold(photo) };
  setDrafts(photo, { [box.key]: { ...box, ...changes, unsaved: true } });
  clearTimeout(restTimer);
  if (briefly) restTimer = setTimeout(finishEdit, RESTING_MS);
}

/** A change to a stored box is saved now. Any other box waits for its verdict. */
export function finishEdit() {
  if (!gesture) return;
  const { photo, key, what, before } = gesture;
  const draft = draftsOf(photo).get(key);
  if (!draft.id) {
    record(photo, what, { [key]: before });
  } else if (tidy(draft.label)) {
    write(photo, [draft], record(photo, what, { [key]: null }), () => ({ update: [{ id: draft.id, label: draft.label, box: draft.box }] }));
  } else {
    setDrafts(photo, { [key]: before });
    toast("A box needs a label, so it keeps the one that it had.");
  }
  endGesture();
}

function endGesture() {
  const { release } = gesture;
  gesture = null;
  queueMicrotask(release); // after the write that follows has taken its own hold
}

on("undoing", finishEdit);
