// Grounding, describing, asking and interpreting, for the image on the stage.

import { modelFor } from "./address.js";
import { call } from "./api.js";
import { suggestion } from "./boxes.js";
import { $, counted, fill, latestOnly, lines, make, on, score } from "./dom.js";
import { boxText } from "./frame.js";
import { current, select, stage } from "./stage.js";

const RELATED = 0.02; // if the relationship module adds less than this, the phrase is not about a neighbour
const OUTPUTS = { ground: "grounded", describe: "described", ask: "answered", interpret: "interpreted" };
const signals = Object.fromEntries(Object.keys(OUTPUTS).map((task) => [task, latestOnly()]));
let selection = ""; // the selected box, as it was last seen
let described = ""; // the box that the description is for, if it is for one
let pointed = null; // the key of the box that a phrase has selected

const selectionNow = () => `${current()?.box ?? ""}`;

/** Drop a task's result, or its reply if that is still to come. Returns the signal for its next request. */
function clear(task) {
  if ($(OUTPUTS[task]).contains(document.activeElement)) $("stage").focus();
  fill($(OUTPUTS[task]));
  return signals[task]();
}

export function clearTasks() {
  Object.keys(OUTPUTS).forEach(clear);
  $("choices").value = $("entity").value = "";
  showOptions();
}

function show(task, content) {
  fill($(OUTPUTS[task]), content).scrollIntoView({ block: "nearest" });
}

function refuse(task, why) {
  clear(task);
  show(task, make("p", { class: "error" }, why));
}

async function run(task, doing, body, present) {
  const signal = clear(task);
  show(task, make("p", { class: "busy" }, doing));
  try {
    show(task, present(await call("POST", `images/${stage.photo.id}/${task}`, { body: { ...body, model: modelFor(task) }, signal })));
  } catch (error) {
    if (!signal.aborted) refuse(task, error.message);
  }
}

const note = (...parts) => make("p", { class: "note" }, parts);
const labelFor = (text) => text.replace(/^\s*(an?|the)\s+(?=\S)/i, "").slice(0, 500);
const results = (items) => make("ul", { class: "results" }, items);

/** One line of a result. If it has a box, choosing it shows the box. */
function choice({ text, box, score: value, detail }, choose) {
  const parts = [make("bdi", {}, text, detail && make("small", {}, detail)), Number.isFinite(value) && score(value)];
  choose ??= box && (() => select(suggestion({ box, label: labelFor(text) })));
  if (!choose) return make("li", {}, make("div", { class: "choice" }, parts));
  const onclick = () => {
    choose();
    $("stage").focus();
  };
  return make("li", {}, make("button", { class: "choice", onclick }, parts));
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
  if (stage.passing && stage.selected === pointed) select(null);
  if (!text.trim()) return refuse("ground", "Type a phrase first.");
  const selectedThen = selection;
  run("ground", "Looking…", { text, min_score: least }, (matches) => {
    if (!matches.length) {
      return note("No match in this image. ", make("button", { class: "link", onclick: () => ground(text, 0) }, "Show the best guess"));
    }
    const why = make("div");
    const choose = (match) => {
      const relation = match.modules.at(-1);
      const related = match.neighbour && relation.weight * relation.score >= RELATED;
      const neighbour = related ? { box: match.neighbour.box, text: `neighbour: ${match.neighbour.label ?? "region"}` } : null;
      select(suggestion({ box: match.box, label: labelFor(text), score: match.score }), neighbour);
      pointed = stage.selected;
      fill(why, explanation(match));
    };
    if (selection === selectedThen) choose(matches[0]); // or else the person has gone on to another box
    const line = (match) => choice({ text: `${match.label ?? "region"} at ${boxText(match.box)}`, score: match.score }, () => choose(match));
    return [results(matches.map(line)), why];
  });
}

export function describe() {
  described = selection;
  run("describe", "Describing…", { box: current()?.box }, (found) =>
    found.length ? results(found.map((one) => choice(described ? { ...one, box: null } : one))) : note("There is nothing to describe."),
  );
}

function ask() {
  if (!$("question").value.trim()) return refuse("ask", "Type a question first.");
  const [knowledge, name] = [$("knowledge").checked, $("entity").value.trim()];
  const entities = name && (knowledge || modelFor("ask")) ? [{ name, box: current()?.box }] : [];
  const body = { question: $("question").value, choices: lines($("choices")), knowledge, entities };
  run("ask", "Thinking…", body, (answer) => {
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
  const statements = lines($("statements"));
  if (!statements.length) return refuse("interpret", "Type at least one statement first.");
  const detail = ({ symbols = [], printed }) => [...symbols, printed && `“${printed}”`].filter(Boolean).join(", ");
  run("interpret", "Ranking…", { statements }, (ranked) => results(ranked.map((one) => choice({ ...one, detail: detail(one) }))));
}

/** Options that bear on the answer are named even while they are folded away. */
function showOptions() {
  const choices = lines($("choices")).length;
  const set = [choices && counted(choices, "choice"), $("knowledge").checked && "facts", $("entity").value.trim() && "a name"].filter(Boolean);
  $("options").textContent = set.length ? `More options: ${set.join(", ")}` : "More options";
}

for (const [form, action] of Object.entries({ ground: () => ground($("phrase").value), ask, interpret })) {
  $(form).onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}
$("ask").oninput = showOptions;

// A box's description and its name go when the box does.
on("staged", () => {
  if (selection === selectionNow()) return;
  if (selection) $("entity").value = "";
  selection = selectionNow();
  if (described) clear("describe");
  described = "";
  showOptions();
});
