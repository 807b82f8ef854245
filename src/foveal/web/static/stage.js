// The large picture: its boxes and regions, and which of them is selected.

import { pictureOf } from "./api.js";
import { boxesOf, drawnBox, edit, finishEdit, sameLabel, stateOf, suggestion } from "./boxes.js";
import { $, emit, fill, make, on } from "./dom.js";
import { area, boxOn, clamp, contains, frame, sameBox } from "./frame.js";
import { printedBoxes } from "./matches.js";
import { hitOf, target } from "./suggestions.js";
import { fit, isZoomed } from "./zoom.js";

const STEP = 0.01; // of the picture's longer side
const CROWD = 6; // boxes
const LARGE_SIDE = 2048;
const HANDLES = [[0, 1], [2, 1], [0, 3], [2, 3], [0], [2], [1], [3]]; // the sides that each one moves, as indices of a box

export const stage = {
  photo: null,
  picture: null,
  suggestions: [],
  regions: [],
  selected: null, // a box's key
  passing: null, // a region or a task's box, which is there only while it is selected
  neighbour: null, // a second box that explains it
  hovered: null,
  adjusting: false,
  lastLabel: "",
};
let overlay;

export function boxes() {
  const all = boxesOf(stage.photo, stage.suggestions);
  return stage.passing && !all.some(({ key }) => key === stage.passing.key) ? [...all, stage.passing] : all;
}

export const current = () => (stage.photo && boxes().find(({ key }) => key === stage.selected)) ?? null;
export const usualLabel = () => target().label || stage.lastLabel;

/** A region goes by the detector's name for it, unless it is the one that the search has found. */
export function fromRegion({ box, label, score }) {
  const hit = hitOf(stage.photo);
  if (hit?.label && sameBox(hit.box, box)) return hit;
  return suggestion({ box, label: label ?? usualLabel(), score: label ? score : null });
}

export function showPicture(photo) {
  finishEdit();
  const picture = frame(photo, "large");
  overlay = picture.appendChild(make("div"));
  Object.assign(stage, { photo, picture, suggestions: [], regions: [], selected: null, passing: null, neighbour: null, hovered: null, adjusting: false });
  fill($("viewport").firstElementChild, picture);
  fit();
}

/** Select one of the image's boxes, a passing one, or with null none. */
export function select(box, neighbour = null) {
  if (box?.key !== stage.selected) finishEdit();
  const isOwn = box && boxesOf(stage.photo, stage.suggestions).some(({ key }) => key === box.key);
  Object.assign(stage, { selected: box?.key ?? null, passing: isOwn ? null : box, neighbour, adjusting: stage.adjusting && Boolean(box) });
  draw();
}

/** Change the selected box, which from then on is one of the image's own. */
export function editCurrent(changes, options) {
  const box = current();
  stage.passing = stage.neighbour = null;
  edit(stage.photo, box, changes, options);
}

export function draw() {
  const { photo, regions, hovered, neighbour, adjusting } = stage;
  const [all, chosen, { label }] = [boxes(), current(), target()];
  const regionText = (region) => (region.label ? `${region.label} ${region.score.toFixed(2)}` : "");
  const shownRegions = $("all-regions").checked ? regions : regions.filter((region) => region === hovered);
  // In a crowd the labels would hide the picture, so the one that is being reviewed goes without saying.
  const text = (box) => (all.length > CROWD && sameLabel(box.label, label) ? "" : box.label);
  const elements = [
    ...shownRegions.map((one) => boxOn(photo, one.box, one === hovered ? "region under" : "region", regionText(one))),
    ...printedBoxes(photo).map(({ box }) => boxOn(photo, box, "other")),
    ...all.filter((box) => box.key !== stage.selected && stateOf(box) !== "rejected").map((box) => boxOn(photo, box.box, stateOf(box), text(box))),
    neighbour && boxOn(photo, neighbour.box, "other", neighbour.text),
  ];
  if (chosen) {
    const element = boxOn(photo, chosen.box, `current ${stateOf(chosen)} ${adjusting ? "adjusting" : ""}`, chosen.label);
    element.append(...HANDLES.toReversed().map((sides) => make("i", { class: "handle", "data-sides": sides.join(" ") })));
    elements.push(element);
  }
  fill(overlay, elements).classList.toggle("crowded", all.length > CROWD);
  emit("staged");
}

/** The smallest box at a point. */
export function boxAt(point) {
  const around = boxes().filter((box) => stateOf(box) !== "rejected" && box !== stage.passing && contains(box.box, point));
  return around.sort((a, b) => area(a.box) - area(b.box))[0] ?? null;
}

/** The smallest region at a point, and a named one before any other. */
export function regionAt(point) {
  const around = stage.regions.filter(({ box }) => contains(box, point));
  const named = (region) => Boolean(region.label) && region.score >= 0.5;
  return around.sort((a, b) => named(b) - named(a) || area(a.box) - area(b.box))[0] ?? null;
}

/** Go through the image's boxes, and then its regions. */
export function stepBox(by) {
  const own = boxesOf(stage.photo, stage.suggestions);
  const order = [...own, ...stage.regions.filter(({ box }) => !own.some((one) => sameBox(one.box, box))).map(fromRegion)];
  const index = order.findIndex(({ key }) => key === stage.selected);
  if (order.length) select(order.at(index < 0 ? Math.min(by, 0) : (index + by) % order.length));
}

export function startBox(corners) {
  select(drawnBox(usualLabel(), corners));
  editCurrent({});
}

/** A new box in the middle of the picture, beside any that is there already. */
export function newBox() {
  const [width, height] = stage.photo.size_wh;
  const at = (step) => [0.25, 0.25, 0.75, 0.75].map((share, index) => (share + 0.03 * step) * (index % 2 ? height : width));
  const places = Array.from({ length: 8 }, (_, step) => at(step));
  startBox(places.find((place) => !boxes().some(({ box }) => sameBox(box, place))) ?? places[0]);
  finishEdit();
}

/** A box moved by so many pixels, as far as the picture allows. */
export function moved([x1, y1, x2, y2], across, down) {
  const [width, height] = stage.photo.size_wh;
  const [dx, dy] = [clamp(across, -x1, width - x2), clamp(down, -y1, height - y2)];
  return [x1 + dx, y1 + dy, x2 + dx, y2 + dy];
}

/** Move the selected box by a step, or else its lower right corner. */
export function nudge(across, down, { resize, fine }) {
  const [width, height] = stage.photo.size_wh;
  const [x1, y1, x2, y2] = current().box;
  const step = fine ? 1 : Math.max(1, Math.round(STEP * Math.max(width, height)));
  const resized = [x1, y1, clamp(x2 + across * step, x1 + 1, width), clamp(y2 + down * step, y1 + 1, height)];
  editCurrent({ box: resize ? resized : moved([x1, y1, x2, y2], across * step, down * step) }, { briefly: true });
}

$("all-regions").onchange = draw;
on("work", (id) => id === stage.photo?.id && draw());
on("zoomed", () => {
  const { photo, picture } = stage;
  if (!isZoomed() || Math.max(...photo.size_wh) <= LARGE_SIDE || picture.querySelector(".full")) return;
  overlay.before(make("img", { class: "full", alt: "", src: pictureOf(photo.id, "full") }));
});
