const classes = document.querySelector("#classes");
const body = classes.querySelector("tbody");
const headings = [...classes.querySelectorAll("th")];

classes.querySelector("input")?.addEventListener("input", ({ target }) => {
  const wanted = target.value.toLowerCase();
  for (const row of body.rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
});

headings.forEach((heading, column) => heading.addEventListener("click", () => {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const text = (row) => row.cells[column].textContent;
  const number = (row) => Number(text(row).replaceAll(",", "")) || 0;
  const order = column
    ? (a, b) => number(a) - number(b)
    : (a, b) => text(a).localeCompare(text(b), undefined, { numeric: true });
  for (const other of headings) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  body.append(...[...body.rows].sort((a, b) => sign * order(a, b)));
}));
