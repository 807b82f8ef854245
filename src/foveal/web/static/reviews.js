// Verdicts on boxes. A candidate is { proposed, box, label, score }: `box` differs once a person has adjusted it.

import { call } from "./api.js";
import { $, make, toast } from "./dom.js";
import { sameBox } from "./frame.js";

const tidy = (label) => label.trim().split(/\s+/).join(" ");
let saving = Promise.resolve();

export const reviewOf = (photo, { proposed, label }) =>
  photo.reviews.find((review) => review.label === tidy(label) && sameBox(review.proposed, proposed));

/** A search's box under the list's label, as a person last left it. */
export function hitOf(photo) {
  if (!photo.box) return null;
  const hit = { proposed: photo.box, box: photo.box, label: $("label").value, score: photo.score };
  return { ...hit, box: reviewOf(photo, hit)?.box ?? hit.box };
}

export const verdictMark = (verdict) =>
  make("span", { class: `verdict ${verdict}` }, verdict === "accepted" ? "✓ Accepted" : "✕ Rejected");

/** Verdicts are sent in the order given, and are shown only once they are stored. Null takes one back. */
export function judge(photo, { proposed, box, label, score }, verdict) {
  const body = { label, box: proposed, adjusted: box, score, verdict };
  saving = saving.then(async () => {
    try {
      photo.reviews = await call("PUT", `images/${photo.id}/reviews`, { body });
      dispatchEvent(new CustomEvent("reviewed", { detail: photo }));
    } catch (error) {
      toast(`Not saved for ${photo.name}. ${error.message}`);
    }
  });
}
