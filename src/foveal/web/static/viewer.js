// The image view: it shows the image that the address names, steps through the list, and takes the keys.

import { address, go, goBack, linkTo, staying } from "./address.js";
import { call } from "./api.js";
import { deleteBox, finishEdit } from "./boxes.js";
import { captionEditor } from "./caption.js";
import { $, fill, isTyping, latestOnly, make, on, press } from "./dom.js";
import { addBox, adjust, complete, decide, decideAll, empty, findBoxes, remove, showSuggestions, useLabel } from "./labelling.js";
import { list, loadMore } from "./list.js";
import { matchLine } from "./matches.js";
import { complain, toast } from "./notices.js";
import "./pointer.js";
import { current, draw, nudge, select, showPicture, stage, stepBox } from "./stage.js";
import { detections, keepOnly, target } from "./suggestions.js";
import { clearTasks, describe } from "./tasks.js";
import { focusTile, indexOf } from "./tiles.js";
import { remember } from "./work.js";
import { fit, pan, zoom } from "./zoom.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const PAN_PIXELS = 80;
const viewer = $("viewer");
const nextImage = latestOnly();
let shown = {}; // the image's id, the list that it was opened in, and what the detector was asked for

/** An image opens only once its list is there, since the list gives it its box. */
export async function followAddress() {
  const id = list.loading ? undefined : address().image;
  if (id === shown.id && (!id || list.signal === shown.list)) return followTarget();
  const left = shown.id;
  const signal = nextImage();
  shown = { id, list: list.signal };
  clearTasks();
  if (!id || indexOf(id) < 0) hide(left);
  if (!id) return;
  try {
    const photo = list.photos[indexOf(id)] ?? { ...(await call("GET", `images/${encodeURIComponent(id)}`, { signal })), id };
    open(photo, signal);
  } catch (error) {
    if (signal.aborted) return;
    go({ image: null }, { replace: true });
    complain(error.status === 422 ? new Error("The address does not name an image.") : error);
  }
}

function followTarget() {
  if (!viewer.open) return;
  const wanted = JSON.stringify(target());
  if (wanted === shown.target) return showSuggestions();
  shown.target = wanted;
  const next = list.photos[indexOf(shown.id) + 1];
  const { photo } = stage;
  keepOnly([photo, next]);
  findBoxes().then(() => next && stage.photo === photo && detections(next).catch(() => {}));
}

function hide(left) {
  finishEdit();
  keepOnly([]);
  viewer.close();
  $("library").inert = false;
  focusTile(indexOf(left));
}

function open(photo, signal) {
  remember(photo);
  if (!viewer.open) viewer.show();
  $("library").inert = true;
  viewer.classList.toggle("uploaded", photo.uploaded);
  showPicture(photo);
  $("name").textContent = photo.name;
  fill($("caption"), captionEditor(photo, { signal }));
  showPlace();
  showMatches(photo);
  if (!document.activeElement.matches("#previous, #next")) $("stage").focus();
  followTarget();
  call("GET", `images/${photo.id}/regions`, { signal }).then((regions) => {
    stage.regions = regions;
    draw();
  }, complain);
}

function showPlace() {
  const { size_wh: size, taken, score } = stage.photo;
  const index = indexOf(shown.id);
  const facts = [
    index >= 0 && `${index + 1} of ${list.photos.length}${list.next ? "+" : ""}`,
    size.join(" × "),
    taken?.replace("T", " "),
    Number.isFinite(score) && `score ${score.toFixed(2)}`,
  ];
  $("facts").textContent = facts.filter(Boolean).join("  ·  ");
  // A button that is really disabled drops the focus.
  $("previous").ariaDisabled = index <= 0;
  $("next").ariaDisabled = index < 0 || (index === list.photos.length - 1 && !list.next);
}

function showMatches({ matched, copies = [] }) {
  const link = ({ id, name }) => make("a", { href: linkTo({ image: id }), onclick: staying(() => go({ image: id })) }, make("bdi", {}, name));
  const lines = matched.filter(({ text }) => text).map(matchLine);
  fill($("matched"), lines, copies.map((copy) => make("p", { class: "match" }, make("span", { class: "note" }, "Copy"), " ", link(copy))));
  $("matched").parentElement.hidden = !$("matched").children.length;
}

/** Returns whether there was an image to go to. */
async function step(by) {
  const { id } = shown;
  const index = indexOf(id);
  if (index >= 0 && index + by >= list.photos.length) await loadMore();
  const photo = index >= 0 && id === shown.id && list.photos[index + by];
  if (photo) go({ image: photo.id }, { replace: true });
  return Boolean(photo);
}

/** A box that was drawn only as an example is not left behind as work. One that is accepted names the results. */
function findSimilar() {
  const [{ photo }, chosen] = [stage, current()];
  if (chosen?.drawn) deleteBox(photo, chosen);
  const box = chosen?.box.map((value) => value.toFixed(1)).join(",");
  go({ like: photo.id, box, as: chosen?.verdict === "accepted" ? chosen.label : null, q: null, view: null, image: null });
}

function escape() {
  if (stage.adjusting) adjust(false);
  else if (current()) select(null);
  else goBack({ image: null });
}

const KEYS = {
  Escape: escape,
  ArrowLeft: () => step(-1),
  ArrowRight: () => step(1),
  ...Object.fromEntries(Object.entries(ARROWS).map(([key, [x, y]]) => [`Shift+${key}`, () => pan(-x * PAN_PIXELS, -y * PAN_PIXELS)])),
  ...Object.fromEntries(Array.from({ length: 9 }, (_, index) => [index + 1, () => useLabel(index)])),
  "[": () => stepBox(-1),
  "]": () => stepBox(1),
  "+": () => zoom(1.5),
  "=": () => zoom(1.5),
  "-": () => zoom(1 / 1.5),
  0: fit,
  a: () => decide("accepted"),
  r: () => decide("rejected"),
  "Shift+a": () => decideAll("accepted"),
  "Shift+r": () => decideAll("rejected"),
  m: complete,
  n: empty,
  Delete: remove,
  Backspace: remove,
  e: () => adjust(),
  b: addBox,
  l: () => $(current() ? "box-label" : "label").select(),
  d: describe,
  f: findSimilar,
  p: () => $("phrase").select(),
  c: () => $("caption").querySelector("textarea").focus(),
  q: () => $("question").select(),
};

// Letters are shortcuts only where nobody could have meant to type: on the picture, and on the buttons for its boxes.
document.addEventListener("keydown", (event) => {
  if (!viewer.open || document.querySelector(".sheet[open]")) return;
  if (isTyping(event) || !event.target.closest("[data-keys]")) return press(event, { Escape: () => $("stage").focus() });
  if (!stage.adjusting || !ARROWS[event.key] || !current()) return press(event, KEYS);
  event.preventDefault();
  nudge(...ARROWS[event.key], { resize: event.shiftKey, fine: event.altKey });
});
viewer.addEventListener("click", () => document.activeElement.matches("body, dialog, aside") && getSelection().isCollapsed && $("stage").focus());

const clicks = { close: () => goBack({ image: null }), previous: () => step(-1), next: () => step(1), describe, similar: findSimilar };
for (const [id, action] of Object.entries(clicks)) $(id).onclick = action;

on("listed", () => {
  followAddress();
  if (!viewer.open) return;
  showPlace();
  showMatches(stage.photo);
});
on("decided", async () => {
  select(null);
  if (!(await step(1)) && indexOf(shown.id) === list.photos.length - 1) toast("That was the last image of the list.");
});
on("undone", (id) => viewer.open && id !== shown.id && go({ image: id }, { replace: true }));
on("learned", () => {
  shown.target = null;
  followTarget();
});
