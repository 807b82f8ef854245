// The list's tiles: what each shows, and the keys that review them.

import { address, go, linkTo, staying } from "./address.js";
import { boxesOf, judge, stateOf, tidy } from "./boxes.js";
import { captionEditor } from "./caption.js";
import { $, counted, fill, isTyping, make, on, press, score } from "./dom.js";
import { boxOn, frame } from "./frame.js";
import { list } from "./list.js";
import { matchLine, printedBoxes } from "./matches.js";
import { toast } from "./notices.js";
import { leastScore, reviewedHit } from "./suggestions.js";
import { draftsOf, workOf } from "./work.js";

const STATES = { accepted: "✓ Accepted", rejected: "✕ Rejected", proposed: "Proposed", unsaved: "Not saved" };
const grid = $("grid");

export const mark = (state, text = STATES[state]) => make("span", { class: `verdict ${state}` }, text);
export const indexOf = (id) => list.photos.findIndex((photo) => photo.id === id);
const tileAt = (index) => grid.children[index]?.querySelector(".tile");
export const focusTile = (index) => tileAt(index)?.focus();

function item(photo, index) {
  const open = staying(() => go({ image: photo.id }));
  const tabindex = index && list.kind !== "captions" ? -1 : 0;
  const tile = make("a", { class: "tile", title: photo.name, tabindex, onclick: open });
  const name = make("bdi", { class: "name" }, photo.name.split("/").at(-1));
  const well = make("div", { class: "well" }, frame(photo), make("div", { class: "marks" }));
  fill(tile, well, make("p", {}, name, Number.isFinite(photo.score) && score(photo.score)), photo.matched.filter(({ text }) => text).slice(0, 2).map(matchLine));
  if (list.kind === "captions") {
    const onSaved = () => grid.children[index + 1]?.querySelector("textarea").focus();
    return make("li", { class: "captioned" }, tile, captionEditor(photo, { signal: list.signal, onSaved }));
  }
  const button = (verdict, kind, action, sign) =>
    make("button", { class: kind, tabindex: -1, "aria-label": `${action} ${photo.name}`, onclick: () => decide(index, verdict) }, sign);
  const buttons = reviewedHit(photo) && [button("accepted", "good", "Accept", "✓"), button("rejected", "bad", "Reject", "✕")];
  return make("li", {}, tile, buttons && make("div", { class: "quick", "data-once": "" }, buttons));
}

/** The verdict on a search's own box, and then a count of whatever else has been done to the image. */
function marksOf(photo, hit, others) {
  const { complete, complete_labels: labels } = workOf(photo);
  const count = (state) => others.filter((box) => stateOf(box) === state).length;
  const isDone = complete || labels.length > 0;
  const hasBoxes = count("accepted") > 0 || hit?.verdict === "accepted";
  return [
    hit?.id && mark(hit.verdict),
    count("accepted") && mark("accepted", counted(count("accepted"), hit ? "other box" : "box", hit ? "other boxes" : "boxes")),
    count("proposed") && mark("proposed", `${count("proposed")} proposed`),
    count("rejected") && !hasBoxes && !isDone && mark("rejected", `${count("rejected")} rejected`),
    isDone && mark("accepted", hasBoxes ? "Complete" : "Empty"),
    draftsOf(photo).size && mark("unsaved"),
    photo.copies.length && mark("copies", `+${counted(photo.copies.length, "copy", "copies")}`),
  ];
}

function decorate(index) {
  const [photo, tile] = [list.photos[index], tileAt(index)];
  const hit = reviewedHit(photo);
  const others = boxesOf(photo).filter((box) => box.key !== hit?.key);
  const drawn = others.filter((box) => box.verdict !== "rejected" || list.kind === "reviewed");
  const named = list.kind === "reviewed" && drawn.length <= 3;
  const { complete, complete_labels: labels } = workOf(photo);
  const predicted = others.length || complete || labels.length ? [] : (photo.detections ?? []).filter(({ score }) => score >= leastScore());
  for (const old of tile.querySelectorAll(".box")) old.remove();
  tile.querySelector(".frame").append(
    ...drawn.map((box) => boxOn(photo, box.box, stateOf(box), named ? box.label : "")),
    ...predicted.map(({ box }) => boxOn(photo, box, "proposed")),
    ...printedBoxes(photo).map(({ box }) => boxOn(photo, box, "other")),
    ...(hit ? [boxOn(photo, hit.box, hit.id ? hit.verdict : "")] : []),
  );
  fill(tile.querySelector(".marks"), marksOf(photo, hit, others));
  tile.dataset.verdict = hit?.verdict ?? "";
  tile.href = linkTo({ image: photo.id });
}

function decorateAll() {
  if (!list.loading) list.photos.forEach((_, index) => decorate(index));
}

function decide(index, verdict) {
  const photo = list.photos[index];
  const hit = reviewedHit(photo);
  if (!hit) return toast("This image has no box to judge here. Enter opens it.");
  if (!tidy(hit.label)) {
    $("as").focus();
    return toast("Give these boxes a label first.");
  }
  judge(photo, [hit], verdict);
  focusTile(index + 1);
}

on("listed", () => {
  const start = grid.children.length;
  grid.append(...list.photos.slice(start).map((photo, index) => item(photo, start + index)));
  decorateAll();
});
on("address", () => address().image || queueMicrotask(decorateAll)); // by then a list that has passed is `loading`
on("work", (id) => !list.loading && tileAt(indexOf(id)) && decorate(indexOf(id)));
on("undone", (id) => address().image || focusTile(indexOf(id)));

// One tile is in the tab order, and the arrow keys move it.
grid.addEventListener("focusin", ({ target }) => {
  if (!target.matches(".tile") || list.kind === "captions") return;
  grid.querySelector('.tile[tabindex="0"]').tabIndex = -1;
  target.tabIndex = 0;
});

grid.addEventListener("keydown", (event) => {
  if (isTyping(event) || list.kind === "captions") return;
  const index = [...grid.children].indexOf(event.target.closest("li"));
  const across = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  press(event, {
    ArrowLeft: () => focusTile(index - 1),
    ArrowRight: () => focusTile(index + 1),
    ArrowUp: () => (index < across ? $("query").focus() : focusTile(index - across)),
    ArrowDown: () => focusTile(Math.min(index + across, list.photos.length - 1)),
    Home: () => focusTile(0),
    End: () => focusTile(list.photos.length - 1),
    a: () => decide(index, "accepted"),
    r: () => decide(index, "rejected"),
    e: () => go({ image: list.photos[index].id }),
  });
});
