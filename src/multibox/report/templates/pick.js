// A place is { kind, name, points }, in fractions of the frame. `draft` is the one being clicked.
const { places } = data, $ = selector => document.querySelector(selector), board = $(".board svg");
const chosen = name => $(`[name=${name}]:checked`).value;
const SNAP = 0.012, NEAR_PIXELS = 12;
let draft = [], dragged = null, pointer = null;

function fractions(event) {
  const { left, top, width, height } = board.getBoundingClientRect();
  const snapped = value => value < SNAP ? 0 : value > 1 - SNAP ? 1 : +value.toFixed(3);
  return [snapped((event.clientX - left) / width), snapped((event.clientY - top) / height)];
}

function isNear([x0, y0], [x1, y1]) {
  return Math.hypot((x1 - x0) * board.clientWidth, (y1 - y0) * board.clientHeight) < NEAR_PIXELS;
}

function quoted(word) {
  if (data.windows) return `"${word.replaceAll('"', '""')}"`;
  return /^[\w=,.-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;
}

function add(parent, tag, attributes) {
  const element = parent.appendChild(document.createElementNS(board.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function drawPlace({ kind, points }, label, isClosed) {
  const group = add(board, "g", { class: kind });
  const corners = points.map(point => point.map(value => `${100 * value}%`));
  corners.forEach(([x2, y2], index) => {
    const [x1, y1] = corners.at(index - 1);
    if (index || isClosed) add(group, "line", { x1, y1, x2, y2 });
  });
  for (const [cx, cy] of corners) add(group, "circle", { cx, cy });
  if (!label) return;
  const [x, y] = corners[0], isRight = points[0][0] > 0.7, dy = points[0][1] > 0.9 ? -12 : 22;
  const side = { dx: isRight ? -12 : 12, "text-anchor": isRight ? "end" : "start" };
  add(group, "text", { x, y, dy, ...side }).textContent = label;
}

function draw() {
  const kind = chosen("kind"), numbers = { line: 0, zone: 0 }, words = [data.command];
  board.replaceChildren();
  for (const place of places) {
    const name = place.name.trim(), numbered = `${place.kind} ${++numbers[place.kind]}`;
    drawPlace(place, name || numbered, place.kind === "zone");
    words.push(`--${place.kind}`, quoted((name && `${name}=`) + place.points));
  }
  if (draft.length) drawPlace({ kind, points: [...draft, pointer] });
  if (chosen("anchor") === "feet") words.push("--anchor feet");
  $("#command").textContent = words.join(" ");
  $("#copy").textContent = "Copy";
  const step = draft.length > 2 ? "Click the first corner again to close the zone."
    : draft.length ? `Click the ${kind === "line" ? "other end" : "next corner"}. Escape cancels.`
    : `Click ${kind === "line" ? "one end of a line" : "a corner of a zone"}, or drag a point to move it.`;
  if ($("#step").textContent !== step) $("#step").textContent = step;
}

function list() {
  $("#places").replaceChildren(...places.map((place, index) => {
    const row = $("#row").content.cloneNode(true), [name, points] = row.querySelectorAll("input");
    row.querySelector("b").textContent = place.kind;
    [name.value, points.value] = [place.name, place.points];
    name.oninput = () => { place.name = name.value; draw(); };
    points.onchange = () => {
      const values = points.value.split(",").map(parseFloat);
      if (values.length === 2 * place.points.length && values.every(Number.isFinite)) {
        place.points = place.points.map((_, corner) => values.slice(2 * corner, 2 * corner + 2));
      }
      points.value = place.points;
      draw();
    };
    row.querySelector("button").onclick = () => { places.splice(index, 1); list(); };
    return row;
  }));
  draw();
}

function finish() {
  places.push({ kind: chosen("kind"), name: "", points: draft });
  draft = [];
  list();
}

board.onpointerdown = event => {
  if (event.button) return;
  pointer = fractions(event);
  const near = points => points.find(point => isNear(point, pointer));
  dragged = !draft.length && near(places.flatMap(place => place.points));
  if (dragged) return board.setPointerCapture(event.pointerId);
  if (!near(draft)) draft.push(pointer);
  else if (draft.length > 2) return finish();
  chosen("kind") === "line" && draft.length === 2 ? finish() : draw();
};
board.onpointermove = event => {
  pointer = fractions(event);
  if (dragged) dragged.splice(0, 2, ...pointer);
  if (dragged || draft.length) draw();
};
board.onpointerup = board.onpointercancel = () => { if (dragged) list(); dragged = null; };
document.onkeydown = ({ key }) => {
  if (key === "Enter" && draft.length > 2) finish();
  if (key === "Escape") { draft = []; draw(); }
};
for (const radio of document.querySelectorAll("[type=radio]")) {
  radio.onchange = () => { if (radio.name === "kind") draft = []; draw(); };
}
$("#copy").onclick = async () => {
  getSelection().selectAllChildren($("#command"));
  await navigator.clipboard.writeText($("#command").textContent);
  $("#copy").textContent = "Copied";
};
list();
