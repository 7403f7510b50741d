// A run's tabs with charts.
import { Board } from "./board.js";
import { Chart } from "./chart.js";
import { PANELS } from "./panels.js";
import { Series } from "./series.js";
import { Tree } from "./tree.js";

const grid = document.getElementById("curves");
const loading = document.getElementById("loading-curves");
const empty = document.getElementById("no-curves");
const series = new Series(grid.dataset.run, onUpdate, onPoints);
const board = new Board(document.getElementById("chart-view"), grid.dataset.groups, series);
const metrics = document.getElementById("metrics");
const tree = metrics && new Tree(metrics, board);
const charts = PANELS[grid.dataset.panels].map((panel) => new Chart(panel, board));

for (const chart of charts) {
  chart.element.hidden = true;
  grid.append(chart.element);
  board.add(chart);
}

function onPoints() {
  const shown = charts.filter((chart) => chart.drawn.length);
  for (const chart of charts) {
    chart.element.hidden = !shown.includes(chart);
    // The warm start is last in line, but it fills the row while it is all there is to see.
    chart.element.classList.toggle("alone", shown.length === 1);
  }
  tree?.grow(shown.length === 0 || "opens" in metrics.dataset);
  board.offer(series.keys);
  board.redraw();
}

function onUpdate(update) {
  document.body.dispatchEvent(new Event("run-changed"));
  const hasPoints = tree ? series.keys.size > 0 : charts.some((chart) => chart.drawn.length);
  loading.hidden = true;
  empty.hidden = hasPoints || "optional" in loading.dataset;
  if (update.reset || update.series.length) onPoints();
}
