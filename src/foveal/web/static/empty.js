// A list with nothing in it says why, and offers a way out of each cause.

import { address, go, modelFor } from "./address.js";
import { call } from "./api.js";
import { $, counted, fill, make } from "./dom.js";
import { isRunning, startJob } from "./jobs.js";

const rescan = ["Look for new files", () => startJob("index")];

export const folderName = (within) => within.replaceAll("%25", "%");

function cause([text, action, onclick]) {
  return make("li", {}, make("p", {}, text), action && make("button", { onclick }, action));
}

function show(title, causes) {
  fill($("state"), make("h2", {}, title), make("ul", {}, causes.filter(Boolean).map(cause)));
  $("state").hidden = false;
}

/** Whatever in the address narrows the list. */
function filters(kind) {
  const { q, like, not, min, within, since, until } = address();
  const searching = kind === "search";
  const period = [since && `from ${since}`, until && `to ${until}`].filter(Boolean).join(" ");
  return [
    within && [`Only the subfolder “${folderName(within)}” is included.`, "Include all folders", () => go({ within: null })],
    since > until && [`“From” (${since}) is after “To” (${until}).`, "Swap the dates", () => go({ since: until, until: since })],
    period && !(since > until) && [`Only images dated ${period} are included, and none without a date.`, "Clear the dates", () => go({ since: null, until: null })],
    searching && q && like && ["Images must also look like the example.", "Drop the example", () => go({ like: null, box: null })],
    searching && not && [`Images with “${not}” are left out.`, "Include them", () => go({ not: null })],
    searching && min > 0.5 && [`The least score is raised to ${min}.`, "Reset it", () => go({ min: null })],
    searching && modelFor("search") && [`The search uses the run “${modelFor("search")}”.`, "Use the default", () => go({ search_model: null })],
  ].filter(Boolean);
}

async function addUnindexed({ kind, signal }) {
  if (!["all", "search"].includes(kind)) return;
  const causes = $("state").querySelector("ul");
  if (isRunning("index")) return causes.prepend(cause(["The folder is being indexed, and images appear here as they are done."]));
  const count = await call("GET", "unindexed", { signal }).catch(() => 0);
  if (count) causes.prepend(cause([`${counted(count, "file is", "files are")} not indexed yet.`, ...rescan]));
}

export function showEmpty(list) {
  const narrowing = filters(list.kind);
  if (list.gone) {
    const what = list.kind === "reviewed" ? counted(list.gone, "reviewed image has", "reviewed images have") : counted(list.gone, "file has", "files have");
    return show("Files have moved", [[`${what} moved or gone since the folder was indexed. No work is lost.`, ...rescan], ...narrowing]);
  }
  if (list.kind === "search") {
    const nearest = ["Nothing scores high enough.", "Show the nearest images", () => go({ nearest: 1 })];
    show(isRunning("index") ? "No match so far" : "No match", [...narrowing, !address().nearest && nearest]);
  } else if (list.kind === "captions") {
    const start = ["The model's captions appear here, least confident first.", "Caption this folder", () => $("caption-all").click()];
    show("No captions to check", [...narrowing, start]);
  } else if (list.kind === "suggested") {
    const start = ["Box every instance in about ten images, and mark them as complete. A detector then learns from them, and offers its boxes here."];
    show("Nothing to review", [...narrowing, isRunning("learn") ? ["The detector is learning."] : [...start, "Learn from my reviews", () => startJob("learn")]]);
  } else if (narrowing.length) {
    show("No images here", narrowing);
  } else if (list.kind === "reviewed") {
    show("Nothing reviewed yet", [["Open an image and name a label, or search and press A to accept a result's box."]]);
  } else {
    show(isRunning("index") ? "Indexing…" : "No images yet", []);
  }
  addUnindexed(list).then(() => {
    const causes = $("state").querySelector("ul");
    if (!list.signal.aborted && !causes.children.length) causes.append(cause(["Put some images in the folder, then look again.", ...rescan]));
  });
}

export function showFailure(error, list, retry) {
  const { since, until } = address();
  if (since > until) return showEmpty(list);
  const example = address().like && !address().q && ["The search is by an example.", "Drop the example", () => go({ like: null, box: null })];
  const refused = error.status < 429;
  show("That did not work", [[error.message, "Try again", retry], ...(refused ? [...filters(list.kind), example] : [])]);
  if (refused) addUnindexed(list);
}
