// The rows of the server's jobs. They follow from its status, so every tab has the same.

import { go } from "./address.js";
import { call } from "./api.js";
import { $, counted, emit, make, on, sentence, update } from "./dom.js";
import { complain, problem } from "./notices.js";
import { jobOf, poll, status } from "./status.js";
import { written } from "./work.js";

const TITLES = { index: "Indexing", caption: "Captioning", learn: "Learning" };
const rows = new Map();
const asked = new Set(); // the ids of the jobs that this tab has started
let running = [];

export const isRunning = (kind) => !status.error && jobOf(kind)?.state === "running";

export async function startJob(kind, body) {
  await written();
  try {
    const job = await call("POST", `jobs/${kind}`, { body });
    asked.add(job.id);
    running.push(job);
  } catch (error) {
    complain(error);
  }
  poll();
}

function show() {
  const unreachable = status.error && status.error.status !== 401;
  update($("offline"), { hidden: !unreachable, textContent: unreachable ? status.error.message : "" });
  for (const kind of Object.keys(TITLES)) showRow(kind, status.error ? null : jobOf(kind));
  if (status.error) return;
  for (const { id, kind } of running) {
    const job = jobOf(kind);
    if (job?.id !== id && job?.state !== "running") problem(`${TITLES[kind]} was cut short when the server stopped. What was finished is kept.`);
    else if (job.state !== "running" && asked.has(id)) emit("finished", job);
  }
  running = status.jobs.filter((job) => job.state === "running");
}

function showRow(kind, job) {
  const isNews = job && (job.state !== "done" || job.changed || asked.has(job.id));
  const shown = isNews && localStorage.getItem(`dismissed ${kind}`) !== job.id ? `${job.id} ${job.state}` : "";
  if (rows.get(kind)?.dataset.shown !== shown) {
    rows.get(kind)?.remove();
    rows.delete(kind);
  }
  if (shown && !rows.has(kind)) {
    const row = job.state === "running" ? runningRow(job) : endedRow(job);
    row.dataset.shown = shown;
    rows.set(kind, $("jobs").appendChild(row));
  }
  if (!shown || job.state !== "running") return;
  const [text, bar] = rows.get(kind).children;
  const step = job.message.startsWith(TITLES[kind]) ? job.message : `${TITLES[kind]} · ${sentence(job.message)}`;
  text.textContent = step + (job.total ? `: ${job.done.toLocaleString("en")} of ${job.total.toLocaleString("en")}` : "…");
  if (job.total) bar.value = job.done / job.total;
  else bar.removeAttribute("value");
}

function runningRow({ kind }) {
  const stop = make("button", { class: "quiet", onclick: () => call("POST", `jobs/${kind}/stop`).then(poll, complain) }, "Stop");
  return make("div", { class: "notice job" }, make("p"), make("progress", { "aria-label": TITLES[kind] }), stop);
}

function endedRow({ id, kind, state, message, failures, failed }) {
  const dismiss = () => {
    localStorage.setItem(`dismissed ${kind}`, id);
    show();
  };
  const review = () => {
    dismiss();
    go({ view: "suggested", label: null, image: null });
  };
  const named = failures.map((text) => make("li", {}, make("bdi", {}, text)));
  if (failed > failures.length) named.push(make("li", {}, `and ${counted(failed - failures.length, "more file")}`));
  return make(
    "div",
    { class: `notice job ${state === "failed" ? "problem" : ""}`, role: "status" },
    make("p", {}, `${TITLES[kind]}${state === "failed" ? " failed" : ""}: ${message}`),
    kind === "learn" && state === "done" && make("button", { onclick: review }, "Review its boxes"),
    make("button", { class: "quiet", onclick: dismiss }, "Dismiss"),
    failed && make("ul", { class: "error", "aria-label": "Files that failed" }, named),
  );
}

on("status", show);
