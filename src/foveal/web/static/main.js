// The controls around the list: they write the address, and the page follows it.

import { address, go, linkTo, modelFor, onAddress, staying } from "./address.js";
import { call, download } from "./api.js";
import { $, complain, counted, fill, isTyping, make, press, toast } from "./dom.js";
import { boxOn, frame } from "./frame.js";
import { startJob, watchJobs } from "./jobs.js";
import { focusTile, list, load, showCount } from "./list.js";
import { followAddress } from "./viewer.js";

const TASKS = { search: "Search", detect: "Regions", ground: "Point at", describe: "Describe", caption: "Caption", ask: "Ask", interpret: "Interpret" };
const FILTERS = ["within", "since", "until", "not", "min"];
const DEFAULT_LEAST = 0.5;
let overview, before;

async function follow() {
  const now = address();
  const changed = (...names) => !before || names.some((name) => now[name] !== before[name]);
  if (changed("q", "like", "view")) $("query").value = now.q ?? "";
  if (changed("within")) showFolders(now.within ?? "");
  if (changed("like", "box")) showExample(now.like, now.box);
  const first = !before;
  before = now;
  for (const name of ["since", "until", "not"]) if ($(name).value !== (now[name] ?? "")) $(name).value = now[name] ?? "";
  $("min").value = now.min ?? DEFAULT_LEAST;
  $("min").oninput();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.view === (now.view ?? "") ? "page" : null;
    link.href = linkTo({ view: link.dataset.view, image: null });
  }
  showModels();
  document.title = [now.q, overview?.name, "Foveal"].filter(Boolean).join(" · ");
  const loading = load();
  if (first) await loading; // the image may be one of the results, and then has its box
  followAddress();
}

/** The folder, the ones above it, and the ones directly under it. */
async function showFolders(within) {
  const parts = within ? within.split("/") : [];
  const option = (value, name, depth) => make("option", { value }, "\u2003".repeat(depth) + name);
  const above = parts.map((part, depth) => option(parts.slice(0, depth + 1).join("/"), part.replaceAll("%25", "%"), depth));
  const below = await call("GET", "folders", { query: { within } }).catch(() => []);
  if (within !== (address().within ?? "")) return;
  fill($("within"), option("", "All", 0), above, below.map((one) => option(one.within, one.name, parts.length)));
  $("within").value = within;
}

async function showExample(id, box) {
  $("example").hidden = !id;
  fill($("example"), "Example ✕");
  const photo = id && (await call("GET", `images/${encodeURIComponent(id)}`).catch(() => null));
  if (!photo || id !== address().like) return;
  const picture = frame(photo);
  if (box) picture.append(boxOn(photo, box.split(",").map(Number)));
  fill($("example"), make("span", { class: "well" }, picture), "Like this ✕");
}

async function showOverview() {
  overview = await call("GET", "library");
  list.total = overview.images;
  $("folder-name").textContent = overview.name;
  $("knowing").hidden = !overview.knowledge && !overview.runs.ask; // a run may bring its own facts
  $("knowledge").parentElement.hidden = !overview.knowledge;
  const failed = overview.failed ? `, and ${counted(overview.failed, "file")} that cannot be read` : "";
  $("totals").textContent = `${counted(overview.images, "image")}${failed}.`;
  fill($("failures"), overview.failures.map((text) => make("li", {}, text)));
  const chooser = ([task, title]) => {
    const names = overview.runs[task] ?? [];
    const onchange = ({ target }) => go({ [`${task}_model`]: target.value }, { replace: true });
    const options = [make("option", { value: "" }, "Default"), ...names.map((name) => make("option", { value: name }, name))];
    return make("label", {}, title, make("select", { name: task, onchange, disabled: !names.length && !modelFor(task) }, options));
  };
  if (!$("models").children.length) fill($("models"), Object.entries(TASKS).map(chooser));
  showModels();
  if (list.photos.length) showCount();
}

function showModels() {
  for (const chooser of $("models").querySelectorAll("select")) chooser.value = modelFor(chooser.name) ?? "";
}

async function upload(file) {
  if (!file) return;
  if (file.size > overview.upload_bytes) return toast(`That file is over the limit of ${overview.upload_bytes >> 20} MB.`);
  await call("POST", "uploads", { body: file }).then(({ id }) => go({ image: id }, { replace: $("viewer").open }), complain);
}

async function save(button, path, query) {
  button.classList.add("busy");
  await download(path, query).catch(complain);
  button.classList.remove("busy");
}

function setTheme(theme) {
  document.documentElement.style.colorScheme = $("theme").value = theme;
  localStorage.setItem("theme", theme);
}

$("search").onsubmit = (event) => {
  event.preventDefault();
  const q = $("query").value.trim();
  const again = q === (address().q ?? "") && !address().view;
  go({ q, view: null });
  if (again) load({ again });
};
$("query").onkeydown = (event) => press(event, { ArrowDown: () => focusTile(0) });
$("example").onclick = () => go({ like: null, box: null });
$("filters").onsubmit = (event) => event.preventDefault();
for (const name of FILTERS) $(name).onchange = () => go({ [name]: $(name).value.trim() }, { replace: name !== "within" });
$("min").oninput = () => ($("min-value").textContent = Number($("min").value).toFixed(2));
$("show-filters").onclick = ({ target }) => (target.ariaExpanded = target.ariaExpanded !== "true");
for (const link of document.querySelectorAll("nav a")) link.onclick = staying(() => go({ view: link.dataset.view }));
for (const button of document.querySelectorAll("[data-opens]")) button.onclick = () => $(button.dataset.opens).showModal();

$("refresh").onclick = () => load({ again: true });
$("export").onclick = ({ target }) => save(target, "exports/reviews", { format: $("format").value });
$("export-captions").onclick = ({ target }) => save(target, "exports/captions");
$("caption-all").onclick = () => startJob("caption", { within: address().within, model: modelFor("caption") });
$("rescan").onclick = () => {
  $("settings").close();
  startJob("index");
};
$("theme").onchange = () => setTheme($("theme").value);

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
  press(event, { "?": () => $("keys").showModal(), ...(!$("viewer").open && { "/": () => $("query").select() }) });
});

// A list that somebody is working in is never changed under them.
addEventListener("progressed", ({ detail: job }) => {
  const ended = job.state !== "running";
  if (job.kind === "index") {
    showOverview().catch(complain);
    if (ended) showFolders(address().within ?? "");
  }
  const affected = job.kind === "index" ? ["all", "search"].includes(list.kind) : list.kind === "captions";
  if (!affected || (!job.done && list.photos.length) || $("grid").ariaBusy === "true") return;
  const working = $("viewer").open || $("grid").contains(document.activeElement) || scrollY > 0;
  if (working || (list.next && !ended)) $("refresh").hidden = false;
  else load({ again: true, quiet: true });
});

setTheme(localStorage.getItem("theme") ?? "");
await Promise.all([showOverview().catch(complain), watchJobs()]);
onAddress(follow);
follow();
