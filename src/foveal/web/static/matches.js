// Why a search found an image: its picture, or some words of its name, its metadata or its printed text.

import { make, sentence } from "./dom.js";

const LEAD = 24; // characters that are kept before the first word that matched
const WORD = /([\p{L}\p{M}]+|\p{N}+)/u;

export const printedBoxes = ({ matched }) => matched.filter(({ source, box }) => box && source !== "picture");

/** One text, with the words that matched marked in it. */
export function matchLine({ source, text, words }) {
  const starts = words.map((word) => text.indexOf(word)).filter((start) => start >= 0);
  const cut = starts.length ? text.lastIndexOf(" ", Math.min(...starts) - LEAD) + 1 : 0;
  const wanted = new Set(words.flatMap((word) => word.split(WORD)).filter((part) => WORD.test(part)));
  const parts = text.slice(cut).split(WORD).map((part) => (wanted.has(part) ? make("mark", {}, part) : part));
  return make("p", { class: "match", title: text }, make("span", { class: "note" }, sentence(source)), " ", make("bdi", {}, cut && "… ", parts));
}
