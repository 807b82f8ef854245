// Calls to the server.

import { $, make, sentence } from "./dom.js";

const NO_ANSWER = "The server does not answer. Is foveal serve still running?";
let signingIn;

/** A list of values repeats its name. */
export function queryString(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  return new URLSearchParams(pairs.filter(([, value]) => (value ?? "") !== "")).toString();
}

/** One attempt. An error has the reply's `status`, if there was a reply. */
export async function attempt(method, path, { query = {}, body, signal, headers = {} } = {}) {
  const json = body !== undefined && !(body instanceof Blob);
  const type = body === undefined ? {} : { "Content-Type": json ? "application/json" : "application/octet-stream" };
  const options = { method, headers: { ...type, ...headers }, signal, body: json ? JSON.stringify(body) : body };
  const response = await fetch(`api/${path}?${queryString(query)}`, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(NO_ANSWER);
  });
  if (response.ok) return response;
  const { status } = response;
  const unexplained = status === 500 ? "The server has met a fault; its terminal has the details." : `${NO_ANSWER} (HTTP ${status})`;
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(sentence(detail || unexplained)), { status });
}

async function send(method, path, options) {
  try {
    return await attempt(method, path, options);
  } catch (error) {
    if (error.status !== 401) throw error;
    await signIn();
    return send(method, path, options);
  }
}

/** The reply's JSON. Once its signal is aborted a call fails, so a reply for a state that has passed is dropped. */
export async function call(method, path, options) {
  const result = await (await send(method, path, options)).json();
  options?.signal?.throwIfAborted();
  return result;
}

export const pictureOf = (id, size = "thumbnail") => `api/images/${id}/picture?size=${size}`;

export async function download(path, query) {
  const response = await send("GET", path, { query });
  const name = /filename="(.+)"/.exec(response.headers.get("Content-Disposition"))[1];
  const href = URL.createObjectURL(await response.blob());
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function signIn() {
  signingIn ??= Promise.withResolvers();
  if (!$("sign-in").open) $("sign-in").showModal();
  return signingIn.promise;
}

export function signedIn() {
  signingIn?.resolve();
  signingIn = undefined;
  $("token").value = $("sign-in-error").textContent = "";
  $("sign-in").close();
}

$("sign-in").onclose = () => signingIn && signIn();
$("sign-in").querySelector("form").onsubmit = (event) => {
  event.preventDefault();
  const token = $("token").value.trim().split("?token=").at(-1); // the whole printed address serves too
  const refused = "That token was not accepted.";
  if (!/^[!-~]+$/.test(token)) return void ($("sign-in-error").textContent = refused);
  attempt("POST", "session", { headers: { Authorization: `Bearer ${token}` } }).then(signedIn, (error) => {
    $("sign-in-error").textContent = error.status === 401 ? refused : error.message;
  });
};
