// Calls to the server.

import { $, make } from "./dom.js";

let signingIn;

export function queryString(values) {
  return new URLSearchParams(Object.entries(values).filter(([, value]) => (value ?? "") !== "")).toString();
}

async function send(method, path, { query = {}, body, signal } = {}) {
  const json = body !== undefined && !(body instanceof Blob);
  const headers = body === undefined ? {} : { "Content-Type": json ? "application/json" : "application/octet-stream" };
  const options = { method, headers, signal, body: json ? JSON.stringify(body) : body };
  const response = await fetch(`api/${path}?${queryString(query)}`, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server does not answer. Is foveal serve still running?");
  });
  if (response.status === 401) {
    await (signingIn ??= signIn());
    return send(method, path, { query, body, signal });
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: `${response.status} ${response.statusText}` }));
  throw new Error(detail[0].toUpperCase() + detail.slice(1));
}

export const call = async (...request) => (await send(...request)).json();
export const pictureOf = (id, size = "thumbnail") => `api/images/${id}/picture?size=${size}`;

export async function download(path, query) {
  const response = await send("GET", path, { query });
  const name = /filename="(.+)"/.exec(response.headers.get("Content-Disposition"))[1];
  const href = URL.createObjectURL(await response.blob());
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function signIn() {
  const dialog = $("sign-in");
  dialog.showModal();
  dialog.onclose = () => signingIn && dialog.showModal();
  return new Promise((resolve) => {
    dialog.querySelector("form").onsubmit = async (event) => {
      event.preventDefault();
      const headers = { Authorization: `Bearer ${$("token").value.trim()}` };
      const response = await fetch("api/session", { method: "POST", headers }).catch(() => null);
      dialog.querySelector(".error").textContent = response?.ok ? "" : "That token was not accepted.";
      if (!response?.ok) return;
      signingIn = undefined;
      $("token").value = "";
      dialog.close();
      resolve();
    };
  });
}
