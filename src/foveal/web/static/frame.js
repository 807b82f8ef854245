// A picture with boxes on it. Boxes are x1, y1, x2, y2 in pixels of the upright, full-size image.

import { pictureOf } from "./api.js";
import { make } from "./dom.js";

const RETRIES = 2;

export function frame(photo, size = "thumbnail") {
  const [width, height] = photo.size_wh;
  const element = make("div", { class: "frame", "--ratio": width / height });
  // The thumbnail is usually cached, and fills the frame until the large picture arrives.
  if (size === "large") element.append(make("img", { alt: "", src: pictureOf(photo.id) }));
  const image = make("img", { alt: size === "large" ? photo.name : "", loading: "lazy", decoding: "async" });
  let tries = 0;
  const load = () => (image.src = pictureOf(photo.id, size));
  image.onerror = () => (tries++ < RETRIES ? setTimeout(load, 1000 * tries) : element.classList.add("broken"));
  load();
  element.append(image);
  return element;
}

export const isShown = (element) => [...element.querySelectorAll("img")].some((image) => image.complete && image.naturalWidth);

export function boxOn(photo, [x1, y1, x2, y2], kind = "", text = "") {
  const [width, height] = photo.size_wh;
  const element = make("div", { class: `box ${kind}` }, text && make("bdi", {}, text));
  const sides = { left: x1 / width, top: y1 / height, width: (x2 - x1) / width, height: (y2 - y1) / height };
  for (const [side, share] of Object.entries(sides)) element.style[side] = `${100 * share}%`;
  element.classList.toggle("high", sides.top < 0.05);
  element.classList.toggle("right", sides.left > 0.7);
  return element;
}

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const area = ([x1, y1, x2, y2]) => Math.max(0, x2 - x1) * Math.max(0, y2 - y1);
export const contains = ([x1, y1, x2, y2], [x, y]) => x1 <= x && x <= x2 && y1 <= y && y <= y2;
export const sameBox = (first, second) => first.every((value, index) => Math.abs(value - second[index]) < 0.2);
export const boxText = (box) => box.map(Math.round).join(", ");

export function iou(first, second) {
  const shared = area(first.map((value, index) => (index < 2 ? Math.max : Math.min)(value, second[index])));
  return shared / (area(first) + area(second) - shared);
}
