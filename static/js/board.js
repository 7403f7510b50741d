// What a run's charts share: its curves, the hover, and a view (axis, scale, smoothing, zoom) kept in the URL.
import { extentOf, metricOf, offerAxes } from "./axes.js";
import { WARM_START } from "./panels.js";

export const VIEW = ["smooth", "log", "x", "zoom"]; // Its names in the URL.

/** To a thousandth of its width or finer, since an axis may span a learning rate or a count of tokens. */
function rounded([from, to]) {
  const decimals = Math.min(Math.max(2, 3 - Math.floor(Math.log10(to - from))), 100);
  return [from, to].map((end) => Number(end.toFixed(decimals)));
}

export class Board {
  charts = new Map();
  inSight = new Set();
  stale = new Set();
  /** The axis on which the caller's curves lie, if they bring their places as `xs`. */
  placedOn = null;
  /** Likewise, when their run's clock starts, in Unix seconds. */
  start = Infinity;
  /** False for an imported run whose files have no times. */
  hasTimes = true;
  #placed = new Map();

  /** Without `series`, the caller fills `curves` itself. */
  constructor(form, groupsPath, series) {
    this.series = series;
    this.curves = series?.curves ?? new Map();
    this.keys = series?.keys ?? this.curves;
    this.form = form;
    this.groupsPath = groupsPath;
    this.observer = new IntersectionObserver((entries) => this.onScroll(entries), { rootMargin: "600px" });

    const query = new URLSearchParams(location.search);
    const zoom = query.get("zoom")?.split(",").map(Number);
    form.elements.smooth.value = query.get("smooth") ?? 0;
    form.elements.log.checked = query.has("log");
    offerAxes(form.elements.x, [], query.get("x") || "step");
    this.zoom(zoom?.length === 2 && zoom.every(Number.isFinite) && zoom[0] < zoom[1] ? zoom : null);

    form.addEventListener("input", ({ target }) => this.zoom(target.name === "x" ? null : this.view.zoom));
    form.elements["reset-zoom"].addEventListener("click", () => this.zoom(null));
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
  }

  add(chart) {
    this.charts.set(chart.element, chart);
    this.stale.add(chart);
    this.observer.observe(chart.element);
  }

  /** Charts out of sight wait until they are scrolled to. */
  redraw() {
    this.measure();
    this.stale = new Set(this.charts.values());
    this.drawSoon();
  }

  /** Whether these curves can be drawn. If they are being fetched, a redraw follows. */
  has(keys, apart) {
    if (!this.series) return this.placedOn === null || this.placedOn === this.view.x;
    return this.series.want(keys, apart ? { x: "step" } : this.view);
  }

  hover(point) {
    for (const chart of this.inSight) if (!chart.apart) chart.readOut(point);
  }

  /** Makes these metrics a choice for the axis. */
  offer(metrics) {
    offerAxes(this.form.elements.x, metrics, this.view.x);
  }

  zoom(range) {
    const { smooth, log, x } = this.form.elements;
    const isNewAxis = this.view && this.view.x !== x.value;
    this.view = { smooth: Number(smooth.value), log: log.checked, x: x.value, zoom: range && [...range] };
    this.form.elements["reset-zoom"].hidden = !range;
    const query = new URLSearchParams(location.search);
    for (const name of VIEW) query.delete(name);
    if (this.view.smooth) query.set("smooth", smooth.value);
    if (this.view.log) query.set("log", "1");
    if (x.value !== "step") query.set("x", x.value);
    if (range) query.set("zoom", rounded(range).join(","));
    history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
    if ((range || isNewAxis) && !this.series) document.dispatchEvent(new Event("poll-now"));
    this.redraw();
  }

  open(step, { use, link, filter, label }) {
    const query = new URLSearchParams({ step, ...(use && { use }), ...(filter && { [filter]: label }) });
    if (link) location.assign(`${link}${step}`);
    else if (this.groupsPath) location.assign(`${this.groupsPath}?${query}`);
  }

  /** The points of a curve that have a place on the axis, with those places as `xs`. */
  placed(key) {
    if (!this.#placed.has(key)) this.#placed.set(key, this.#place(key, this.curves.get(key)));
    return this.#placed.get(key);
  }

  #place(key, curve) {
    if (!curve || curve.xs) return curve;
    if (this.view.x === "step" || key.startsWith(WARM_START)) return { ...curve, xs: curve.steps };
    if (this.view.x === "time" && !this.hasTimes) return { steps: [], values: [], xs: [] };
    if (this.view.x === "time") return { ...curve, xs: curve.times.map((time) => (time - this.startTime) / 60) };
    const xs = curve.steps.map((step) => this.along.get(step));
    const kept = (column) => column.filter((_, index) => Number.isFinite(xs[index]));
    return { steps: kept(curve.steps), values: kept(curve.values), xs: kept(xs) };
  }

  /** All charts span the same stretch, so that a step lies at the same place in each. */
  measure() {
    const { x } = this.view;
    this.#placed.clear();
    if (this.series) this.hasTimes = this.series.hasTimes;
    this.startTime = this.series?.start ?? Math.min(this.start, ...[...this.curves.values()].map((curve) => curve.times[0]));
    // From step to place. The first evaluation comes before any token is sampled for training.
    const metric = this.curves.get(metricOf(x));
    this.along = new Map([...(x === "tokens" && metric ? [[0, 0]] : []), ...(this.series?.places.get(x) ?? [])]);
    metric?.steps.forEach((step, index) => this.along.set(step, metric.values[index]));
    const shared = [...this.curves.keys()].filter((key) => !key.startsWith(WARM_START));
    this.extent = extentOf(shared.map((key) => this.placed(key).xs), x);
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
