// What is being shown lives in the address, so a reload, a bookmark and the back button all work.

import { queryString } from "./api.js";
import { emit } from "./dom.js";

const SEARCH = ["q", "like", "box"];
// Each of these was chosen for the parts listed beside it, and is dropped when one of them changes.
const BELONGS_TO = {
  as: SEARCH,
  label: SEARCH,
  nearest: [...SEARCH, "view", "not", "min", "within", "since", "until", "search_model"],
};

export const address = () => Object.fromEntries(new URLSearchParams(location.search));
export const modelFor = (task) => address()[`${task}_model`];

export function linkTo(changes) {
  const before = address();
  const after = { ...before, ...changes };
  for (const [name, owners] of Object.entries(BELONGS_TO)) {
    if (!(name in changes) && owners.some((owner) => (after[owner] ?? "") !== (before[owner] ?? ""))) delete after[name];
  }
  const query = queryString(after);
  return query ? `?${query}` : location.pathname;
}

export function go(changes, { replace = false } = {}) {
  const [link, from] = [linkTo(changes), linkTo({})];
  if (replace || link === from) history.replaceState(history.state, "", link);
  else history.pushState({ from }, "", link);
  emit("address");
}

/** As `go`, but by the back button if that leads to the same address. */
export function goBack(changes) {
  if (history.state?.from !== linkTo(changes)) return go(changes, { replace: true });
  history.replaceState(null, "", linkTo({})); // so that a second call cannot go back further
  history.back();
}

/** A click on a link that stays in the page, unless it asks for a new tab. */
export const staying = (action) => (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  action();
};

addEventListener("popstate", () => emit("address"));
