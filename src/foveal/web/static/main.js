// The controls around the list: they write the address, and the page follows it.

import { address, go, linkTo, modelFor, staying } from "./address.js";
import { call, download } from "./api.js";
import { tidy } from "./boxes.js";
import { $, emit, fill, isTyping, latestOnly, make, on, press, update } from "./dom.js";
import { folderName } from "./empty.js";
import { boxOn, frame } from "./frame.js";
import { startJob } from "./jobs.js";
import { loadLabels } from "./labelling.js";
import { DEFAULT_MIN, load } from "./list.js";
import { complain, problem } from "./notices.js";
import { loadOverview, overview } from "./settings.js";
import { poll, status } from "./status.js";
import { hitLabel } from "./suggestions.js";
import { focusTile } from "./tiles.js";
import { followAddress } from "./viewer.js";
import { redo, undo, written } from "./work.js";

const [nextFolders, nextExample, nextUpload] = [latestOnly(), latestOnly(), latestOnly()];
let lastAddress, lastStatus;

function follow() {
  const [now, before] = [address(), lastAddress];
  const changed = (...names) => !before || names.some((name) => now[name] !== before[name]);
  lastAddress = now;
  if (changed("q", "like", "view")) $("query").value = now.q ?? "";
  if (changed("within")) showFolders();
  if (changed("like", "box")) showExample(now.like, now.box);
  if (changed("as", "q", "like", "box", "view")) $("as").value = hitLabel();
  for (const name of ["since", "until", "not"]) if (changed(name)) update($(name), { value: now[name] ?? "" });
  $("min").value = now.min ?? DEFAULT_MIN;
  $("min").oninput();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.view === (now.view ?? "") ? "page" : null;
    link.href = linkTo({ view: link.dataset.view, image: null });
  }
  document.title = [now.q, overview.name, "Foveal"].filter(Boolean).join(" · ");
  load();
  followAddress();
}

function followStatus() {
  if (status.error) return;
  const before = lastStatus;
  const changed = (name) => status[name] !== before[name];
  lastStatus = { ...status };
  if (changed("revision") || changed("learned")) loadOverview();
  if (changed("revision")) showFolders();
  if (changed("version")) loadLabels();
  if (changed("learned")) emit("learned");
}

/** The folder, the ones above it, and the ones directly under it. */
async function showFolders() {
  const signal = nextFolders();
  const within = address().within ?? "";
  const parts = within ? within.split("/") : [];
  const option = (value, name, depth) => make("option", { value }, "\u2003".repeat(depth) + name);
  const above = parts.map((part, depth) => option(parts.slice(0, depth + 1).join("/"), folderName(part), depth));
  const below = await call("GET", "folders", { query: { within }, signal }).catch(() => []);
  if (signal.aborted) return;
  const options = [option("", "All", 0), ...above, ...below.map((one) => option(one.within, one.name, parts.length))];
  const values = (elements) => JSON.stringify([...elements].map(({ value }) => value));
  if (values(options) !== values($("within").options)) fill($("within"), options); // which would close it, if it is open
  $("within").value = within;
}

async function showExample(id, box) {
  const signal = nextExample();
  $("example").hidden = !id;
  fill($("example"), "Example ✕");
  const photo = id && (await call("GET", `images/${encodeURIComponent(id)}`, { signal }).catch(() => null));
  if (!photo) return;
  const picture = frame(photo);
  if (box) picture.append(boxOn(photo, box.split(",").map(Number)));
  fill($("example"), make("span", { class: "well" }, picture), "Like this ✕");
}

async function upload(file) {
  if (!file) return;
  if (file.size > overview.upload_bytes) return problem(`“${file.name}” is over the limit of ${overview.upload_bytes >> 20} MB.`);
  // A dropped folder comes as a file that cannot be read, which `fetch` would report as a fault of the network.
  const bytes = await file.arrayBuffer().catch(() => null);
  if (!bytes) return problem(`“${file.name}” is a folder, or cannot be read. Drop one image file; foveal serve opens a folder.`);
  try {
    const { id } = await call("POST", "uploads", { body: new Blob([bytes]), signal: nextUpload() });
    go({ image: id }, { replace: $("viewer").open });
  } catch (error) {
    complain(Object.assign(new Error(error.message.replace(/^Upload:/, `“${file.name}”:`)), { name: error.name }));
  }
}

async function save(button, path, query) {
  button.classList.add("busy");
  await written();
  await download(path, query).catch(complain);
  button.classList.remove("busy");
}

$("search").onsubmit = (event) => {
  event.preventDefault();
  const before = location.search;
  go({ q: $("query").value.trim(), view: null, nearest: null });
  if (location.search === before) load({ again: true });
};
$("query").onkeydown = (event) => press(event, { ArrowDown: () => focusTile(0) });
$("example").onclick = () => go({ like: null, box: null });
$("filters").onsubmit = (event) => event.preventDefault();
$("within").onchange = () => go({ within: $("within").value });
for (const name of ["since", "until", "not", "min"]) $(name).onchange = () => go({ [name]: $(name).value.trim() }, { replace: true });
$("min").oninput = () => ($("min-value").textContent = Number($("min").value).toFixed(2));
$("as").onchange = () => {
  go({ as: tidy($("as").value), label: null }, { replace: true });
  $("as").value = hitLabel();
};
$("show-filters").onclick = ({ target }) => (target.ariaExpanded = target.ariaExpanded !== "true");
for (const link of document.querySelectorAll("nav a")) link.onclick = staying(() => go({ view: link.dataset.view }));
for (const button of document.querySelectorAll("[data-opens]")) button.onclick = () => $(button.dataset.opens).showModal();
for (const button of document.querySelectorAll(".undo")) button.onclick = undo;

$("export").onclick = ({ target }) => save(target, "exports/reviews", { format: $("format").value });
$("export-captions").onclick = ({ target }) => save(target, "exports/captions");
$("caption-all").onclick = () => startJob("caption", { within: address().within, model: modelFor("caption") });
$("learn").onclick = () => startJob("learn");

$("upload").onclick = () => $("upload-file").click();
$("upload-file").onchange = ({ target }) => upload(target.files[0]).finally(() => (target.value = ""));
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  upload(event.dataTransfer.files[0]);
});

document.addEventListener("keydown", (event) => {
  if (isTyping(event) || document.querySelector(".sheet[open]")) return;
  if ((event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z") {
    event.preventDefault();
    return event.shiftKey ? redo() : undo();
  }
  const undoing = event.target.closest("[data-keys]") && { u: undo, "Shift+u": redo };
  press(event, { "?": () => $("keys").showModal(), ...undoing, ...(!$("viewer").open && { "/": () => $("query").select() }) });
});

// The status comes first, so that any change after the first list is loaded is noticed.
await Promise.all([loadOverview().then(loadLabels), poll()]);
if (status.error) await poll();
lastStatus = { ...status };
on("status", followStatus);
on("address", follow);
follow();
