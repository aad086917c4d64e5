// Sorts a table by the column whose heading is pressed.
for (const button of document.querySelectorAll("th button")) {
  button.onclick = () => {
    const heading = button.parentElement, body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const text = row => row.cells[heading.cellIndex].textContent.replaceAll(",", "");
    const order = (a, b) => text(a).localeCompare(text(b), "en", { numeric: true });
    body.append(...[...body.rows].sort((a, b) => sign * order(a, b)));
  };
}

// A checkbox shows or hides one layer of the gallery.
for (const box of document.querySelectorAll("input[data-layer]")) {
  box.onchange = () => box.closest("section").classList.toggle(`no-${box.dataset.layer}`, !box.checked);
  box.onchange();
}

// A menu keeps only the boxes of one kind, and the pictures that have one.
for (const menu of document.querySelectorAll("select[data-filter]")) {
  menu.onchange = () => {
    for (const figure of menu.closest("section").querySelectorAll("figure")) {
      const marks = [...figure.querySelectorAll(".mark")];
      const wanted = mark => !menu.value || mark.classList.contains(menu.value);
      for (const mark of marks) mark.hidden = !wanted(mark) && !mark.matches(".truth.quiet");
      figure.hidden = Boolean(menu.value) && !marks.some(wanted);
    }
  };
}
