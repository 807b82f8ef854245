// Zooming and panning the large picture.

import { $, emit } from "./dom.js";
import { clamp } from "./frame.js";

const LARGEST = 32;
const WHEEL_PIXELS = 400; // of scrolling, for a doubling
const viewport = $("viewport");
let scale = 1;
let offset = [0, 0]; // of the picture's centre from the viewport's, in pixels of the screen

export const isZoomed = () => scale > 1;

function show() {
  const well = viewport.firstElementChild;
  well.style.setProperty("--zoom", scale);
  const picture = well.firstElementChild;
  const slack = [picture.offsetWidth - well.clientWidth, picture.offsetHeight - well.clientHeight].map((size) => Math.max(0, size / 2));
  offset = offset.map((value, axis) => clamp(value, -slack[axis], slack[axis]));
  picture.style.translate = offset.map((value) => `calc(${value}px - 50%)`).join(" ");
  $("zoom-fit").textContent = isZoomed() ? `${scale.toFixed(1)}×` : "Fit";
  emit("zoomed");
}

/** The screen's `point` stays on the same part of the picture. */
export function zoom(factor, point) {
  const { left, top, width, height } = viewport.getBoundingClientRect();
  const from = point ? [point[0] - left - width / 2, point[1] - top - height / 2] : [0, 0];
  const ratio = clamp(scale * factor, 1, LARGEST) / scale;
  scale *= ratio;
  offset = offset.map((value, axis) => from[axis] + (value - from[axis]) * ratio);
  show();
}

export function pan(across, down) {
  offset = [offset[0] + across, offset[1] + down];
  show();
}

export function fit() {
  scale = 1;
  show();
}

viewport.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 4 : 1); // a trackpad's pinch comes with Ctrl
    zoom(2 ** (-clamp(pixels, -WHEEL_PIXELS, WHEEL_PIXELS) / WHEEL_PIXELS), [event.clientX, event.clientY]);
  },
  { passive: false },
);
$("zoom-in").onclick = () => zoom(1.5);
$("zoom-out").onclick = () => zoom(1 / 1.5);
$("zoom-fit").onclick = fit;
