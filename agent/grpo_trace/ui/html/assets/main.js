// Puts the drawings into the page.

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = onbeforeprint = repaintAll;
document.getElementById("theme").onclick = () => {
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme ? dataset.theme === "dark" : prefersDark.matches) ? "light" : "dark";
  repaintAll();
};
// On a phone the menu takes several lines, and a jump must end below it.
const menu = document.querySelector(".top");
new ResizeObserver(() => {
  const covered = getComputedStyle(menu).position === "sticky" ? menu.offsetHeight : 0;
  document.documentElement.style.scrollPaddingTop = `${covered + 12}px`;
}).observe(menu);

// A jump from the menu takes the focus along.
for (const section of document.querySelectorAll("section")) section.tabIndex = -1;

// The policy forbids style attributes.
for (const bar of document.querySelectorAll("[data-width]")) bar.style.width = `${100 * bar.dataset.width}%`;

const timeline = data.rows.length ? new Timeline(document.getElementById("lanes")) : null;
for (const button of document.querySelectorAll("[data-finding]")) {
  const mark = data.marks.find(({ number }) => number === Number(button.dataset.finding));
  button.hidden = !(timeline && mark);
  button.onclick = () => {
    document.getElementById("timeline").scrollIntoView();
    timeline.jumpTo(mark);
  };
}

if (data.flames.graphs.length)
  mountFlames(document.getElementById("flame-phases"), document.getElementById("flame-graphs"));

const ranges = { true: xRange(true), false: xRange(false) };
for (const holder of document.querySelectorAll("[data-plots]")) {
  for (const plot of data.plots[holder.dataset.plots]) new Plot(plot, ranges[plot.by_time], holder);
}

// Not every browser lets the keyboard into a table that scrolls sideways.
for (const table of document.querySelectorAll(".scrolls")) {
  if (table.scrollWidth > table.clientWidth) table.tabIndex = 0;
}

// After the second frame, by which all that is in view has been painted.
const noteDrawn = () => (document.body.dataset.drawnAfter = Math.round(performance.now()));
requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(noteDrawn)));
