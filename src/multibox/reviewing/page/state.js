// What the parts of the page share. They change it and call `redraw`.
//
// A box is {label, xyxy, score, doubt, shape}, in pixels of the upright picture. A hint is a box
// that the model proposes, with `advice` and perhaps the corners of a box that it `replaces`.
// Neither is ever changed in place, so the history and the selection can hold on to them.

export const state = {
  draft: null, // The server's summary: its classes, counts and so on.
  outage: "", // Why the server cannot be used at present.
  picture: null, // The one on show. See saving.js.
  moving: false, // Another picture is on its way.
  selected: null, // A box or a hint.
  label: null, // The class of the next box.
  hidden: false, // The boxes are hidden.
  note: "",
};

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function redraw() {
  dispatchEvent(new Event("redraw"));
}

const NOTE_MS = 5000;
let noteTimer;

export function say(note) {
  clearTimeout(noteTimer);
  if (note) noteTimer = setTimeout(say, NOTE_MS, "");
  state.note = note;
  redraw();
}

export const colourOf = (label) => state.draft.classes.find(({ name }) => name === label)?.colour ?? "#fff";
