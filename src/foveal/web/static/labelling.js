// The panel that labels the image on the stage: verdicts on its boxes, and the mark that it is complete.

import { go } from "./address.js";
import { call } from "./api.js";
import { boxesOf, deleteBox, edit, finishEdit, isComplete, isOpen, judge, markComplete, overlap, reviewOf, sameLabel, stateOf, tidy } from "./boxes.js";
import { $, counted, emit, fill, latestOnly, make, on, onEnter, score, update } from "./dom.js";
import { boxText, isShown, sameBox } from "./frame.js";
import { toast } from "./notices.js";
import { current, draw, editCurrent, newBox, select, stage } from "./stage.js";
import { detections, leastScore, suggestionsOf, target } from "./suggestions.js";
import { mark } from "./tiles.js";

const [nextSearch, nextLabels] = [latestOnly(), latestOnly()];
let labels = [];
let search = { found: [] }; // for the detector's boxes: `found` is null while it is under way
let listed;

const ownBoxes = () => boxesOf(stage.photo, stage.suggestions);
const inScope = (box) => !target().label || sameLabel(box.label, target().label);

/** Ask the detector for the boxes of the label that the address names. */
export async function findBoxes() {
  const signal = nextSearch();
  search = { found: null };
  showSuggestions();
  const result = await detections(stage.photo).then((found) => ({ found }), (error) => ({ found: [], error }));
  if (signal.aborted) return;
  search = result;
  showSuggestions();
}

export function showSuggestions() {
  const isWanted = search.found && !isComplete(stage.photo, target().label);
  stage.suggestions = isWanted ? suggestionsOf(stage.photo, search.found).filter((box) => !isComplete(stage.photo, box.label)) : [];
  draw();
}

/** Why a verdict cannot be given yet, if it cannot. Nothing is judged that has not been on the screen. */
function obstacle(boxes, { whole = false } = {}) {
  if (stage.photo.uploaded) return "Nothing is saved for an uploaded image.";
  if (!isShown(stage.picture)) return "The picture has not loaded yet.";
  if (whole && !search.found && !isComplete(stage.photo, target().label)) return "The detector is still looking for boxes.";
  const unlabelled = boxes.find((box) => !tidy(box.label));
  if (!unlabelled) return null;
  select(unlabelled);
  $("box-label").focus();
  return "Give the box a label first.";
}

/** Judge the selected box, or else all that are open. */
export async function decide(verdict) {
  const [photo, box] = [stage.photo, current()];
  if (!box) return decideAll(verdict);
  const why = obstacle([box]);
  if (why) return toast(why);
  Object.assign(stage, { lastLabel: tidy(box.label), adjusting: false });
  $("stage").focus();
  const error = await judge(photo, [box], verdict);
  if (!error && stage.photo === photo && stage.selected === box.key) select(reviewOf(photo, box) ?? null);
}

export function decideAll(verdict) {
  const boxes = ownBoxes().filter((box) => (verdict === "accepted" ? isOpen(box) : stateOf(box) === "proposed"));
  const why = obstacle(boxes, { whole: true }) ?? (boxes.length ? null : "No box is waiting for a verdict.");
  if (why) return toast(why);
  judge(stage.photo, boxes, verdict);
  emit("decided");
}

export function complete() {
  const boxes = ownBoxes().filter(isOpen);
  const why = obstacle(boxes, { whole: true });
  if (why) return toast(why);
  judge(stage.photo, boxes, "accepted", { what: "mark as complete", complete: target().label });
  emit("decided");
}

export function empty() {
  const boxes = ownBoxes().filter(inScope);
  const why = obstacle([]) ?? (boxes.some((box) => box.unsaved || box.verdict === "accepted") ? "The image has boxes of yours. Delete them first." : null);
  if (why) return toast(why);
  judge(stage.photo, boxes.filter((box) => isOpen(box) && tidy(box.label)), "rejected", { what: "mark as empty", complete: target().label });
  emit("decided");
}

/** A box that the detector would only offer again is rejected instead. */
export function remove() {
  const [photo, box] = [stage.photo, current()];
  if (!box) return toast("Select a box first.");
  const isOffered = stage.suggestions.some((one) => one.key === box.key || (box.id && (overlap(box, one) || sameBox(box.proposed, one.proposed))));
  const passing = stage.passing;
  select(null);
  $("stage").focus();
  if (passing) return;
  if (isOffered && box.verdict !== "rejected" && tidy(box.label) && !photo.uploaded) judge(photo, [box], "rejected", { what: "delete a box" });
  else deleteBox(photo, box);
}

export function adjust(on = !stage.adjusting) {
  if (on && !current()) {
    const [first] = ownBoxes().filter((box) => box.verdict !== "rejected");
    if (first) select(first);
    else newBox();
  }
  if (!on) finishEdit();
  stage.adjusting = on;
  $("stage").focus();
  draw();
}

export function addBox() {
  newBox();
  adjust(true);
}

/** Choose the label to review. Boxes that were drawn without one take it too. */
function review(label) {
  go({ label }, { replace: true });
  for (const box of ownBoxes()) if (label && !tidy(box.label)) edit(stage.photo, box, { label });
  finishEdit();
}

/** Give the selected box one of the folder's labels. With no box, that label is the one to review. */
export function useLabel(index) {
  const label = labels[index];
  if (!label) return;
  $("stage").focus();
  if (!current()) return review(sameLabel(label, target().label) ? "" : label);
  stage.lastLabel = label;
  editCurrent({ label });
  finishEdit();
}

export async function loadLabels() {
  labels = await call("GET", "labels", { signal: nextLabels() }).catch(() => labels);
  const chip = (label, index) => make("button", { onclick: () => useLabel(index) }, make("bdi", {}, label), make("kbd", { "aria-hidden": true }, `${index + 1}`));
  fill($("labels"), labels.map((label) => make("option", { value: label })));
  fill($("label-keys"), labels.slice(0, 9).map(chip));
}

/** What there is to say of the detector's search, and its class. */
function searchNote() {
  const { what, model } = target();
  if (!search.found) return ["Looking for boxes…", "busy"];
  if (search.error) return [search.error.message, "error"];
  if (!what && !model) return ["Name a label to see the detector's boxes, or draw your own."];
  const weaker = search.found.filter((box) => box.score < leastScore()).length;
  if (weaker) return [`A lower score shows ${counted(weaker, "weaker box", "weaker boxes")}.`];
  return [search.found.length ? "" : "The detector has found none."];
}

function showImage() {
  const { label } = target();
  const open = ownBoxes().filter(isOpen).length;
  const done = isComplete(stage.photo, label);
  if (document.activeElement !== $("label")) update($("label"), { value: label });
  update($("least"), { value: `${leastScore()}` });
  update($("least-value"), { textContent: Number($("least").value).toFixed(2) });
  $("least-row").hidden = done || !search.found?.length;
  const [text, kind] = done ? [""] : searchNote();
  update($("finding"), { textContent: text, className: `note ${kind ?? ""}` });
  update($("accept-all").firstChild, { textContent: open > 1 ? `Accept all ${open} ` : "Accept all " });
  $("accept-all").ariaDisabled = !open;
  $("is-complete").checked = done;
  update($("complete-for"), { textContent: label ? `Every “${label}” has its box` : "Everything has its box, for all labels" });
}

function showBox() {
  const box = current();
  update($("box-label"), { value: box?.label ?? "", disabled: !box });
  $("coordinates").textContent = box ? boxText(box.box) : "none selected";
  for (const id of ["accept", "reject", "delete"]) $(id).ariaDisabled = !box;
  $("adjust").ariaPressed = stage.adjusting;
  const resting = box ? "Drag the box or its handles. A accepts it." : "Drag to draw a box, click to pick one, scroll to zoom.";
  update($("hint"), { textContent: stage.adjusting ? "Arrows move the box, Shift resizes it, A accepts it." : resting });
}

function showList() {
  const boxes = ownBoxes();
  const key = JSON.stringify([stage.photo.id, stage.selected, boxes.map((box) => [box.key, box.label, stateOf(box)])]);
  if (key === listed) return;
  listed = key;
  const row = ({ key, label, score: value, ...box }) => {
    const onclick = () => {
      $("stage").focus();
      select(ownBoxes().find((one) => one.key === key));
    };
    const parts = [make("bdi", {}, label || "No label"), Number.isFinite(value) && score(value), mark(stateOf(box))];
    return make("li", {}, make("button", { class: "choice", "aria-current": key === stage.selected, onclick }, parts));
  };
  if ($("boxes").contains(document.activeElement)) $("stage").focus();
  fill($("boxes"), boxes.map(row));
  const chosen = $("boxes").querySelector("[aria-current]");
  if (chosen) $("boxes").scrollTop = chosen.offsetTop - $("boxes").clientHeight / 2;
  const accepted = boxes.filter((box) => stateOf(box) === "accepted").length;
  $("tally").textContent = accepted ? counted(accepted, "accepted box", "accepted boxes") : "";
}

const clicks = {
  accept: () => current() && decide("accepted"),
  reject: () => current() && decide("rejected"),
  delete: remove,
  "accept-all": () => decideAll("accepted"),
  complete,
  empty,
  adjust: () => adjust(),
  "new-box": addBox,
};
for (const [id, action] of Object.entries(clicks)) $(id).onclick = action;

$("is-complete").onclick = (event) => {
  event.preventDefault(); // the tick follows what is stored
  markComplete(stage.photo, target().label, !isComplete(stage.photo, target().label));
};
$("label").onchange = () => review(tidy($("label").value));
onEnter($("label"), () => $("stage").focus());
$("label").onblur = () => stage.photo && showImage();
$("least").oninput = () => go({ least: $("least").value }, { replace: true });
$("least").onpointerup = () => $("stage").focus();
$("box-label").oninput = () => editCurrent({ label: $("box-label").value });
$("box-label").onblur = finishEdit;
onEnter($("box-label"), () => decide("accepted"));

on("work", (id) => id === stage.photo?.id && showSuggestions());
on("staged", () => {
  showImage();
  showBox();
  showList();
});
