// The image view: opening and closing it, stepping through the list, and reviewing the current box.

import { address, go, modelFor } from "./address.js";
import { call } from "./api.js";
import { captionEditor } from "./caption.js";
import { $, complain, fill, isTyping, make, press, toast } from "./dom.js";
import { boxText, sameBox } from "./frame.js";
import { focusTile, list, loadMore } from "./list.js";
import { hitOf, judge, reviewOf, verdictMark } from "./reviews.js";
import { draw, newBox, nudge, select, showPicture, stage, stepRegion } from "./stage.js";
import { clearTasks, describe } from "./tasks.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const viewer = $("viewer");
let shownId, controller, closing;

const place = () => list.photos.findIndex((photo) => photo.id === shownId);

/** Show the image that the address names, or close the view. */
export async function followAddress() {
  const id = address().image;
  if (id === shownId) return;
  const left = place();
  shownId = id;
  closing = false;
  controller?.abort();
  clearTasks();
  if (!id) {
    viewer.close();
    return focusTile(left);
  }
  const { signal } = (controller = new AbortController());
  try {
    open(list.photos[place()] ?? (await call("GET", `images/${encodeURIComponent(id)}`, { signal })), signal);
  } catch (error) {
    if (!signal.aborted) go({ image: null }, { replace: true });
    complain(error);
  }
}

function open(photo, signal) {
  showPicture(photo);
  select(hitOf(photo) ?? (list.kind === "reviewed" ? photo.reviews[0] : null) ?? null);
  $("name").textContent = photo.name;
  $("judging").hidden = photo.uploaded;
  fill($("caption"), captionEditor({ ...photo, caption: null }, { signal }));
  showPlace();
  showReviews();
  if (!viewer.open) viewer.showModal();
  if (!["previous", "next"].includes(document.activeElement.id)) $("stage").focus();
  call("GET", `images/${photo.id}/regions`, { query: { model: modelFor("detect") }, signal }).then((regions) => {
    stage.regions = regions;
    draw();
  }, complain);
}

function showPlace() {
  const { size_wh: size, taken, score } = stage.photo;
  const at = place();
  const facts = [
    at >= 0 && `${at + 1} of ${list.photos.length}${list.next ? "+" : ""}`,
    size.join(" × "),
    taken?.replace("T", " "),
    Number.isFinite(score) && `score ${score.toFixed(2)}`,
  ];
  $("facts").textContent = facts.filter(Boolean).join("  ·  ");
  $("previous").disabled = at <= 0;
  $("next").disabled = at < 0 || (at === list.photos.length - 1 && !list.next);
}

function showReviews() {
  const { photo } = stage;
  const row = (review) =>
    make(
      "li",
      {},
      make("button", { class: "choice", onclick: () => select(review) }, make("bdi", {}, review.label), verdictMark(review.verdict)),
      make("button", { class: "quiet", "aria-label": `Take back ${review.label}`, onclick: () => judge(photo, review, null) }, "Undo"),
    );
  fill($("reviews"), photo.reviews.map(row));
}

function showBox() {
  const { current, adjusting } = stage;
  const label = current?.label ?? "";
  if ($("box-label").value !== label) $("box-label").value = label;
  $("coordinates").textContent = current ? boxText(current.box) : "none: the whole image";
  for (const id of ["box-label", "accept", "reject"]) $(id).disabled = !current;
  $("adjust").ariaPressed = adjusting;
  const hint = adjusting ? "Arrows move the box, Shift resizes it, A accepts it." : "Drag to draw a box, or pick a region.";
  if ($("hint").textContent !== hint) $("hint").textContent = hint;
}

async function step(by) {
  const at = place();
  if (at < 0) return;
  if (at + by >= list.photos.length) await loadMore();
  const photo = list.photos[at + by];
  if (photo) go({ image: photo.id }, { replace: true });
}

function decide(verdict) {
  const { photo, current } = stage;
  if (!current) return toast("Draw a box, or pick a region, first.");
  if (!current.label.trim()) {
    $("box-label").focus();
    return toast("Give the box a label first.");
  }
  judge(photo, current, verdict);
  stage.lastLabel = current.label;
  adjust(false);
  if (verdict && photo.box && sameBox(photo.box, current.proposed)) step(1);
}

function adjust(on) {
  if (on && !stage.current) newBox();
  stage.adjusting = on;
  $("stage").focus();
  draw();
}

function findSimilar() {
  const box = stage.current?.box.map((value) => value.toFixed(1)).join(",");
  go({ like: stage.photo.id, box, q: null, view: null, image: null });
}

function close() {
  if (closing) return;
  closing = true;
  if (history.state?.pushed) history.back();
  else go({ image: null }, { replace: true });
}

function escape(event) {
  if (isTyping(event)) $("stage").focus();
  else if (stage.adjusting) adjust(false);
  else if (stage.current?.drawn && !reviewOf(stage.photo, stage.current)) select(hitOf(stage.photo));
  else close();
}

// On the document, since focus falls out of the dialog when the control that has it is replaced or disabled.
document.addEventListener("keydown", (event) => {
  if (!viewer.open || event.defaultPrevented || document.querySelector(".sheet[open]")) return;
  if (event.key === "Escape") return press(event, { Escape: () => escape(event) });
  if (event.key === "Enter" && event.target === $("box-label")) return decide("accepted");
  if (isTyping(event)) return;
  if (stage.adjusting && ARROWS[event.key]) {
    event.preventDefault();
    return nudge(...ARROWS[event.key], { resize: event.shiftKey, fine: event.altKey });
  }
  press(event, {
    ArrowLeft: () => step(-1),
    ArrowRight: () => step(1),
    "[": () => stepRegion(-1),
    "]": () => stepRegion(1),
    a: () => decide("accepted"),
    r: () => decide("rejected"),
    u: () => decide(null),
    e: () => adjust(!stage.adjusting),
    b: () => {
      newBox();
      adjust(true);
    },
    d: describe,
    f: findSimilar,
    p: () => $("phrase").select(),
    c: () => $("caption").querySelector("textarea").focus(),
    q: () => $("question").select(),
  });
});

const clicks = {
  close,
  previous: () => step(-1),
  next: () => step(1),
  accept: () => decide("accepted"),
  reject: () => decide("rejected"),
  adjust: () => adjust(!stage.adjusting),
  describe,
  similar: findSimilar,
};
for (const [id, action] of Object.entries(clicks)) $(id).onclick = action;

$("box-label").oninput = () => {
  stage.current.label = $("box-label").value;
  draw();
};
viewer.onclose = () => !viewer.open && shownId && close(); // the browser has closed it, as a phone's back gesture does
addEventListener("staged", showBox);
addEventListener("listed", () => viewer.open && showPlace());
addEventListener("reviewed", ({ detail }) => {
  if (detail.id !== shownId) return;
  stage.photo.reviews = detail.reviews;
  showReviews();
  draw();
});
