// The list that the address asks for: its pages, its tiles, and its empty and failed states.

import { address, go, linkTo, modelFor, staying } from "./address.js";
import { call } from "./api.js";
import { captionEditor } from "./caption.js";
import { $, complain, counted, fill, isTyping, make, press, score, toast } from "./dom.js";
import { boxOn, frame } from "./frame.js";
import { indexing, startJob } from "./jobs.js";
import { hitOf, judge, reviewOf, verdictMark } from "./reviews.js";

export const list = { kind: "all", photos: [], next: null, outside: 0, total: 0 };
const grid = $("grid");
let request, controller, loadingMore, labelled;

export function wanted() {
  const { view, q, like, box, not, min, within, since, until } = address();
  const filters = { within, since, until };
  if (view === "reviewed") return { kind: view, path: "images", query: { ...filters, show: view } };
  if (view === "captions") return { kind: view, path: "images", query: { ...filters, show: view, model: modelFor("caption") } };
  if (!q && !like) return { kind: "all", path: "images", query: filters };
  const query = { ...filters, q, like, box, exclude: not, min_score: min, model: modelFor("search") };
  return { kind: "search", path: "search", query };
}

/** Load the first page, unless it is what is shown already. A quiet load does not dim the list meanwhile. */
export async function load({ again = false, quiet = false } = {}) {
  if (!again && JSON.stringify(wanted()) === JSON.stringify(request)) return;
  request = wanted();
  controller?.abort();
  const { signal } = (controller = new AbortController());
  list.next = loadingMore = null;
  $("more").hidden = $("refresh").hidden = true;
  if (!quiet) showLoading();
  try {
    const page = await call("GET", request.path, { query: request.query, signal });
    const same = quiet && request.kind !== "captions" && JSON.stringify(page.photos) === JSON.stringify(list.photos);
    const focused = grid.contains(document.activeElement);
    reset(same ? list.photos : []);
    add(page);
    if (focused && !same) focusTile(0);
    if (!quiet) scrollTo(0, 0);
  } catch (error) {
    if (signal.aborted) return;
    reset([]);
    $("count").textContent = "";
    showState("That did not work", error.message, "Try again", () => load({ again: true }));
  }
}

export function loadMore() {
  if (!list.next) return Promise.resolve();
  const { signal } = controller;
  loadingMore ??= call("GET", request.path, { query: { ...request.query, cursor: list.next }, signal })
    .then(add, complain)
    .finally(() => (loadingMore = null));
  return loadingMore;
}

function reset(photos) {
  Object.assign(list, { kind: request.kind, photos, outside: 0 });
  document.body.dataset.list = list.kind;
  grid.ariaBusy = "false";
  // The label changes with the results, never before them, so that no old box is judged under a new label.
  const { q, like } = request.query;
  if (labelled !== JSON.stringify([q, like])) $("label").value = q ?? "";
  labelled = JSON.stringify([q, like]);
  if (!photos.length) fill(grid);
}

function add(page) {
  const known = new Set(list.photos.map((photo) => photo.id));
  for (const photo of page.photos.filter(({ id }) => !known.has(id))) {
    grid.append(item(photo, list.photos.push(photo) - 1));
  }
  list.next = page.next;
  list.outside += page.outside;
  $("more").hidden = !list.next;
  nearEnd.unobserve($("more"));
  nearEnd.observe($("more"));
  $("state").hidden = true;
  showCount();
  if (!list.photos.length && !list.next) showEmpty();
  dispatchEvent(new Event("listed"));
}

function item(photo, place) {
  const open = staying(() => go({ image: photo.id }));
  const tabindex = place && list.kind !== "captions" ? -1 : 0;
  const tile = make("a", { class: "tile", href: linkTo({ image: photo.id }), title: photo.name, tabindex, onclick: open });
  tile.append(make("div", { class: "well" }, frame(photo)), make("p"));
  decorate(tile, photo);
  if (list.kind === "captions") {
    const onSaved = () => grid.children[place + 1]?.querySelector("textarea").focus();
    return make("li", { class: "captioned" }, tile, captionEditor(photo, { signal: controller.signal, onSaved }));
  }
  const button = (verdict, kind, name, sign) =>
    make("button", { class: kind, tabindex: -1, "aria-label": `${name} ${photo.name}`, onclick: () => decide(place, verdict) }, sign);
  const buttons = photo.box && [button("accepted", "good", "Accept", "✓"), button("rejected", "bad", "Reject", "✕")];
  return make("li", {}, tile, buttons && make("div", { class: "quick" }, buttons));
}

function decorate(tile, photo) {
  const hit = hitOf(photo);
  const verdict = hit && reviewOf(photo, hit)?.verdict;
  const reviews = list.kind === "reviewed" ? photo.reviews : [];
  const boxes = hit ? [boxOn(photo, hit.box, verdict)] : reviews.map((one) => boxOn(photo, one.box, one.verdict, one.label));
  for (const old of tile.querySelectorAll(".box")) old.remove();
  tile.querySelector(".frame").append(...boxes);
  tile.dataset.verdict = verdict ?? "";
  const name = make("bdi", { class: "name" }, photo.name.split("/").at(-1));
  const marks = [...new Set(verdict ? [verdict] : reviews.map((one) => one.verdict))].sort().slice(0, 1);
  fill(tile.querySelector("p"), name, marks.map(verdictMark), hit && score(photo.score));
}

const tileAt = (place) => grid.children[place]?.querySelector(".tile");
export const focusTile = (place) => tileAt(place)?.focus();

function decide(place, verdict) {
  const photo = list.photos[place];
  const hit = hitOf(photo);
  if (grid.ariaBusy === "true") return;
  if (!hit) return toast("Search first, or open the image and draw a box.");
  if (!hit.label.trim()) {
    $("label").focus();
    return toast("Give these boxes a label first.");
  }
  judge(photo, hit, verdict);
  if (verdict) focusTile(place + 1);
}

export function showCount() {
  const [count, more] = [list.photos.length, list.next ? "+" : ""];
  const { within, since, until } = address();
  const shown = (one, many) => counted(count, one, many).replace(" ", `${more} `);
  const text = {
    all: within || since || until || !list.next ? shown("image") : counted(Math.max(list.total, count), "image"),
    search: `${shown("match", "matches")}, best first`,
    reviewed: shown("reviewed image"),
    captions: `${shown("caption")} to check, least confident first`,
  }[list.kind];
  const linked = list.outside ? `; ${counted(list.outside, "link")} to files outside the folder not shown` : "";
  $("count").textContent = (count || linked ? text : "") + linked;
}

function showLoading() {
  grid.ariaBusy = "true";
  $("state").hidden = true;
  $("count").textContent = request.kind === "search" ? "Searching…" : "Loading…";
  if (!list.photos.length) fill(grid, Array.from({ length: 10 }, () => make("li", { class: "placeholder busy" })));
}

function showEmpty() {
  const { within, since, until, min } = address();
  const clear = ["Clear the filters", () => go({ within: null, since: null, until: null })];
  const dated = since || until ? "Dates are capture dates, so images that have none are left out." : "";
  if (indexing() && ["all", "search"].includes(list.kind)) {
    showState(list.kind === "all" ? "Indexing…" : "No match so far", "Images appear here as they are indexed.");
  } else if (list.kind === "search" && min !== "0") {
    showState("No match", `Nothing scores high enough. ${dated}`, "Show the nearest images", () => go({ min: 0 }));
  } else if (list.kind === "captions") {
    const start = () => $("caption-all").click();
    showState("No captions to check", "The model's captions appear here, least confident first.", "Caption this folder", start);
  } else if (within || since || until) {
    showState("No images here", dated, ...clear);
  } else if (list.kind === "reviewed") {
    showState("Nothing reviewed yet", "Search, then press A to accept a result's box or R to reject it.");
  } else {
    showState("No images yet", "Put some in the folder, then look again.", "Look for new files", () => startJob("index"));
  }
}

function showState(title, text, action, onclick) {
  const [heading, paragraph, button] = $("state").children;
  [heading.textContent, paragraph.textContent] = [title, text];
  Object.assign(button, { textContent: action, onclick, hidden: !action });
  $("state").hidden = false;
}

const nearEnd = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && loadMore(), { rootMargin: "600px" });
$("more").onclick = loadMore;
$("label").oninput = () => list.photos.forEach((photo, place) => decorate(tileAt(place), photo));

addEventListener("reviewed", ({ detail }) => {
  const place = list.photos.findIndex((photo) => photo.id === detail.id);
  if (place < 0) return;
  list.photos[place].reviews = detail.reviews;
  decorate(tileAt(place), list.photos[place]);
});

// One tile is in the tab order, and the arrow keys move it.
grid.addEventListener("focusin", ({ target }) => {
  if (!target.matches(".tile") || list.kind === "captions") return;
  grid.querySelector('.tile[tabindex="0"]').tabIndex = -1;
  target.tabIndex = 0;
});

grid.addEventListener("keydown", (event) => {
  if (isTyping(event) || list.kind === "captions") return;
  const place = [...grid.children].indexOf(event.target.closest("li"));
  const across = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  press(event, {
    ArrowLeft: () => focusTile(place - 1),
    ArrowRight: () => focusTile(place + 1),
    ArrowUp: () => (place < across ? $("query").focus() : focusTile(place - across)),
    ArrowDown: () => focusTile(Math.min(place + across, list.photos.length - 1)),
    Home: () => focusTile(0),
    End: () => focusTile(list.photos.length - 1),
    a: () => decide(place, "accepted"),
    r: () => decide(place, "rejected"),
    u: () => decide(place, null),
    e: () => {
      go({ image: list.photos[place].id });
      $("adjust").click();
    },
  });
});
