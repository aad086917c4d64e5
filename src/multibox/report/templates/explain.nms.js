// Steps 4 and 5: NMS at the reader's thresholds, and the way back from a kept box.
const packed = unpack(data.candidates);
const candidates = Array.from({ length: packed.length / 4 }, (_, i) => {
  const [index, id, logit, score] = packed.subarray(4 * i, 4 * i + 4);
  return { ...box(index), id, logit, score };
});
let kept = [], followed;

const area = ([x0, y0, x1, y1]) => Math.max(0, x1 - x0) * Math.max(0, y1 - y0);
const common = (a, b) => area([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
const iou = (a, b) => common(a, b) / (area(a) + area(b) - common(a, b));
const nameOf = each => `${kept.indexOf(each) + 1}: ${data.classes[each.id]}`;
const inPixels = corners => corners.map((value, i) => (value * data.pictureSize[i % 2]).toFixed(1));

// `boxes` come with the best first. Each kept one lists those that it suppressed.
function suppress(boxes, threshold) {
  const winners = [];
  for (const each of boxes) {
    each.dropped = [];
    const winner = winners.find(other => other.id === each.id && iou(other.decoded, each.decoded) > threshold);
    (winner ? winner.dropped : winners).push(each);
  }
  return winners;
}

// Each box's number, in the first of its corners that is free. A crowd's others are in the table.
function tags(boxes) {
  const size = Math.max(W, H) / 28, taken = [];
  return boxes.flatMap(each => {
    const text = String(kept.indexOf(each) + 1), [x0, y0, x1, y1] = each.decoded;
    const w = size * (0.4 + 0.62 * text.length) / W, h = size * 1.2 / H;
    const place = [[x0, y0], [x1 - w, y0], [x0, y1 - h], [x1 - w, y1 - h]]
      .map(([x, y]) => [clamp(x, 0, 1 - w), clamp(y, 0, 1 - h)])
      .map(([x, y]) => [x, y, x + w, y + h])
      .find(spot => taken.every(other => !common(spot, other)));
    if (!place) return [];
    taken.push(place);
    const at = { x: (place[0] + w / 2) * W, y: place[1] * H + 0.95 * size };
    return svg("g", { class: "tag" }, rect(place, "none", { fill: data.colours[each.id] }),
      svg("text", { ...at, "font-size": size, "font-weight": 600, "text-anchor": "middle" }, text));
  });
}

function showNMS() {
  const minScore = Number($("threshold").value), overlap = Number($("overlap").value);
  const before = candidates.filter(each => each.score > minScore), winners = suppress(before, overlap);
  const cut = before.length === candidates.length && before.length < data.candidateCount;
  kept = winners.slice(0, data.maxDetections);
  $("threshold-value").value = minScore.toFixed(2);
  $("overlap-value").value = overlap.toFixed(2);
  $("before-count").textContent = `Before: ${cut ? "the best " : ""}${counted(before.length, "candidate")}`;
  $("after-count").textContent = `After: ${kept.length} kept${winners.length > kept.length ? ", which is the model's limit" : ""}`;
  paint("before", before.map(each => rect(each.decoded, data.colours[each.id], { "stroke-width": 1 })));
  fill("kept-table", kept.map(each => [
    choice("kept", nameOf(each), data.colours[each.id], () => follow(each)),
    each.score, ...inPixels(each.decoded), String(each.dropped.length),
  ]));
  $("followed").replaceChildren(...kept.map((each, i) => new Option(`${nameOf(each)} ${each.score.toFixed(2)}`, i)));
  follow(kept.includes(followed) ? followed : kept[0]);
}

function follow(wanted) {
  followed = wanted;
  $("nothing-kept").hidden = Boolean(followed);
  $("trace-parts").hidden = $("followed").disabled = !followed;
  if (!followed) return paint("after", []);
  const colour = data.colours[followed.id], others = kept.filter(each => each !== followed);
  $("followed").value = kept.indexOf(followed);
  check("kept-table", kept.indexOf(followed));
  paint("after", [
    ...others.map(each => rect(each.decoded, data.colours[each.id], { class: "kept" })),
    rect(followed.decoded, "#fff", { "stroke-width": 6 }), rect(followed.decoded, colour, { class: "kept", "stroke-width": 3 }),
    ...tags([followed, ...others]),
  ]);
  paint("trace", [
    shade(), ...followed.dropped.map(each => rect(each.decoded, colour, { "stroke-width": 1, opacity: 0.35 })),
    shadedCell(followed), dashed(followed.corners, "#fff"), dot(followed.prior, "#fff"),
    rect(followed.decoded, colour, { "stroke-width": 3 }),
  ]);
  $("trace-steps").replaceChildren(...story(followed).map(([title, text, ...sums]) => html(
    "li", {}, html("b", {}, `${title}. `), text, ...sums.map(sum => html("code", {}, sum)),
  )));
}

// Rows of a title, a sentence and any lines of arithmetic.
function story(each) {
  const [cx, cy, w, h, ...variances] = each.prior, [dx, dy, dw, dh] = each.offsets;
  const f = value => value.toFixed(3), [vx, vy, vw, vh] = variances.map(value => Number(value.toPrecision(4)));
  const moved = (name, centre, size, v, d) => `${name} = ${f(centre)} + ${f(size)} × ${v} × ${f(d)} = ${f(centre + size * v * d)}`;
  const grown = (name, size, v, d) => `${name} = ${f(size)} × exp(${v} × ${f(d)}) = ${f(size * Math.exp(v * d))}`;
  const [left, top, right, bottom] = inPixels(each.decoded);
  return [
    ["Map", `It comes from ${each.map.name}, which has ${each.map.columns}x${each.map.rows} cells.`],
    ["Cell", `Its cell is row ${each.row}, column ${each.column}.`],
    ["Prior", `It began as that cell's ${data.shapes[each.shape]} box, which is row ${each.index} of the network's output.`,
      `cx ${f(cx)}, cy ${f(cy)}, w ${f(w)}, h ${f(h)}`],
    ["Offsets", "The network asked for these changes.", `dx ${f(dx)}, dy ${f(dy)}, dw ${f(dw)}, dh ${f(dh)}`],
    ["Decoding", "The centre moves by size × variance × offset, and the size is multiplied by exp(variance × offset).",
      moved("cx", cx, w, vx, dx), moved("cy", cy, h, vy, dy), grown("w", w, vw, dw), grown("h", h, vh, dh)],
    ["Corners", `It is clipped to the picture, and scaled to the original ${data.pictureSize.join("x")} pixels.`,
      `left ${left}, top ${top}, right ${right}, bottom ${bottom}`],
    ["Score", `The ${softmax ? "softmax" : "sigmoid"} turns its logit for ${data.classes[each.id]}, ${f(each.logit)}, into `
      + `${f(probability(each, each.logit))}${data.calibrated ? `, and calibration turns that into ${f(each.score)}` : ""}.`],
    ["NMS", `No better kept box of its class overlaps it by more than ${$("overlap").value}, so it stays. `
      + `It suppresses ${counted(each.dropped.length, "other")}.`],
  ];
}

const after = (boxes, steps) => boxes.at((boxes.indexOf(followed) + steps) % boxes.length);

steer(
  $("after"),
  (x, y) => {
    const under = kept.filter(({ decoded: [x0, y0, x1, y1] }) => x0 <= x && x <= x1 && y0 <= y && y <= y1);
    if (under.length) follow(after(under.sort((a, b) => area(a.decoded) - area(b.decoded)), 1));
  },
  (right, down) => follow(after(kept, right + down)),
);
$("threshold").oninput = $("overlap").oninput = showNMS;
$("followed").onchange = () => follow(kept[$("followed").value]);
$("show-cell").onclick = () => {
  showCell(box(followed.index));
  $("default-boxes").scrollIntoView();
  $("priors").focus({ preventScroll: true });
};
showNMS();
