// The list that the address asks for: loading its pages, and keeping it true as the folder changes.

import { address, modelFor } from "./address.js";
import { call } from "./api.js";
import { $, counted, emit, fill, latestOnly, make, on } from "./dom.js";
import { showEmpty, showFailure } from "./empty.js";
import { startJob } from "./jobs.js";
import { complain } from "./notices.js";
import { overview, overviewLoaded } from "./settings.js";
import { jobOf, status } from "./status.js";
import { remember } from "./work.js";

export const DEFAULT_MIN = 0.5;
const NEAR_SCORE = 0.05; // of copies whose scores are this close, the largest is shown
// `photos` has one of each set of copies. `ids` has every image that has come, in its order.
export const list = { kind: "all", loading: true, photos: [], ids: [], next: null, outside: 0, gone: 0, signal: null };
const grid = $("grid");
const [nextLoad, nextShown] = [latestOnly(), latestOnly()];
let request, basis, checking, loadingMore, total;

function wanted() {
  const { view, q, like, box, not, min, nearest, within, since, until } = address();
  const filters = { within, since, until };
  if (view === "captions") return { kind: view, path: "images", query: { ...filters, show: view, model: modelFor("caption") } };
  if (["reviewed", "suggested"].includes(view)) return { kind: view, path: "images", query: { ...filters, show: view } };
  if (!q && !like) return { kind: "all", path: "images", query: filters };
  const exclude = not?.split(/[,;]/).map((text) => text.trim());
  const query = { ...filters, q, like, box, exclude, min_score: nearest ? 0 : min, model: modelFor("search"), copies: true };
  return { kind: "search", path: "search", query };
}

/** What a kind of list rests on, as of the server's last status. The list may be untrue once this differs. */
function basisOf(kind) {
  const progress = (job) => job && [job.id, job.state, job.done];
  const own = { captions: progress(jobOf("caption")), reviewed: status.version, suggested: status.learned }[kind];
  return JSON.stringify([status.revision, jobOf("index")?.state, own]);
}

/** Load the first page, unless it is what is shown already. */
export async function load({ again = false } = {}) {
  if (!again && JSON.stringify(wanted()) === JSON.stringify(request)) return;
  request = wanted();
  basis = basisOf(request.kind);
  checking = false;
  const signal = nextLoad();
  showLoading();
  try {
    replace(await call("GET", request.path, { query: request.query, signal }));
  } catch (error) {
    if (signal.aborted) return;
    replace({ photos: [], next: null, outside: 0, gone: 0 }, error);
  }
  scrollTo(0, 0);
  check();
}

/** Ask for the first page again if it may have changed. A list that somebody is working in is never changed under them. */
async function check() {
  if (list.loading || checking || status.error || basis === basisOf(list.kind)) return;
  basis = basisOf(list.kind);
  checking = true;
  const signal = nextLoad();
  const page = await call("GET", request.path, { query: request.query, signal }).catch((error) => ({ error }));
  await overviewLoaded();
  if (signal.aborted) return;
  checking = false;
  if (page.error?.status < 429) return void ($("stale").hidden = !list.ids.length); // as when its subfolder has gone
  if (page.error) return void (basis = null); // the next status tries again
  const ids = page.photos.map(({ id }) => id);
  const same = `${ids}` === `${page.next ? list.ids.slice(0, ids.length) : list.ids}` && (!page.next || total === overview.images);
  const working = address().image || grid.contains(document.activeElement) || scrollY > 0;
  if (!list.ids.length || (!same && !working)) replace(page);
  else if (!same) $("stale").hidden = false;
  else if (!page.next) showCount(Object.assign(list, { gone: page.gone }));
}

export function loadMore() {
  if (!list.next || list.loading) return Promise.resolve();
  const { signal } = list;
  loadingMore ??= call("GET", request.path, { query: { ...request.query, cursor: list.next }, signal })
    .then(add, (error) => (error.status === 404 ? ($("stale").hidden = false) : complain(error)))
    .finally(() => signal.aborted || (loadingMore = null));
  return loadingMore;
}

function showLoading() {
  list.loading = true;
  nextShown();
  grid.inert = true;
  grid.ariaBusy = "true";
  $("state").hidden = $("more").hidden = $("stale").hidden = $("gone").hidden = true;
  $("count").textContent = request.kind === "search" ? "Searching…" : "Loading…";
  if (!list.photos.length) fill(grid, Array.from({ length: 10 }, () => make("li", { class: "placeholder busy" })));
}

function replace(page, error) {
  Object.assign(list, { kind: request.kind, loading: false, photos: [], ids: [], outside: 0, gone: 0, signal: nextShown() });
  [loadingMore, total] = [null, overview.images];
  document.body.dataset.list = list.kind;
  grid.inert = false;
  grid.ariaBusy = "false";
  $("state").hidden = $("stale").hidden = true;
  fill(grid);
  add(page);
  if (error) showFailure(error, list, () => load({ again: true }));
  else if (!list.photos.length && !list.next) showEmpty(list);
}

const pixels = ({ size_wh: [width, height] }) => width * height;
const isBetterCopy = (copy, shown) => pixels(copy) > pixels(shown) && copy.score > shown.score - NEAR_SCORE;

function add(page) {
  const known = new Set(list.ids);
  const start = list.photos.length;
  for (const photo of page.photos.filter(({ id }) => !known.has(id))) {
    remember(photo);
    list.ids.push(photo.id);
    const index = photo.copy_of ? list.photos.findIndex((one) => [one, ...one.copies].some(({ id }) => id === photo.copy_of)) : -1;
    const first = list.photos[index];
    if (!first) list.photos.push({ ...photo, copies: [] });
    else if (index >= start && isBetterCopy(photo, first)) list.photos[index] = { ...photo, copies: [first, ...first.copies] };
    else first.copies.push(photo);
  }
  Object.assign(list, { next: page.next, outside: list.outside + page.outside, gone: list.gone + page.gone });
  $("more").hidden = !list.next;
  nearEnd.unobserve($("more"));
  nearEnd.observe($("more"));
  showCount(list);
  emit("listed");
}

function showCount({ kind, photos, ids, next, outside, gone }) {
  const { within, since, until, min, nearest } = address();
  const shown = (one, many) => counted(photos.length, one, many).replace(" ", next ? "+ " : " ");
  const weak = min && Number(min) < DEFAULT_MIN;
  const texts = {
    all: within || since || until || !next ? shown("image") : counted(Math.max(overview.images, photos.length), "image"),
    search: nearest ? `No match; the ${shown("nearest image")}` : `${weak ? `${shown("image")} with a score of ${min} or more` : shown("match", "matches")}, best first`,
    reviewed: `${shown("image")} with reviews`,
    suggested: `${shown("image")} to review, most useful first`,
    captions: `${shown("caption")} to check, least confident first`,
  };
  const parts = [
    photos.length && texts[kind],
    ids.length > photos.length && `${counted(ids.length - photos.length, "copy", "copies")} folded in`,
    outside && `${counted(outside, "link")} to files outside the folder not shown`,
  ];
  $("count").textContent = parts.filter(Boolean).join("; ");
  $("gone").hidden = !gone || !photos.length;
  $("gone").firstChild.textContent = `${counted(gone, "file has", "files have")} moved or gone. `;
}

const nearEnd = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && loadMore(), { rootMargin: "600px" });
$("more").onclick = loadMore;
$("refresh").onclick = () => load({ again: true });
$("gone").lastChild.onclick = () => startJob("index");
on("overview", () => list.loading || showCount(list));
on("status", check);
on("finished", ({ kind }) => kind === "index" && !address().image && load({ again: true }));
