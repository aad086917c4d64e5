// What the keys and buttons do. The list of keys on the page is made from this table.

import * as edits from "./edits.js";
import { centre, moved, resized, tidied } from "./geometry.js";
import { hasPrevious, next, previous } from "./navigation.js";
import { cancelDrag, pointer } from "./pointer.js";
import { $, redraw, state } from "./state.js";
import { fit, middle, pan, pointOf, reveal, view, zoom, zoomTo } from "./view.js";

// These are in screen pixels.
const NUDGE = 2;
const PAN = 100;
const NEW_BOX = 80;
const ZOOM_STEP = 1.5;
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

const { isEditable, isQuestion, questions } = edits;
const hasSelection = () => isEditable() && state.selected;
const inConflict = () => state.picture?.theirs;
const isSettled = () => !state.moving && !inConflict();
const aim = () => (pointer.at ? pointOf(pointer.at) : middle());
const focusPoint = () => (state.selected ? centre(state.selected.xyxy) : aim());

function select(box) {
  state.selected = box ?? null;
  if (box) reveal(box.xyxy);
  redraw();
}

/** Doubts and hints come first, and then the labels from left to right. */
function step(by) {
  const labels = edits.shownBoxes().filter((box) => !isQuestion(box));
  const boxes = [...questions(), ...labels.sort((a, b) => a.xyxy[0] - b.xyxy[0])];
  const at = boxes.indexOf(state.selected);
  select(boxes.at(at < 0 ? Math.min(by, 0) : (at + by) % boxes.length));
}

/** Answer for the selected box, and bring the next question into sight. */
function answer(verdict) {
  verdict(state.selected);
  select(state.selected);
}

function arrow(key) {
  const [resizes, direction] = [key.startsWith("shift+"), ARROWS[key.replace("shift+", "")]];
  if (!hasSelection()) {
    if (!view.fitted) return pan(direction.map((sign) => -sign * PAN));
    return direction[0] && (direction[0] > 0 ? next() : previous());
  }
  const [{ xyxy }, { size }] = [state.selected, state.picture];
  const shift = direction.map((sign) => sign * Math.max(NUDGE / view.scale, 0.1));
  edits.put(state.selected, { xyxy: resizes ? resized(xyxy, [2, 3], shift, size) : moved(xyxy, shift, size) }, key);
}

function addBox() {
  const [[x, y], half] = [aim(), NEW_BOX / 2 / view.scale];
  edits.put(null, { xyxy: tidied([x - half, y - half, x + half, y + half], state.picture.size) });
}

function numbered(key) {
  const chosen = state.draft.classes[(Number(key) + 9) % 10];
  if (chosen) edits.chooseClass(chosen.name);
}

function toggleBoxes() {
  state.hidden = !state.hidden;
  select(null);
}

function escape() {
  if (pointer.drag) cancelDrag();
  else select(null);
}

const arrows = Object.keys(ARROWS);
const typeIn = (form) => () => $(form).elements[0].focus();

/** `help` is a row of the list of keys. A key that is held down acts again only if it `repeats`. */
export const COMMANDS = {
  confirm: { keys: ["enter"], when: isEditable, run: () => edits.confirm(), help: ["Enter", "Confirm, and go on"] },
  empty: { keys: ["e"], when: isEditable, run: edits.markEmpty, help: ["E", "Mark as empty, and go on"] },
  next: { keys: ["n", "pagedown"], run: next, repeats: true, help: ["N P", "Next or previous picture"] },
  previous: { keys: ["p", "pageup"], when: hasPrevious, run: previous, repeats: true },
  nextBox: { keys: ["j"], when: isEditable, run: () => step(1), repeats: true, help: ["J K", "Next or previous box"] },
  previousBox: { keys: ["k"], when: isEditable, run: () => step(-1), repeats: true },
  accept: { keys: ["a"], when: () => hasSelection() && isQuestion(state.selected), run: () => answer(edits.accept), help: ["A", "Accept the doubt"] },
  acceptAll: { keys: ["shift+a"], when: () => isEditable() && questions().length, run: edits.acceptAll, help: ["Shift A", "Accept all doubts"] },
  remove: { keys: ["x", "delete", "backspace"], when: hasSelection, run: () => answer(edits.remove), help: ["X Delete", "Reject or delete the box"] },
  numbered: { keys: [..."1234567890"], run: numbered },
  typeClass: { keys: ["c"], run: typeIn("typed"), help: ["1…0 C", "Choose or type its class"] },
  add: { keys: ["b"], when: isEditable, run: addBox, help: ["B", "New box"] },
  move: { keys: arrows, run: arrow, repeats: true, help: ["Arrows", "Move the box, or pan"] },
  resize: { keys: arrows.map((key) => `shift+${key}`), run: arrow, repeats: true, help: ["Shift Arrows", "Resize the box"] },
  escape: { keys: ["escape"], run: escape, help: ["Esc", "Deselect"] },
  undo: { keys: ["u", "ctrl+z"], when: () => isSettled() && edits.canUndo(), run: edits.undo, help: ["U Shift U", "Undo or redo (also Ctrl Z)"] },
  redo: { keys: ["shift+u", "ctrl+shift+z", "ctrl+y"], when: () => isSettled() && edits.canRedo(), run: edits.redo },
  zoomIn: { keys: ["+", "="], run: () => zoom(ZOOM_STEP, focusPoint()), repeats: true, help: ["+ −", "Zoom in or out"] },
  zoomOut: { keys: ["-"], run: () => zoom(1 / ZOOM_STEP, focusPoint()), repeats: true },
  zoomTo: { keys: ["z"], when: hasSelection, run: () => zoomTo(state.selected.xyxy), help: ["Z F", "Zoom to the box, or fit"] },
  fit: { keys: ["f"], run: fit },
  hide: { keys: ["h"], run: toggleBoxes, help: ["H", "Hide or show the boxes"] },
  find: { keys: ["/"], run: typeIn("find"), help: ["/", "Find a picture"] },
  keepMine: { keys: [], when: inConflict, run: edits.keepMine },
  takeTheirs: { keys: [], when: inConflict, run: edits.takeTheirs },
};

export const isAvailable = (command) => Boolean(state.draft && (command.when?.() ?? true));

/** Shift is not named for signs and digits, since some keyboards need it to type them. */
function nameOf(event) {
  // A letter of another script counts as the Latin one that shares its key.
  const key = /^[^\x00-\x7f]$/.test(event.key) ? event.code.replace(/^(Key|Digit)/, "") : event.key;
  const isSign = key.length === 1 && !/[a-z]/i.test(key);
  const modifiers = [event.altKey && "alt", (event.ctrlKey || event.metaKey) && "ctrl", event.shiftKey && !isSign && "shift"];
  return [...modifiers.filter(Boolean), key.toLowerCase()].join("+");
}

addEventListener("keydown", (event) => {
  if (event.target.matches("input")) return event.key === "Escape" && event.target.blur();
  const key = nameOf(event);
  if (event.target.matches("button, summary") && (key === "enter" || key === " ")) return;
  const command = Object.values(COMMANDS).find(({ keys }) => keys.includes(key));
  if (command || key === " ") event.preventDefault();
  if (key === " ") pointer.panning = true;
  if (!command || (pointer.drag && key !== "escape") || (event.repeat && !command.repeats)) return;
  if (isAvailable(command)) command.run(key);
  else if ((key === "a" || key === "x") && !state.selected && isEditable()) select(questions()[0]);
});

addEventListener("keyup", (event) => event.key === " " && (pointer.panning = false));
addEventListener("blur", () => (pointer.panning = false));

// A button that took the focus from a click would also take the next Enter.
addEventListener("mousedown", (event) => {
  if (!event.target.closest("button, summary")) return;
  event.preventDefault();
  document.activeElement.blur();
});

addEventListener("click", (event) => {
  const command = COMMANDS[event.target.closest("[data-command]")?.dataset.command];
  if (command && isAvailable(command)) command.run();
});
