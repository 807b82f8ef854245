// What is being shown lives in the address, so a reload, a bookmark and the back button all work.

import { queryString } from "./api.js";

export const address = () => Object.fromEntries(new URLSearchParams(location.search));
export const modelFor = (task) => address()[`${task}_model`];

export function linkTo(changes) {
  const query = queryString({ ...address(), ...changes });
  return query ? `?${query}` : location.pathname;
}

export function go(changes, { replace = false } = {}) {
  const link = linkTo(changes);
  const same = link === (location.search || location.pathname);
  history[replace || same ? "replaceState" : "pushState"](replace || same ? history.state : { pushed: true }, "", link);
  dispatchEvent(new Event("addresschange"));
}

export function onAddress(listener) {
  addEventListener("addresschange", listener);
  addEventListener("popstate", listener);
}

/** A click on a link that stays in the page, unless it asks for a new tab. */
export const staying = (action) => (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  action();
};
