// The mouse and fingers on the large picture: they pick, draw, move and resize boxes, and they pan and pinch.

import { finishEdit } from "./boxes.js";
import { $ } from "./dom.js";
import { area, clamp, contains } from "./frame.js";
import { boxAt, current, draw, editCurrent, fromRegion, moved, regionAt, select, stage, startBox } from "./stage.js";
import { pan, zoom } from "./zoom.js";

const DRAG_PIXELS = 4; // of the screen; a shorter drag is a click
const viewport = $("viewport");
const pointers = new Map(); // where each one that is down was last seen
let drag;

const onScreen = ({ clientX, clientY }) => [clientX, clientY];
const distance = ([x1, y1], [x2, y2]) => Math.hypot(x2 - x1, y2 - y1);
const ordered = ([x1, y1, x2, y2]) => [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];

function inImage({ clientX, clientY }) {
  const { left, top, width, height } = stage.picture.getBoundingClientRect();
  const shares = [(clientX - left) / width, (clientY - top) / height];
  return shares.map((share, axis) => Math.round(clamp(share, 0, 1) * stage.photo.size_wh[axis]));
}

/** What a drag that starts here does with each point of the image that it reaches. */
function dragging(event) {
  const [start, box] = [inImage(event), current()?.box];
  const sides = event.target.dataset.sides?.split(" ").map(Number);
  const change = (corners) => area(corners) >= 1 && current() && editCurrent({ box: corners });
  if (sides) return (point) => change(ordered(box.map((value, side) => (sides.includes(side) ? point[side % 2] : value))));
  // A region may cover most of the picture, so a drag inside one draws.
  if (box && !stage.passing && contains(box, start)) return ([x, y]) => change(moved(box, x - start[0], y - start[1]));
  let started = false;
  return (point) => {
    const corners = ordered([...start, ...point]);
    if (started) return change(corners);
    started = area(corners) >= 1;
    if (started) startBox(corners);
  };
}

function hover(region) {
  if (region === stage.hovered) return;
  stage.hovered = region;
  draw();
}

viewport.onpointerdown = (event) => {
  $("stage").focus();
  finishEdit();
  pointers.set(event.pointerId, onScreen(event));
  const panning = event.button || event.shiftKey || pointers.size > 1;
  drag = panning ? null : { photo: stage.photo, from: onScreen(event), to: dragging(event), moved: false };
  viewport.setPointerCapture(event.pointerId);
};

viewport.onpointermove = (event) => {
  const [before, now] = [pointers.get(event.pointerId), onScreen(event)];
  if (!before) return hover(boxAt(inImage(event)) ? null : regionAt(inImage(event)));
  pointers.set(event.pointerId, now);
  if (drag) {
    drag.moved ||= distance(drag.from, now) > DRAG_PIXELS;
    stage.hovered = null;
    if (drag.moved && drag.photo === stage.photo) drag.to(inImage(event));
    return;
  }
  const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
  if (other) zoom(distance(now, other) / distance(before, other), other);
  pan((now[0] - before[0]) / pointers.size, (now[1] - before[1]) / pointers.size);
};

viewport.onpointerup = viewport.onpointercancel = (event) => {
  pointers.delete(event.pointerId);
  if (drag && !drag.moved && event.type === "pointerup") {
    const region = regionAt(inImage(event));
    stage.hovered = null;
    // A click beside the boxes first lets go of the selected one, and only then picks a region.
    select(boxAt(inImage(event)) ?? (region && (!current() || stage.passing) ? fromRegion(region) : null));
  }
  drag = null;
  finishEdit();
};

viewport.onpointerleave = () => hover(null);
viewport.oncontextmenu = (event) => event.preventDefault();
