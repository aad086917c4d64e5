// The model's numbers, and the drawing that all steps share. Boxes are fractions of the picture.
const $ = id => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const [W, H] = data.size;
const unpack = text => new Float32Array(Uint8Array.from(atob(text), c => c.charCodeAt(0)).buffer);
const columns = Object.entries(data.columns).map(([name, text]) => [name, unpack(text)]);
const softmax = "background" in data.columns;
const clamp = (value, min, max) => Math.max(min, Math.min(max, value));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

let total = 0;
for (const map of data.maps) [map.first, total] = [total, total + map.rows * map.columns * map.boxes];

// All that is known of one default box. They are ordered by map, row, column and shape.
function box(index) {
  const map = data.maps.findLast(map => map.first <= index), cell = Math.floor((index - map.first) / map.boxes);
  const found = { index, map, row: Math.floor(cell / map.columns), column: cell % map.columns, shape: (index - map.first) % map.boxes };
  for (const [name, values] of columns) {
    const width = values.length / total;
    found[name] = [...values.subarray(index * width, (index + 1) * width)];
  }
  const [x, y, w, h] = found.prior;
  return { ...found, corners: [x - w / 2, y - h / 2, x + w / 2, y + h / 2], id: found.classes[0], score: found.score[0] };
}

const probability = (of, logit) => (softmax ? Math.exp(logit - of.logTotal[0]) : 1 / (1 + Math.exp(-logit)));
const cellArea = ({ map: { step: [w, h] }, row, column }) => [column * w, row * h, (column + 1) * w, (row + 1) * h];

function html(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const rect = ([x0, y0, x1, y1], stroke, more = {}) => svg("rect", {
  x: x0 * W, y: y0 * H, width: (x1 - x0) * W, height: (y1 - y0) * H, fill: "none", stroke, "stroke-width": 2, ...more,
});
const dashed = (corners, colour) => rect(corners, colour, { "stroke-dasharray": "6 4" });
const dot = ([x, y], fill) => svg("circle", { cx: x * W, cy: y * H, r: W / 130, fill, stroke: "#000", "stroke-width": W / 600 });
const shade = () => rect([0, 0, 1, 1], "none", { fill: "#0006" });
const shadedCell = cell => rect(cellArea(cell), "#fff", { fill: "#fff5", "stroke-width": 1 });
const paint = (id, nodes) => $(id).lastElementChild.replaceChildren(...nodes);

// Numbers are printed to three places. Text and elements go in as they are.
function fill(id, rows) {
  const cell = value => html("td", {}, typeof value === "number" ? value.toFixed(3) : value);
  $(id).replaceChildren(...rows.map(cells => html("tr", {}, ...cells.map(cell))));
}

// A table's first cell, which chooses its row.
function choice(name, text, colour, onchange) {
  const key = html("i", { className: "key", style: `--tint:${colour}` });
  return html("label", {}, html("input", { type: "radio", name, autocomplete: "off", onchange }), key, text);
}

const check = (id, row) => { $(id).rows[row].querySelector("input").checked = true; };

// A swipe makes no click, so scrolling the page chooses nothing.
function steer(stage, onPoint, onArrow) {
  stage.onclick = event => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(stage.getScreenCTM().inverse());
    onPoint(at.x / W, at.y / H);
  };
  stage.onkeydown = event => {
    const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!move || event.altKey || event.metaKey) return;
    event.preventDefault();
    onArrow(...move);
  };
}
