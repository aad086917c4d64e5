// Every change to a picture's boxes, and the history that undoes them.

import { area, iou } from "./geometry.js";
import { advance, next, show } from "./navigation.js";
import { contentOf, overrule, setContent } from "./saving.js";
import { plural, redraw, say, state } from "./state.js";

const SAME_OBJECT = 0.5;
const UNMOVED = 0.99;
const done = [];
const undone = [];

export const isEditable = () => Boolean(state.picture?.content && !state.moving && !state.picture.theirs);
export const isQuestion = (box) => Boolean(box?.doubt || box?.advice);

const replacedBy = (hint, boxes) =>
  boxes.find((box) => box.label === hint.replaces.label && iou(box.xyxy, hint.replaces.xyxy) > UNMOVED);

/** The boxes, and the model's hints that no edit has answered. */
export function shownBoxes() {
  if (!state.picture?.content) return [];
  const { boxes, dismissed } = state.picture.content;
  const isOpen = (hint) =>
    hint.replaces ? replacedBy(hint, boxes) : !boxes.some((box) => iou(box.xyxy, hint.xyxy) > SAME_OBJECT);
  return [...boxes, ...(state.picture.hints ?? []).filter((hint) => !dismissed.includes(hint) && isOpen(hint))];
}

/** The doubts and hints, the likeliest first. */
export const questions = () => shownBoxes().filter(isQuestion).sort((a, b) => b.score - a.score);

/** Changes that follow one another with the same `run`, such as a held arrow key, are undone as one. */
function change(changes, selected = null, run = null) {
  const { picture } = state;
  const before = { content: picture.content, selected: state.selected };
  const after = { content: { ...picture.content, ...changes }, selected };
  const last = done.at(-1);
  if (run && last?.run === run && last.after.selected === before.selected) last.after = after;
  else done.push({ picture, lineage: picture.lineage, before, after, run });
  undone.length = 0;
  restore(picture, after);
}

function restore(picture, { content, selected }) {
  setContent(picture, content);
  Object.assign(state, { selected, hidden: false });
  redraw();
}

/** The boxes with `box` in the place of `old`, which is a box, a hint or nothing. */
function withBox(boxes, old, { label, xyxy, score = null, shape = null }) {
  const target = old?.replaces ? replacedBy(old, boxes) : old;
  const box = { label, xyxy, score, doubt: false, shape: target?.shape ?? shape };
  return [boxes.includes(target) ? boxes.map((each) => (each === target ? box : each)) : [...boxes, box], box];
}

function dismissing(box) {
  const { dismissed } = state.picture.content;
  return box?.advice ? [...dismissed, box] : dismissed;
}

/** Draw a box, or alter `old`. To alter a doubt or a hint is also to accept it. */
export function put(old, changes, run = null) {
  const wanted = { label: state.label, ...old, ...changes, score: null };
  if (!isEditable() || !area(wanted.xyxy)) return redraw();
  if (!wanted.label) return say("Type a class first, at the right.");
  const [boxes, box] = withBox(state.picture.content.boxes, old, wanted);
  change({ boxes, dismissed: dismissing(old) }, box, run);
}

/** The class of the selected box, and of those that are drawn next. */
export function chooseClass(label) {
  state.label = label;
  const { selected } = state;
  if (selected && (selected.label !== label || isQuestion(selected))) put(selected, { label });
  else redraw();
}

const questionAfter = (box) => (isQuestion(box) ? (questions().find((each) => each !== box) ?? null) : null);

export function accept(box) {
  const [boxes] = withBox(state.picture.content.boxes, box, box);
  change({ boxes, dismissed: dismissing(box) }, questionAfter(box));
}

/** Suspected mistakes are left, since each would replace a label. */
export function acceptAll() {
  let { boxes } = state.picture.content;
  for (const box of questions().filter((each) => !each.replaces)) [boxes] = withBox(boxes, box, box);
  change({ boxes });
}

export function remove(box) {
  const boxes = state.picture.content.boxes.filter((each) => each !== box);
  change({ boxes, dismissed: dismissing(box) }, questionAfter(box));
}

/** What is drawn solid is the truth, so the doubts that are left go. */
export async function confirm(keeps = (box) => !box.doubt) {
  const { content, hints, name } = state.picture;
  const boxes = content.boxes.filter(keeps);
  const dropped = content.boxes.length - boxes.length;
  if (dropped || !content.confirmed) change({ boxes, confirmed: true, dismissed: hints ?? [] });
  await (content.confirmed ? next() : advance());
  const kind = content.boxes.every((box) => box.doubt || keeps(box)) ? plural(dropped, "doubt") : "its boxes";
  if (dropped) say(`Confirmed ${name} without ${kind}. U undoes that.`);
}

export const markEmpty = () => confirm(() => false);

export function keepMine() {
  overrule(state.picture);
  state.picture.lineage = {};
  restore(state.picture, { content: state.picture.content, selected: null });
}

export function takeTheirs() {
  const theirs = contentOf(state.picture.theirs);
  overrule(state.picture);
  state.picture.lineage = {};
  change(theirs);
}

const isCurrent = (step) => step.lineage === step.picture.lineage;
export const canUndo = () => done.some(isCurrent);
export const canRedo = () => undone.some(isCurrent);

/** The step's picture is shown first, so nothing changes out of sight. */
async function retrace(from, to, side) {
  const step = from.findLast(isCurrent);
  await show(step.picture.name);
  if (state.picture !== step.picture || !isCurrent(step) || !isEditable()) return;
  to.push(...from.splice(from.indexOf(step), 1));
  restore(step.picture, step[side]);
}

export const undo = () => retrace(done, undone, "before");
export const redo = () => retrace(undone, done, "after");
