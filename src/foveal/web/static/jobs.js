// The progress of indexing and captioning.

import { call } from "./api.js";
import { $, complain, make } from "./dom.js";

const POLL_MS = 1000;
const TITLES = { index: "Indexing", caption: "Captioning" };
const rows = new Map();
let jobs = [], timer;

export const indexing = () => jobs.some((job) => job.kind === "index" && job.state === "running");

export const startJob = (kind, body) =>
  call("POST", `jobs/${kind}`, { body }).then((job) => show([job, ...jobs.filter((other) => other.kind !== kind)]), complain);

export const watchJobs = () => call("GET", "jobs").then(show, () => (timer = setTimeout(watchJobs, 5 * POLL_MS)));

function show(latest) {
  const before = jobs;
  jobs = latest;
  for (const job of jobs) {
    const earlier = before.find(({ kind }) => kind === job.kind);
    if (earlier?.state === "running" || job.state === "running" || (!earlier && job.state === "failed")) showRow(job);
    if (earlier?.state === "running" && (earlier.done !== job.done || job.state !== "running")) {
      dispatchEvent(new CustomEvent("progressed", { detail: job }));
    }
  }
  clearTimeout(timer);
  if (jobs.some((job) => job.state === "running")) timer = setTimeout(watchJobs, POLL_MS);
}

function showRow({ kind, state, message, done, total }) {
  if (!rows.has(kind)) {
    const bar = make("progress", { "aria-label": TITLES[kind] });
    rows.set(kind, $("jobs").appendChild(make("div", { class: "job" }, make("span"), bar, make("button", { class: "quiet" }))));
  }
  const row = rows.get(kind);
  const [text, bar, button] = row.children;
  const running = state === "running";
  const counts = total ? `: ${done.toLocaleString("en")} of ${total.toLocaleString("en")}` : "…";
  text.textContent = running ? message + counts : `${TITLES[kind]}${state === "failed" ? " failed" : ""}: ${message}`;
  text.className = state === "failed" ? "error" : "";
  row.hidden = state === "done" && !done; // it found nothing to do
  bar.hidden = !running;
  if (total) bar.value = done / total;
  else bar.removeAttribute("value");
  button.textContent = running ? "Stop" : "Dismiss";
  button.onclick = () => (running ? call("POST", `jobs/${kind}/stop`).then(show, complain) : (row.hidden = true));
}
