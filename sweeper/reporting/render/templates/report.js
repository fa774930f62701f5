const UNITS = { KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40, ms: 1e3, s: 1e6 };

// The number that a cell starts with, as in "(1,024)", "+3.1%" or "32 KiB". NaN if there is none.
function numberIn(text) {
  const match = text.replaceAll(",", "").match(/^[(~<]?([-+]?[\d.]+(?:e[-+]?\d+)?)(?: (\w+))?/);
  return match ? match[1] * (UNITS[match[2]] ?? 1) : NaN;
}

// A click on a title sorts upwards, a second one downwards, and a third restores the order.
function makeSortable(table) {
  const body = table.tBodies[0], lines = [...body.rows], titles = [...table.tHead.rows[0].cells];
  const alphabet = new Intl.Collator("en", { numeric: true });
  titles.forEach((title, column) => title.querySelector("button").addEventListener("click", () => {
    const sign = { ascending: -1, descending: 0 }[title.getAttribute("aria-sort")] ?? 1;
    titles.forEach(one => one.removeAttribute("aria-sort"));
    if (sign) title.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const keyed = lines.map(line => {
      const text = line.cells[column].textContent;
      return { line, text, number: title.classList.contains("n") ? numberIn(text) : NaN };
    });
    // Cells without a number come last either way.
    if (sign) keyed.sort((a, b) => isNaN(a.number) - isNaN(b.number)
      || sign * (isNaN(a.number) ? alphabet.compare(a.text, b.text) : a.number - b.number));
    for (const { line } of keyed) body.append(line);
  }));
}

// Keeps the lines that have, for each word typed, a cell that equals it or, if it is no number, holds it.
function makeFilter(box) {
  const lines = [...box.parentNode.querySelector("tbody").rows];
  const texts = lines.map(line => [...line.cells].flatMap(cell => cell.textContent.toLowerCase().split(" ")));
  box.hidden = false;
  box.addEventListener("input", () => {
    const typed = box.value.toLowerCase().split(/\s+/).filter(Boolean);
    const fits = (text, word) => isNaN(word) ? text.includes(word) : text === word;
    lines.forEach((line, i) => { line.hidden = !typed.every(word => texts[i].some(text => fits(text, word))); });
  });
}

// The page holds the speedups over every backend, and shows those over the chosen one.
function makeSwitch(select) {
  select.parentNode.hidden = false;
  select.addEventListener("change", () => {
    for (const one of select.closest("section").querySelectorAll("[data-baseline]")) {
      one.hidden = one.dataset.baseline !== select.value;
    }
  });
}

// In a notebook's frame, following a link to an id would load the notebook itself.
function makeJump(link) {
  link.addEventListener("click", event => {
    if (!frameElement) return;
    event.preventDefault();
    document.querySelector(link.hash).scrollIntoView();
  });
}

document.querySelectorAll("table").forEach(makeSortable);
document.querySelectorAll("input[type=search]").forEach(makeFilter);
document.querySelectorAll("select").forEach(makeSwitch);
document.querySelectorAll("nav a").forEach(makeJump);
