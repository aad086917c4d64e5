// The mouse, pen or finger on the picture. Only the selected box can be dragged, so that a new box
// may begin inside another one.

import { isEditable, put, shownBoxes } from "./edits.js";
import { area, contains, moved, resized, tidied } from "./geometry.js";
import { $, redraw, state } from "./state.js";
import { pan, pointOf, view, zoom } from "./view.js";

// These are in screen pixels.
const GRIP = 7;
const MIN_DRAG = 4;
const RESIZE_CURSORS = { 0: "ew", 2: "ew", 1: "ns", 3: "ns", "0,1": "nwse", "2,3": "nwse", "0,3": "nesw", "2,1": "nesw" };

/** `at` is the last pointer event over the picture, `drag` is for `drawStage`, and `panning` is Space. */
export const pointer = { at: null, hovered: null, drag: null, panning: false };
const stage = $("stage");
let press = null;

/** The smallest first, since a large box can be reached elsewhere. */
function boxesAt(point) {
  const boxes = state.hidden ? [] : shownBoxes().filter((box) => contains(box.xyxy, point, GRIP / 2 / view.scale));
  return boxes.sort((a, b) => area(a.xyxy) - area(b.xyxy));
}

/** The edges of the selected box that are held: none in its middle, and null away from it. */
function gripAt(event) {
  const [xyxy, point, reach] = [state.selected?.xyxy, pointOf(event), GRIP / view.scale];
  if (!xyxy || event.shiftKey || state.hidden || !contains(xyxy, point, reach)) return null;
  return [0, 1].flatMap((axis) => {
    const inward = Math.min(reach, (xyxy[axis + 2] - xyxy[axis]) / 4);
    if (point[axis] < xyxy[axis] + inward) return [axis];
    return point[axis] > xyxy[axis + 2] - inward ? [axis + 2] : [];
  });
}

function draggedTo(point) {
  const { box, edges, start } = press;
  const [shift, { size }] = [point.map((value, axis) => value - start[axis]), state.picture];
  if (!edges) return tidied([...start, ...point], size);
  return edges.length ? resized(box.xyxy, edges, shift, size) : moved(box.xyxy, shift, size);
}

function hover(event) {
  const edges = gripAt(event);
  const tool = !edges ? "crosshair" : edges.length ? `${RESIZE_CURSORS[edges]}-resize` : "move";
  stage.style.cursor = pointer.panning ? "grab" : isEditable() ? tool : "default";
  stage.classList.toggle("aiming", stage.style.cursor === "crosshair");
  const [hovered = null] = edges ? [] : boxesAt(pointOf(event));
  if (hovered === pointer.hovered) return;
  pointer.hovered = hovered;
  redraw();
}

export function cancelDrag() {
  press = pointer.drag = null;
  redraw();
}

stage.addEventListener("pointerdown", (event) => {
  if (!event.isPrimary) return cancelDrag();
  const pans = event.button !== 0 || pointer.panning;
  if (!pans && !isEditable()) return;
  const edges = gripAt(event);
  const box = edges ? state.selected : { label: state.label ?? "" };
  press = { pans, edges, box, start: pointOf(event), event, content: state.picture?.content };
  pointer.at = event;
  stage.setPointerCapture(event.pointerId);
});

stage.addEventListener("pointermove", (event) => {
  const { left, top } = stage.getBoundingClientRect();
  $("across").style.top = `${event.clientY - top}px`;
  $("down").style.left = `${event.clientX - left}px`;
  const from = (earlier) => [event.clientX - earlier.clientX, event.clientY - earlier.clientY];
  if (!press) hover(event);
  else if (press.pans) pan(from(pointer.at));
  else if (pointer.drag || Math.hypot(...from(press.event)) >= MIN_DRAG) {
    pointer.drag = { box: press.box, xyxy: draggedTo(pointOf(event)) };
    redraw();
  }
  pointer.at = event;
});

stage.addEventListener("pointerup", (event) => {
  const [ended, { drag }] = [press, pointer];
  cancelDrag();
  if (!ended || ended.pans || ended.content !== state.picture.content) return;
  if (drag) {
    // A slip of the hand during a click makes no box.
    const isSliver = [0, 1].some((axis) => (drag.xyxy[axis + 2] - drag.xyxy[axis]) * view.scale < MIN_DRAG);
    if (ended.edges || !isSliver) put(ended.edges && ended.box, { xyxy: drag.xyxy });
  } else {
    // Another click goes on to the box beneath.
    const boxes = boxesAt(ended.start);
    state.selected = boxes[boxes.indexOf(state.selected) + 1] ?? boxes[0] ?? null;
    redraw();
  }
  hover(event);
});

stage.addEventListener("pointercancel", cancelDrag);
stage.addEventListener("contextmenu", (event) => event.preventDefault());

stage.addEventListener("pointerleave", () => {
  pointer.at = pointer.hovered = null;
  redraw();
});

stage.addEventListener("wheel", (event) => {
  event.preventDefault();
  const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
  // A pinch on a touchpad arrives as small steps with Ctrl held.
  zoom(Math.exp(-pixels / (event.ctrlKey ? 100 : 400)), pointOf(event));
}, { passive: false });
