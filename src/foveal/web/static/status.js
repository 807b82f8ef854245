// What the server is doing, and what other tabs and programs have changed. It is asked for as long as the page is open.

import { attempt, signedIn, signIn } from "./api.js";
import { emit, latestOnly } from "./dom.js";
import { remember } from "./work.js";

const POLL_MS = 1500;
const HIDDEN_POLL_MS = 15_000;
const nextSignal = latestOnly();
let timer;

export const status = { jobs: [], revision: null, version: null, error: null };
export const jobOf = (kind) => status.jobs.find((job) => job.kind === kind);

export async function poll() {
  clearTimeout(timer);
  const signal = nextSignal();
  try {
    const response = await attempt("GET", "status", { query: { after: status.version }, signal });
    const { changed, ...latest } = await response.json();
    signal.throwIfAborted();
    Object.assign(status, latest, { error: null });
    signedIn(); // perhaps in another tab
    changed.forEach((photo) => remember(photo));
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401) signIn();
    status.error = error;
  }
  timer = setTimeout(poll, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
  emit("status");
}

document.addEventListener("visibilitychange", poll);
