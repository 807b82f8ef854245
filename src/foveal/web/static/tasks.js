// Grounding, describing, asking and interpreting, for the image on the stage.

import { modelFor } from "./address.js";
import { call } from "./api.js";
import { $, fill, lines, make, score } from "./dom.js";
import { boxText } from "./frame.js";
import { select, stage } from "./stage.js";

const RELATED = 0.02; // if the relationship module adds less than this, the phrase is not about a neighbour
const running = new Map();

export function clearTasks() {
  for (const controller of running.values()) controller.abort();
  for (const output of document.querySelectorAll(".output")) fill(output);
}

async function run(task, output, doing, body, present) {
  running.get(task)?.abort();
  const { signal } = running.set(task, new AbortController()).get(task);
  fill($(output), make("p", { class: "busy" }, doing));
  try {
    const result = await call("POST", `images/${stage.photo.id}/${task}`, { body: { ...body, model: modelFor(task) }, signal });
    fill($(output), present(result));
  } catch (error) {
    if (!signal.aborted) fill($(output), make("p", { class: "error" }, error.message));
  }
}

const note = (...parts) => make("p", { class: "note" }, parts);
const labelFor = (text) => text.replace(/^\s*(an?|the)\s+(?=\S)/i, "").slice(0, 500);
const results = (items) => make("ul", { class: "results" }, items);

/** One line of a result. If it has a box, choosing it shows the box. */
function choice({ text, box, score: value, detail }, onclick) {
  const parts = [make("bdi", {}, text, detail && make("small", {}, detail)), Number.isFinite(value) && score(value)];
  onclick ??= box && (() => select({ proposed: box, label: labelFor(text), score: null }));
  return make("li", {}, make(onclick ? "button" : "div", { class: "choice", ...(onclick && { onclick }) }, parts));
}

function explanation({ modules }) {
  if (!modules.length) return null;
  const row = ({ name, weight, score: value, words }) => {
    const marked = words.flatMap(([word, share]) => [make("span", { class: "word", "--share": share, title: share.toFixed(2) }, word), " "]);
    const cells = [score(weight), score(value), marked].map((cell) => make("td", {}, cell));
    return make("tr", {}, make("th", { scope: "row" }, name), cells);
  };
  const heads = ["Module", "Weight", "Score", "Attention"].map((text) => make("th", { scope: "col" }, text));
  return make("table", { class: "modules" }, make("thead", {}, make("tr", {}, heads)), make("tbody", {}, modules.map(row)));
}

function ground(text, least) {
  run("ground", "grounded", "Looking…", { text, min_score: least }, (matches) => {
    if (!matches.length) {
      return note("No match in this image. ", make("button", { class: "link", onclick: () => ground(text, 0) }, "Show the best guess"));
    }
    const why = make("div");
    const choose = (match) => {
      const relation = match.modules.at(-1);
      const related = match.neighbour && relation.weight * relation.score >= RELATED;
      const other = related ? { box: match.neighbour.box, text: `neighbour: ${match.neighbour.label ?? "region"}` } : null;
      select({ proposed: match.box, label: labelFor(text), score: match.score }, other);
      fill(why, explanation(match));
    };
    choose(matches[0]);
    const line = (match) => choice({ text: `${match.label ?? "region"} at ${boxText(match.box)}`, score: match.score }, () => choose(match));
    return [results(matches.map(line)), why];
  });
}

export function describe() {
  run("describe", "described", "Describing…", { box: stage.current?.box }, (found) =>
    found.length ? results(found.map((one) => choice(one))) : note("There is nothing to describe."),
  );
}

function ask() {
  const [knowledge, name] = [$("knowledge").checked, $("entity").value.trim()];
  const entities = name && (knowledge || modelFor("ask")) ? [{ name, box: stage.current?.box }] : [];
  const body = { question: $("question").value, choices: lines($("choices")), knowledge, entities };
  run("ask", "answered", "Thinking…", body, (answer) => {
    const others = answer.ranking.slice(1).map(({ text, score: value }) => `${text} (${value.toFixed(2)})`);
    return [
      answer.text && make("p", {}, make("bdi", { class: "answer" }, answer.text), " ", score(answer.score)),
      answer.note && note(answer.note),
      others.length && note(`Or: ${others.join(", ")}`),
      answer.evidence.length && note("It rests on:"),
      results(answer.evidence.map((one) => choice({ ...one, detail: one.source }))),
    ];
  });
}

function interpret() {
  const detail = ({ symbols = [], printed }) => [...symbols, printed && `“${printed}”`].filter(Boolean).join(", ");
  run("interpret", "interpreted", "Ranking…", { statements: lines($("statements")) }, (ranked) =>
    results(ranked.map((one) => choice({ ...one, detail: detail(one) }))),
  );
}

for (const [form, action] of Object.entries({ ground: () => ground($("phrase").value), ask, interpret })) {
  $(form).onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}
