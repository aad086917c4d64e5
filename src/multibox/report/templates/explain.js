const $ = id => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const [W, H] = data.size;
const table = new Float32Array(Uint8Array.from(atob(data.table), c => c.charCodeAt(0)).buffer);
const COLUMNS = 19, SHAPES = ["#ffb000", "#00c2ff", "#ff4f8b", "#3ddc84", "#b388ff", "#ff6d2e"];

let total = 0;
for (const map of data.maps) [map.first, total] = [total, total + map.rows * map.columns * map.boxes];

function box(index) {
  const row = [...table.subarray(index * COLUMNS, (index + 1) * COLUMNS)];
  const [x, y, w, h] = row;
  return {
    prior: row.slice(0, 8), corners: [x - w / 2, y - h / 2, x + w / 2, y + h / 2],
    offsets: row.slice(8, 12), decoded: row.slice(12, 16), id: row[16], score: row[17], background: row[18],
    map: data.maps.findLast(map => map.first <= index),
  };
}

const boxesOf = (map, cell) => Array.from({ length: map.boxes }, (_, i) => box(map.first + cell * map.boxes + i));
const best = boxes => boxes.reduce((a, b) => (b.score > a.score ? b : a));

function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

const rect = ([x0, y0, x1, y1], stroke, more = {}) => svg("rect", {
  x: x0 * W, y: y0 * H, width: (x1 - x0) * W, height: (y1 - y0) * H, fill: "none", stroke, "stroke-width": 2, ...more,
});
const dashed = (corners, colour) => rect(corners, colour, { "stroke-dasharray": "5 4", "stroke-width": 1.5 });
const dot = ([x, y], fill) => svg("circle", { cx: x * W, cy: y * H, r: W / 130, fill, stroke: "#000", "stroke-width": W / 600 });

function label([x, y], text, fill) {
  const size = W / 30;
  const node = svg("text", {
    x: x * W + size / 4, y: y * H + size, fill, stroke: "#000", "stroke-width": size / 4, "stroke-linejoin": "round",
    "paint-order": "stroke", "font-size": size, "font-weight": 600,
  });
  node.textContent = text;
  return node;
}

const paint = (id, nodes) => $(id).lastElementChild.replaceChildren(...nodes);

function fill(id, rows) {
  $(id).replaceChildren();
  for (const cells of rows) {
    const row = $(id).insertRow();
    for (const value of cells) row.insertCell().append(typeof value === "number" ? value.toFixed(3) : value);
  }
}

// Steps 2 and 3 share one map and one point. They start on the most confident box.
const start = best(Array.from({ length: total }, (_, i) => box(i)));
let map = start.map, point = start.prior.slice(0, 2), backdrop;

function cellArea(cell) {
  const [width, height] = map.step, column = cell % map.columns, row = Math.floor(cell / map.columns);
  return [column * width, row * height, (column + 1) * width, (row + 1) * height];
}

function showMap() {
  for (const menu of document.querySelectorAll(".map-menu")) menu.value = data.maps.indexOf(map);
  backdrop = { grid: svg("g", {}), heat: svg("g", {}) };
  for (let cell = 0; cell < map.rows * map.columns; cell++) {
    const area = cellArea(cell), top = best(boxesOf(map, cell));
    backdrop.grid.append(rect(area, "#fff6", { "stroke-width": 0.5 }));
    if (top.score > 0.02) backdrop.heat.append(rect(area, "none", { fill: data.colours[top.id], opacity: 0.85 * top.score }));
  }
  showCell();
}

function showCell() {
  const [width, height] = map.step, within = (value, count) => Math.max(0, Math.min(count - 1, Math.floor(value)));
  const column = within(point[0] / width, map.columns), row = within(point[1] / height, map.rows);
  const cell = row * map.columns + column, boxes = boxesOf(map, cell), top = best(boxes);
  const here = () => rect(cellArea(cell), "#fff", { fill: "#fff4" });
  $("priors-cell").textContent = $("scores-cell").textContent = `row ${row}, column ${column}`;
  paint("priors", [backdrop.grid, here(), ...boxes.map((each, i) => rect(each.corners, SHAPES[i]))]);
  paint("scores", [
    rect([0, 0, 1, 1], "none", { fill: "#0006" }), backdrop.heat, here(), dashed(top.corners, "#fff"),
    rect(top.decoded, data.colours[top.id], { "stroke-width": 3 }),
    label(top.decoded, `${data.classes[top.id]} ${top.score.toFixed(2)}`, data.colours[top.id]),
  ]);
  fill("priors-table", boxes.map((each, i) => {
    const key = Object.assign(document.createElement("i"), { className: "key", style: `--tint:${SHAPES[i]}` });
    return [key, ...each.prior.slice(0, 4), ...each.prior.slice(4).map(value => value.toFixed(1))];
  }));
  fill("scores-table", boxes.map(each => [
    data.classes[each.id], each.score, ...(Number.isNaN(each.background) ? [] : [each.background]), ...each.offsets,
  ]));
}

for (const menu of document.querySelectorAll(".map-menu")) {
  menu.onchange = () => { map = data.maps[menu.value]; showMap(); };
}
for (const stage of [$("priors"), $("scores")]) {
  stage.onpointermove = stage.onpointerdown = event => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(stage.getScreenCTM().inverse());
    point = [at.x / W, at.y / H];
    showCell();
  };
  stage.onkeydown = event => {
    const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!move) return;
    event.preventDefault();
    point = point.map((value, axis) => Math.max(0, Math.min(1, value + move[axis] * map.step[axis])));
    showCell();
  };
}

$("threshold").oninput = () => {
  const least = Number($("threshold").value), over = rows => rows.filter(row => row[5] > least);
  const before = over(data.candidates), after = over(data.kept);
  const cut = before.length === data.candidates.length && before.length < data.candidateCount;
  $("threshold-value").value = least.toFixed(2);
  $("before-count").textContent = `Before: ${cut ? "the best " : ""}${before.length} candidates`;
  $("after-count").textContent = `After: ${after.length} kept`;
  paint("before", before.map(row => rect(row, data.colours[row[4]], { "stroke-width": 1 })));
  paint("after", [
    ...after.map(row => rect(row, data.colours[row[4]])),
    ...after.slice(0, 12).map(row => label(row, `${data.classes[row[4]]} ${row[5].toFixed(2)}`, data.colours[row[4]])),
  ]);
};

data.objects.forEach((row, i) => $("object").add(new Option(`${i + 1}: ${data.classes[row[4]]}`, i)));
$("object").onchange = () => {
  const wanted = i => $("object").value === "" || i === Number($("object").value);
  const rows = data.matches.filter(row => wanted(row[1])), tint = row => data.colours[data.objects[row[1]][4]];
  const maps = data.maps.map(each => [each.name, rows.filter(row => box(row[0]).map === each).length]).filter(([, n]) => n);
  $("matches-count").textContent = rows.length
    ? `${rows.length} positives: ${maps.map(([name, n]) => `${n} on ${name}`).join(", ")}. `
      + `Their default boxes overlap their objects by ${rows.at(-1)[2].toFixed(2)} to ${rows[0][2].toFixed(2)}.`
    : "No positives.";
  paint("matches", [
    ...rows.map(row => dashed(box(row[0]).corners, tint(row))), ...rows.map(row => dot(box(row[0]).prior, tint(row))),
    ...data.objects.filter((_, i) => wanted(i)).map(row => rect(row, "#fff", { "stroke-width": 3 })),
  ]);
};
if (data.objects.length > 1) $("object").value = 0;

$("hardest").oninput = () => {
  const rows = data.negatives.slice(0, $("hardest").value).map(([index, loss]) => ({ ...box(index), loss }));
  $("hardest-value").value = rows.length;
  paint("negatives", [
    ...data.objects.map(row => rect(row, "#fff", { "stroke-width": 1 })),
    ...rows.flatMap(row => [dashed(row.corners, "#ff5c7a"), dot(row.prior, "#ff5c7a")]),
  ]);
  fill("negatives-table", rows.slice(0, 6).map(row => [data.classes[row.id], row.score, row.map.name, row.loss]));
};

showMap();
$("threshold").oninput();
$("object").onchange();
$("hardest").oninput();
