// What a run's charts share: its curves, the hover, and a view (axis, scale, smoothing, zoom) kept in the URL.
import { WARM_START } from "./panels.js";

export class Board {
  curves = new Map();
  charts = new Map();
  inSight = new Set();
  stale = new Set();

  constructor(form, groupsPath) {
    this.form = form;
    this.groupsPath = groupsPath;
    this.observer = new IntersectionObserver((entries) => this.onScroll(entries), { rootMargin: "600px" });

    const query = new URLSearchParams(location.search);
    const zoom = query.get("zoom")?.split(",").map(Number);
    form.elements.smooth.value = query.get("smooth") ?? 0;
    form.elements.log.checked = query.has("log");
    form.elements.x.value = query.get("x") ?? "step";
    form.elements.x.value ||= "step";
    this.zoom(zoom?.[0] < zoom?.[1] ? zoom : null);

    form.addEventListener("input", ({ target }) => this.zoom(target.name === "x" ? null : this.view.zoom));
    form.elements["reset-zoom"].addEventListener("click", () => this.zoom(null));
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
  }

  add(chart) {
    this.charts.set(chart.element, chart);
    this.observer.observe(chart.element);
  }

  /** Charts out of sight wait until they are scrolled to. */
  redraw() {
    this.measure();
    this.stale = new Set(this.charts.values());
    this.drawSoon();
  }

  hover(x) {
    for (const chart of this.inSight) if (!chart.apart) chart.readOut(x);
  }

  zoom(range) {
    const { smooth, log, x } = this.form.elements;
    this.view = { smooth: Number(smooth.value), log: log.checked, x: x.value, zoom: range && [...range] };
    this.form.elements["reset-zoom"].hidden = !range;
    const query = new URLSearchParams(location.search);
    for (const name of ["smooth", "log", "x", "zoom"]) query.delete(name);
    if (this.view.smooth) query.set("smooth", smooth.value);
    if (this.view.log) query.set("log", "1");
    if (x.value !== "step") query.set("x", x.value);
    if (range) query.set("zoom", range.map((end) => end.toFixed(2)).join(","));
    history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
    this.redraw();
  }

  open(step, { use, link }) {
    if (link) location.assign(`${link}${step}`);
    else if (this.groupsPath) location.assign(`${this.groupsPath}?step=${step}${use ? `&use=${use}` : ""}`);
  }

  xOf(curve) {
    if (this.view.x === "time") return curve.times.map((time) => (time - this.startTime) / 60);
    return this.view.x === "tokens" ? this.tokensAt(curve.steps) : [...curve.steps];
  }

  /** Tokens sampled by each of these steps. A thinned curve lacks some steps, so the one before stands in. */
  tokensAt(steps) {
    const total = this.curves.get("length/tokens_total") ?? { steps: [], values: [] };
    let known = 0;
    return steps.map((step) => {
      while (total.steps[known] <= step) known++;
      return total.values[known - 1] ?? 0;
    });
  }

  /** All charts span the same stretch, so that a step lies at the same place in each. */
  measure() {
    const shared = [...this.curves].filter(([key]) => !key.startsWith(WARM_START)).map(([, curve]) => curve);
    this.startTime = Math.min(...shared.map((curve) => curve.times[0]));
    const ends = shared.flatMap(({ steps, times }) => this.xOf({ steps: [steps[0], steps.at(-1)], times: [times[0], times.at(-1)] }));
    const from = Math.min(...ends);
    this.extent = [from, Math.max(...ends, from + (this.view.x === "time" ? 0.1 : 4))];
  }

  onScroll(entries) {
    for (const { target, isIntersecting } of entries) {
      isIntersecting ? this.inSight.add(this.charts.get(target)) : this.inSight.delete(this.charts.get(target));
    }
    this.drawSoon();
  }

  drawSoon() {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => {
      for (const chart of this.inSight) if (this.stale.delete(chart)) chart.draw();
    });
  }
}
