// Arithmetic on corners, [x0, y0, x1, y1].

export const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
export const area = ([x0, y0, x1, y1]) => Math.max(x1 - x0, 0) * Math.max(y1 - y0, 0);
export const centre = ([x0, y0, x1, y1]) => [(x0 + x1) / 2, (y0 + y1) / 2];

export function iou(a, b) {
  const shared = area([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
  return shared / (area(a) + area(b) - shared);
}

export function contains([x0, y0, x1, y1], [x, y], margin) {
  return x >= x0 - margin && x <= x1 + margin && y >= y0 - margin && y <= y1 + margin;
}

/** In order, inside the picture, and to a tenth of a pixel. */
export function tidied(xyxy, size) {
  const [x0, y0, x1, y1] = xyxy.map((value, i) => clamp(Math.round(value * 10) / 10, 0, size[i % 2]));
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
}

/** It stops at the picture's border, and keeps its size. */
export function moved(xyxy, shift, size) {
  const allowed = shift.map((by, axis) => clamp(by, -xyxy[axis], size[axis] - xyxy[axis + 2]));
  return tidied(xyxy.map((value, i) => value + allowed[i % 2]), size);
}

/** `edges` lists the indices of the values that move. */
export function resized(xyxy, edges, shift, size) {
  return tidied(xyxy.map((value, i) => (edges.includes(i) ? value + shift[i % 2] : value)), size);
}
