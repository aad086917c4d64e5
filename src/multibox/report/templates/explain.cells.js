// Steps 2 and 3, which share one chosen default box.
const PALETTE = ["#ffb000", "#00c2ff", "#ff4f8b", "#3ddc84", "#b388ff", "#ff6d2e"];
const SHAPE_COLOURS = data.shapes.map((_, shape) => PALETTE[shape] ?? `hsl(${shape * 137} 90% 65%)`);
const backdrops = new Map();
let chosen;

const best = boxes => boxes.reduce((a, b) => (b.score > a.score ? b : a));
const boxesOf = ({ map, row, column }) => Array.from(
  { length: map.boxes }, (_, shape) => box(map.first + (row * map.columns + column) * map.boxes + shape),
);

function backdrop(map) {
  if (!backdrops.has(map)) {
    const grid = svg("g", {}), heat = svg("g", {});
    for (let cell = 0; cell < map.rows * map.columns; cell++) {
      const top = best(boxesOf({ map, row: Math.floor(cell / map.columns), column: cell % map.columns }));
      grid.append(rect(cellArea(top), "#fff6", { "stroke-width": 0.5 }));
      if (top.score > 0.02) heat.append(rect(cellArea(top), "none", { fill: data.colours[top.id], opacity: 0.6 * top.score }));
    }
    backdrops.set(map, { grid, heat });
  }
  return backdrops.get(map);
}

function chooseCell(map, row, column) {
  showCell(best(boxesOf({ map, row: clamp(row, 0, map.rows - 1), column: clamp(column, 0, map.columns - 1) })));
}

const choosePoint = (map, x, y) => chooseCell(map, Math.floor(y / map.step[1]), Math.floor(x / map.step[0]));

function showCell(wanted) {
  const boxes = boxesOf(wanted);
  const shape = (name, each) => choice(name, data.shapes[each.shape], SHAPE_COLOURS[each.shape], () => showShape(each));
  $("priors-map").value = $("scores-map").value = data.maps.indexOf(wanted.map);
  $("priors-cell").value = $("scores-cell").value = `row ${wanted.row}, column ${wanted.column}`;
  fill("priors-table", boxes.map(each => [shape("prior", each), ...each.prior.slice(0, 4)]));
  fill("scores-table", boxes.map(each => [shape("scored", each), data.classes[each.id], each.score, ...each.offsets]));
  showShape(wanted);
}

function showShape(wanted) {
  chosen = wanted;
  const { grid, heat } = backdrop(chosen.map);
  const outline = each => rect(each.corners, SHAPE_COLOURS[each.shape], { "stroke-width": each.shape === chosen.shape ? 4 : 2 });
  for (const table of ["priors-table", "scores-table"]) check(table, chosen.shape);
  paint("priors", [shade(), grid, shadedCell(chosen), ...boxesOf(chosen).map(outline)]);
  paint("scores", [
    shade(), heat, shadedCell(chosen), dashed(chosen.corners, "#fff"),
    rect(chosen.decoded, data.colours[chosen.id], { "stroke-width": 3 }),
  ]);

  const named = chosen.classes.map((id, i) => [data.classes[id], chosen.logits[i]]);
  if (softmax) named.unshift(["background", chosen.background[0]]);
  const rows = named.map(([name, logit]) => [name, logit, probability(chosen, logit)]);
  if (softmax && data.classes.length > chosen.classes.length) {
    rows.push(["all others", "", Math.max(0, rows.reduce((left, row) => left - row[2], 1))]);
  }
  fill("logits-table", rows.map(row => [...row, html("div", { className: "bar", style: `width:${100 * row[2]}%` })]));
}

for (const id of ["priors", "scores"]) {
  $(`${id}-map`).onchange = event => choosePoint(data.maps[event.target.value], ...chosen.prior);
  steer(
    $(id),
    (x, y) => choosePoint(chosen.map, x, y),
    (right, down) => chooseCell(chosen.map, chosen.row + down, chosen.column + right),
  );
}

// A map of one or two cells across shows nothing of how the grid works, so the page opens on a finer one.
const firstCoarse = data.maps.slice(1).find(map => Math.max(map.rows, map.columns) < 3);
const bestScores = unpack(data.columns.score).subarray(0, firstCoarse?.first);
showCell(box(bestScores.indexOf(bestScores.reduce((a, b) => Math.max(a, b)))));
