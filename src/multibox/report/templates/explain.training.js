// Steps 6 and 7: the positives and the hard negatives. An object is four corners and a class.
const matches = data.matches.map(([index, object, overlap]) => ({ ...box(index), object, overlap }));
const negatives = data.negatives.map(([index, loss]) => ({ ...box(index), loss }));
const NEGATIVE = "#ff5c7a";

function describeMatches(rows) {
  if (!data.objects.length) return "There is no object to match, so there are no positives, and every box is background.";
  if (!rows.length) return "No default box is matched to it.";
  const byMap = data.maps.map(map => [rows.filter(row => row.map === map).length, map.name]).filter(([count]) => count);
  const forced = softmax && rows.filter(row => row.overlap < data.matchIou).length;
  return `${counted(rows.length, "positive")}: ${byMap.map(parts => parts.join(" on ")).join(", ")}.`
    + (forced ? ` ${forced} with an IoU under ${data.matchIou} ${forced === 1 ? "is" : "are"} there only as an object's best box.` : "");
}

function showMatches() {
  const wanted = i => $("object").value === "" || i === Number($("object").value);
  const rows = matches.filter(row => wanted(row.object)), tint = row => data.colours[data.objects[row.object][4]];
  $("matches-count").textContent = describeMatches(rows);
  paint("matches", [
    shade(), ...rows.map(row => dashed(row.corners, tint(row))), ...rows.map(row => dot(row.prior, tint(row))),
    ...data.objects.filter((_, i) => wanted(i)).map(row => rect(row, "#fff", { "stroke-width": 3 })),
  ]);
  fill("matches-table", rows.map(row => [row.map.name, String(row.row), String(row.column), data.shapes[row.shape], row.overlap]));
}

function showNegatives() {
  const rows = negatives.slice(0, $("hardest").value);
  $("hardest-value").value = rows.length;
  paint("negatives", [
    shade(), ...data.objects.map(row => rect(row, "#fff")),
    ...rows.flatMap(row => [dashed(row.corners, NEGATIVE), dot(row.prior, NEGATIVE)]),
  ]);
  fill("negatives-table", rows.map(row => [data.classes[row.id], row.score, row.map.name, data.shapes[row.shape], row.loss]));
}

data.objects.forEach((row, i) => $("object").add(new Option(`${i + 1}: ${data.classes[row[4]]}`, i)));
if (data.objects.length > 1) $("object").value = 0;
$("object").onchange = showMatches;
$("hardest").oninput = showNegatives;
showMatches();
showNegatives();
