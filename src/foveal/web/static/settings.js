// The folder's overview, and the Settings sheet.

import { go, modelFor } from "./address.js";
import { call } from "./api.js";
import { $, counted, emit, fill, latestOnly, make, on } from "./dom.js";
import { startJob } from "./jobs.js";
import { complain } from "./notices.js";

const TASKS = { search: "Search", detect: "Boxes", ground: "Point at", describe: "Describe", caption: "Caption", ask: "Ask", interpret: "Interpret" };
const nextOverview = latestOnly();
let loading;

export const overview = { name: "", images: 0, runs: {} };

export const loadOverview = () => (loading = showOverview());
export const overviewLoaded = () => loading;

async function showOverview() {
  try {
    Object.assign(overview, await call("GET", "library", { signal: nextOverview() }));
  } catch (error) {
    return complain(error);
  }
  $("folder-name").textContent = overview.name;
  $("knowing").hidden = !overview.knowledge && !overview.runs.ask; // a run may bring its own facts
  $("knowledge").parentElement.hidden = !overview.knowledge;
  const failed = overview.failed ? `, and ${counted(overview.failed, "file")} that cannot be read` : "";
  $("totals").textContent = `${counted(overview.images, "image")}${failed}.`;
  fill($("failures"), overview.failures.map((text) => make("li", {}, text)));
  showModels();
  emit("overview");
}

function showModels() {
  for (const chooser of $("models").querySelectorAll("select")) {
    const chosen = modelFor(chooser.name);
    const names = [...new Set([...(overview.runs[chooser.name] ?? []), chosen].filter(Boolean))];
    if (`${["", ...names]}` !== `${[...chooser.options].map(({ value }) => value)}` || !chooser.length) {
      fill(chooser, make("option", { value: "" }, "Default"), names.map((name) => make("option", { value: name }, name)));
    }
    Object.assign(chooser, { value: chosen ?? "", disabled: !names.length });
  }
}

function setTheme(theme) {
  document.documentElement.style.colorScheme = $("theme").value = theme;
  localStorage.setItem("theme", theme);
}

const chooser = ([task, title]) =>
  make("label", {}, title, make("select", { name: task, onchange: ({ target }) => go({ [`${task}_model`]: target.value }, { replace: true }) }));
fill($("models"), Object.entries(TASKS).map(chooser));

$("theme").onchange = () => setTheme($("theme").value);
$("rescan").onclick = () => {
  $("settings").close();
  startJob("index");
};
on("address", showModels);
setTheme(localStorage.getItem("theme") ?? "");
