// Draws the picture and its boxes, zoomed and panned. Points are in the picture's pixels.

import { centre, clamp } from "./geometry.js";
import { $, colourOf, element, redraw, state } from "./state.js";

const MARGIN = 20;
const MAX_SCALE = 32;
const COARSE_SCALE = 4;
const MIN_TAGGED = 28; // Narrower boxes show their class by colour, since tags would bury them.
const TAG_HEIGHT = 19;

/** `scale` is screen pixels for a pixel of the picture, and `offset` is its corner on the stage. */
export const view = { scale: 1, offset: [0, 0], fitted: true };
const drawn = new Map();

const room = () => [$("stage").clientWidth, $("stage").clientHeight];
const size = () => state.picture?.size ?? [1, 1];
const fittingScale = () => Math.min(...room().map((side, axis) => Math.max(side - 2 * MARGIN, 1) / size()[axis]));

export function pointOf({ clientX, clientY }) {
  const { left, top } = $("stage").getBoundingClientRect();
  return [clientX - left, clientY - top].map((value, axis) => (value - view.offset[axis]) / view.scale);
}

export const middle = () => room().map((side, axis) => (side / 2 - view.offset[axis]) / view.scale);

/** A picture that is smaller than the stage is centred, and a larger one leaves no gap. */
function setView(scale, offset) {
  view.scale = scale;
  view.fitted = scale <= fittingScale();
  view.offset = room().map((side, axis) => {
    const spare = side - scale * size()[axis];
    return spare >= 2 * MARGIN ? spare / 2 : clamp(offset[axis], spare - MARGIN, MARGIN);
  });
  redraw();
}

export const fit = () => setView(fittingScale(), [0, 0]);
export const pan = (shift) => setView(view.scale, view.offset.map((value, axis) => value + shift[axis]));
const allowed = (scale) => clamp(scale, fittingScale(), MAX_SCALE);

/** The point stays where it is on the screen. */
export function zoom(factor, point) {
  const scale = allowed(view.scale * factor);
  setView(scale, view.offset.map((value, axis) => value + point[axis] * (view.scale - scale)));
}

function centreOn(xyxy, scale) {
  setView(scale, room().map((side, axis) => side / 2 - centre(xyxy)[axis] * scale));
}

export function zoomTo(xyxy) {
  centreOn(xyxy, allowed(Math.min(...room().map((side, axis) => side / 3 / (xyxy[axis + 2] - xyxy[axis])))));
}

/** Pan to a box that is not wholly in sight. */
export function reveal(xyxy) {
  const onStage = xyxy.map((value, i) => value * view.scale + view.offset[i % 2]);
  if (onStage.some((value, i) => value < 0 || value > room()[i % 2])) centreOn(xyxy, view.scale);
}

export function showImage(image) {
  $("picture").replaceWith(Object.assign(image ?? new Image(), { id: "picture", alt: "", draggable: false }));
  fit();
}

export function tagOf({ label, score, doubt, advice }) {
  return advice ?? `${label}${doubt ? "?" : ""}${doubt && score !== null ? ` ${score.toFixed(2)}` : ""}`;
}

function place(mark, [x0, y0, x1, y1]) {
  const pixels = (value) => `${value * view.scale}px`;
  Object.assign(mark.style, { left: pixels(x0), top: pixels(y0), width: pixels(x1 - x0), height: pixels(y1 - y0) });
  mark.classList.toggle("small", (x1 - x0) * view.scale < MIN_TAGGED);
  mark.classList.toggle("high", y0 * view.scale + view.offset[1] < TAG_HEIGHT);
}

function markOf(box, theirs) {
  const kind = theirs ? "theirs" : box.advice ? "hint" : box.doubt ? "doubt" : "label";
  const mark = element("div", { className: `box ${kind}` }, element("span", { className: "tag" }, tagOf(box)));
  mark.style.setProperty("--tint", colourOf(box.label));
  return mark;
}

/** `drag` is the box that the pointer is drawing or altering, with its corners so far. */
export function drawStage(boxes, hovered, drag) {
  const [[left, top], [width, height]] = [view.offset, size().map((side) => side * view.scale)];
  Object.assign($("frame").style, { left: `${left}px`, top: `${top}px`, width: `${width}px`, height: `${height}px` });
  $("frame").hidden = !state.picture?.content;
  $("picture").classList.toggle("coarse", view.scale > COARSE_SCALE && !view.fitted);
  $("boxes").hidden = state.hidden;
  const theirs = state.picture?.theirs?.boxes ?? [];
  const wanted = new Set([...boxes, ...theirs, ...(drag ? [drag.box] : [])]);
  for (const [box, mark] of drawn) {
    if (wanted.has(box)) continue;
    mark.remove();
    drawn.delete(box);
  }
  for (const box of wanted) {
    if (!drawn.has(box)) drawn.set(box, $("boxes").appendChild(markOf(box, theirs.includes(box))));
    const mark = drawn.get(box);
    place(mark, box === drag?.box ? drag.xyxy : box.xyxy);
    mark.classList.toggle("selected", box === state.selected);
    mark.classList.toggle("hovered", box === hovered);
  }
}

new ResizeObserver(() => (view.fitted ? fit() : pan([0, 0]))).observe($("stage"));
