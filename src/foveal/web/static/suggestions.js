// The boxes that are put to a person: a search's own box in a list, and the detector's in an image.

import { address, modelFor } from "./address.js";
import { call } from "./api.js";
import { overlap, sameLabel, storedBoxes, suggestion } from "./boxes.js";
import { on } from "./dom.js";

export const LEARNED = "Learned from my reviews"; // the name under which the server offers that run
const DEFAULT_LEAST = 0.5;
const WEAKEST = 0.2;
const KEPT = 20; // images whose detections are kept
const requests = new Map();

export const leastScore = () => Number(address().least ?? DEFAULT_LEAST);

/** The label of a search's own boxes. They are an example's if it has a box, so the query does not name them then. */
export function hitLabel() {
  const { view, q, box, as } = address();
  return view ? "" : (as ?? (box ? "" : (q ?? "")));
}

/** `what` the detector is asked for, with which `model`, and the `label` that its boxes get. */
export function target() {
  const { view, q, box, label } = address();
  const model = view === "suggested" ? LEARNED : modelFor("detect");
  return label ? { what: label, label, model } : { what: view || box ? undefined : q, label: hitLabel(), model };
}

/** A match in a file's name or caption says nothing of where the thing is. */
const matchesPicture = ({ matched }) => !matched.length || matched.some(({ source }) => source === "picture");

export function hitOf(photo) {
  if (!photo.box || !matchesPicture(photo)) return null;
  const box = photo.matched.find(({ source }) => source === "picture")?.box ?? photo.box;
  return suggestion({ label: hitLabel(), box, score: photo.score });
}

/** The same, as a person last left it. */
export function reviewedHit(photo) {
  const hit = hitOf(photo);
  const answers = hit ? storedBoxes(photo).filter((review) => overlap(review, hit)) : [];
  return answers.sort((a, b) => overlap(b, hit) - overlap(a, hit))[0] ?? hit;
}

/** The detector's boxes, down to weak ones. Asking ahead for the next image spares the wait. */
export function detections(photo) {
  const { what, model } = target();
  if (photo.detections) return Promise.resolve(photo.detections.filter(({ label }) => !what || sameLabel(label, what)));
  const byWordsAlone = !address().label && !matchesPicture(photo);
  if ((!what && !model) || byWordsAlone) return Promise.resolve([]);
  const key = JSON.stringify([photo.id, what, model]);
  if (!requests.has(key)) {
    const controller = new AbortController();
    const reply = call("GET", `images/${photo.id}/detections`, { query: { what, model, min_score: WEAKEST }, signal: controller.signal });
    reply.catch(() => requests.get(key)?.reply === reply && requests.delete(key));
    requests.set(key, { id: photo.id, reply, controller });
    if (requests.size > KEPT) requests.delete(requests.keys().next().value);
  }
  return requests.get(key).reply;
}

/** Stop waiting for any images but these, so that skimming a list does not leave the server a queue. */
export function keepOnly(photos) {
  for (const [key, { id, controller, reply }] of requests) {
    if (photos.some((photo) => photo?.id === id)) continue;
    controller.abort();
    reply.catch(() => requests.delete(key));
  }
}

/** The detections that score enough. If there are none, a search's own box stands in. */
export function suggestionsOf(photo, found) {
  const { label } = target();
  const boxes = found.filter(({ score }) => score >= leastScore()).map((one) => suggestion({ ...one, label: label || one.label }));
  const hit = !boxes.length && !address().label && hitOf(photo);
  return hit ? [hit] : boxes;
}

on("learned", () => requests.clear());
