// Every metric of a run, folded by area and searchable. A chart is drawn only while its area is open.
import { Chart } from "./chart.js";
import { panelOf } from "./panels.js";

export class Tree {
  constructor(section, board) {
    this.section = section;
    this.board = board;
    this.areas = new Map();
    this.charts = new Map();
    this.search = section.querySelector("input");
    this.search.addEventListener("input", () => this.filter());
  }

  /** Adds the keys that are new. With `open`, so are their areas. */
  grow(open) {
    const added = [...this.board.curves.keys()].filter((key) => !this.charts.has(key)).sort();
    for (const key of added) {
      const area = this.area(key.includes("/") ? key.split("/")[0] : "other", open);
      const chart = new Chart(panelOf(key), this.board);
      area.querySelector(".charts").append(chart.element);
      area.querySelector("summary span").append(`${key.slice(key.indexOf("/") + 1)}  `);
      this.charts.set(key, chart);
      this.board.add(chart);
    }
    this.section.hidden = this.charts.size === 0;
    if (added.length && this.search.value) this.filter();
  }

  area(name, open) {
    if (!this.areas.has(name)) {
      const area = document.getElementById("area-template").content.firstElementChild.cloneNode(true);
      area.querySelector("b").textContent = name;
      area.open = open;
      this.areas.set(name, area);
      const following = [...this.areas.keys()].sort().find((other) => other > name);
      this.section.querySelector(".folds").insertBefore(area, this.areas.get(following) ?? null);
    }
    return this.areas.get(name);
  }

  filter() {
    const text = this.search.value.trim().toLowerCase();
    for (const [key, chart] of this.charts) chart.element.hidden = !key.toLowerCase().includes(text);
    for (const area of this.areas.values()) {
      area.hidden = !area.querySelector(".chart:not([hidden])");
      area.open = text !== "";
    }
  }
}
