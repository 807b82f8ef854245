// The large picture: its regions, and the one box that is being drawn, adjusted or judged.

import { $, fill, make } from "./dom.js";
import { boxOn, frame, sameBox } from "./frame.js";
import { reviewOf } from "./reviews.js";

const DRAG_PIXELS = 4; // of the screen; a shorter drag is a click
const STEP = 0.01; // of the picture's longer side

export const stage = { photo: null, regions: [], current: null, other: null, adjusting: false, lastLabel: "" };
let picture, overlay, under, drag;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const area = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);
const regionText = ({ label, score }) => (label ? `${label} ${score.toFixed(2)}` : "");

export function showPicture(photo) {
  Object.assign(stage, { photo, regions: [], current: null, other: null, adjusting: false });
  under = drag = null;
  picture = frame(photo, "large");
  overlay = picture.appendChild(make("div"));
  Object.assign(picture, { onpointerdown, onpointermove, onpointerup, onpointercancel: onpointerup, onpointerleave });
  fill($("stage").querySelector(".well"), picture);
}

/** Make a box the current one. `other` is a second box, with its text, to show beside it. */
export function select(candidate, other = null) {
  const review = candidate && reviewOf(stage.photo, candidate);
  stage.current = candidate && { ...candidate, box: review?.box ?? candidate.box ?? candidate.proposed };
  stage.other = other;
  stage.adjusting &&= Boolean(candidate);
  draw();
}

export function draw() {
  const { photo, regions, current, other, adjusting } = stage;
  const review = current && reviewOf(photo, current);
  const shown = $("all-regions").checked ? regions : regions.filter((region) => region === under);
  const boxes = [
    ...shown.map((one) => boxOn(photo, one.box, one === under ? "region under" : "region", regionText(one))),
    ...photo.reviews.filter((one) => one !== review && one.verdict === "accepted").map((one) => boxOn(photo, one.box, one.verdict, one.label)),
    other && boxOn(photo, other.box, "other", other.text),
  ];
  if (current) {
    const verdict = review && sameBox(review.box, current.box) ? review.verdict : "";
    const box = boxOn(photo, current.box, `current ${verdict} ${adjusting ? "adjusting" : ""}`, current.label);
    for (const x of [0, 2]) for (const y of [1, 3]) box.append(make("i", { class: "handle", "data-x": x, "data-y": y }));
    boxes.push(box);
  }
  fill(overlay, boxes);
  dispatchEvent(new Event("staged"));
}

const usualLabel = () => $("label").value || stage.lastLabel;
const fromRegion = ({ box, label, score }) => ({ proposed: box, label: label ?? usualLabel(), score: label ? score : null });

export function stepRegion(by) {
  const { regions, current } = stage;
  const place = regions.findIndex((region) => current && sameBox(region.box, current.proposed));
  if (regions.length) select(fromRegion(regions.at(place < 0 ? Math.min(by, 0) : (place + by) % regions.length)));
}

export function newBox(box) {
  const [width, height] = stage.photo.size_wh;
  const proposed = box ?? [width / 4, height / 4, (3 * width) / 4, (3 * height) / 4];
  select({ proposed, label: usualLabel(), score: null, drawn: true });
}

/** Move the current box by a step, or else its lower right corner. */
export function nudge(across, down, { resize, fine }) {
  const [width, height] = stage.photo.size_wh;
  const [x1, y1, x2, y2] = stage.current.box;
  const step = fine ? 1 : Math.max(1, Math.round(STEP * Math.max(width, height)));
  const dx = clamp(across * step, resize ? Math.min(0, x1 + 1 - x2) : -x1, width - x2);
  const dy = clamp(down * step, resize ? Math.min(0, y1 + 1 - y2) : -y1, height - y2);
  stage.current.box = resize ? [x1, y1, x2 + dx, y2 + dy] : [x1 + dx, y1 + dy, x2 + dx, y2 + dy];
  draw();
}

function pointOf({ clientX, clientY }) {
  const { left, top, width, height } = picture.getBoundingClientRect();
  const shares = [(clientX - left) / width, (clientY - top) / height];
  return shares.map((share, axis) => Math.round(clamp(share, 0, 1) * stage.photo.size_wh[axis]));
}

/** The smallest region at a point, and a named one before any other. */
function regionAt([x, y]) {
  const around = stage.regions.filter(({ box }) => box[0] <= x && x <= box[2] && box[1] <= y && y <= box[3]);
  const named = (region) => Boolean(region.label) && region.score >= 0.5;
  return around.sort((a, b) => named(b) - named(a) || area(a.box) - area(b.box))[0] ?? null;
}

function onpointerdown(event) {
  if (event.button || !event.isPrimary) return;
  const { x, y } = event.target.dataset;
  const anchor = x ? [stage.current.box[2 - x], stage.current.box[4 - y]] : pointOf(event);
  drag = { anchor, resizing: Boolean(x), from: event, moved: false };
  picture.setPointerCapture(event.pointerId);
}

function onpointermove(event) {
  const [x, y] = pointOf(event);
  if (!drag) return hover(regionAt([x, y]));
  drag.moved ||= Math.hypot(event.clientX - drag.from.clientX, event.clientY - drag.from.clientY) > DRAG_PIXELS;
  const [ax, ay] = drag.anchor;
  const box = [Math.min(ax, x), Math.min(ay, y), Math.max(ax, x), Math.max(ay, y)];
  if (!drag.moved || area(box) < 1) return;
  under = null;
  if (!drag.resizing) return newBox(box);
  stage.current.box = box;
  draw();
}

function onpointerup(event) {
  if (drag && !drag.moved && !drag.resizing) {
    const region = regionAt(pointOf(event));
    under = null;
    select(region && fromRegion(region));
  }
  drag = null;
}

function onpointerleave() {
  hover(null);
}

function hover(region) {
  if (region === under) return;
  under = region;
  draw();
}

$("all-regions").onchange = draw;
