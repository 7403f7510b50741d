// One chart: a Plotly plot under a legend that reads out the latest values, or those under the pointer.
import { isOrdered, metricOf, pointAt } from "./axes.js";
import { WARM_START } from "./panels.js";
import { color, tracesOf } from "./traces.js";

const MARGIN = { l: 48, r: 10, t: 6, b: 24 };
const COLORS = ["accent", "warn", "good", "bad", "muted"];
const DASHES = [undefined, "dash", "dot", "dashdot"];

function format(value) {
  const size = Math.abs(value);
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "∞");
  if (size >= 1e6 || (size > 0 && size < 1e-3)) return value.toExponential(2);
  return Number.isInteger(value) || size >= 1000 ? Math.round(value).toLocaleString("en") : value.toPrecision(3);
}

function padded([from, to]) {
  return [from - 0.025 * (to - from), to + 0.025 * (to - from)];
}

function namesAfter(prefix, known) {
  return [...known.keys()].filter((key) => key.startsWith(prefix)).map((key) => key.slice(prefix.length)).sort();
}

function expand(line, known) {
  const names = namesAfter(line.key, known);
  const styled = [...new Set([...namesAfter(line.stylesFrom ?? line.key, known), ...names])];
  return names.map((name) => {
    const index = styled.indexOf(name);
    const dash = DASHES[(index + Math.floor(index / COLORS.length)) % DASHES.length];
    return { ...line, key: line.key + name, label: name, color: COLORS[index % COLORS.length], dash };
  });
}

function noted(line, known) {
  return line.note && namesAfter(line.noteWith, known).length > 1 ? { ...line, label: line.label + line.note } : line;
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export class Chart {
  /** `board` holds what charts share: curves, view, and the handlers hover, zoom and open. */
  constructor(panel, board) {
    this.board = board;
    // The warm start counts its own steps, so it shares neither hover nor zoom.
    this.apart = panel.lines[0].key.startsWith(WARM_START);
    this.element = document.getElementById("chart-template").content.firstElementChild.cloneNode(true);
    this.element.dataset.key = panel.lines[0].key;
    this.show(panel);
    this.plot = this.element.querySelector(".plot");
    this.hovered = null;
    new ResizeObserver(() => this.plot.data && this.draw()).observe(this.plot);
  }

  show(panel) {
    this.panel = panel;
    this.element.querySelector("h3").textContent = panel.title;
  }

  get lines() {
    const { keys } = this.board;
    return this.panel.lines.flatMap((line) => (line.prefix ? expand(line, keys) : keys.has(line.key) ? [noted(line, keys)] : []));
  }

  get drawn() {
    return this.lines.filter((line) => !line.readout);
  }

  draw() {
    if (!this.plot.clientWidth || !this.drawn.length) return;
    if (!this.board.has(this.lines.flatMap((line) => [line.key, ...(line.band ?? [])]), this.apart)) return;
    const first = !this.plot.data;
    const traces = this.drawn.flatMap((line) => tracesOf(line, (key) => this.board.placed(key), this.board.view.smooth));
    const config = { displayModeBar: false, doubleClick: false, showTips: false };
    Plotly.react(this.plot, traces, this.layout(), config);
    if (first) this.listen();
    this.readOut(this.hovered);
    this.nameAxis();
  }

  get axis() {
    return this.apart ? "step" : this.board.view.x;
  }

  /** Steps and minutes speak for themselves. */
  nameAxis() {
    const caption = this.element.querySelector(".axis");
    const name = this.axis === "tokens" ? "sampled tokens" : metricOf(this.axis);
    const empty = this.drawn.filter((line) => !this.board.placed(line.key).xs.length);
    if (this.axis === "time" && empty.length) {
      const runs = this.board.hasTimes ? empty.map((line) => line.label) : ["This run"];
      caption.textContent = `${runs.join(", ")} ${runs.length > 1 ? "have" : "has"} no times. Choose “By step”.`;
    } else {
      caption.textContent = name !== null && empty.length === this.drawn.length ? `No step has both this and ${name}.` : name;
    }
    caption.hidden = !caption.textContent;
  }

  layout() {
    const { view, extent, curves } = this.board;
    const ownSteps = curves.get(this.drawn[0].key).steps;
    const range = this.apart ? padded([0, Math.max(ownSteps.at(-1), 4)]) : [...(view.zoom ?? padded(extent))];
    const isLine = this.drawn.every((line) => isOrdered(this.board.placed(line.key).xs));
    const isSigned = this.drawn.some((line) => [line.key, ...(line.band ?? [])].some((key) => curves.get(key)?.values.some((value) => value < 0)));
    const axis = { gridcolor: color("grid"), zeroline: false, automargin: false, ticklabelstandoff: 4 };
    return {
      width: this.plot.clientWidth,
      height: this.plot.clientHeight,
      margin: MARGIN,
      showlegend: false,
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: getComputedStyle(this.plot).fontFamily, size: 11, color: color("muted") },
      hovermode: isLine ? "x" : "closest",
      hoverdistance: -1,
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      xaxis: {
        ...axis,
        range,
        showgrid: false,
        fixedrange: this.apart,
        exponentformat: metricOf(this.axis) === null ? "none" : "SI",
        ticksuffix: this.axis === "time" ? " min" : "",
        dtick: this.axis === "step" && range[1] - range[0] < 8 ? 1 : undefined,
      },
      yaxis: {
        ...axis,
        type: view.log ? "log" : "linear",
        rangemode: this.panel.fromZero ? "tozero" : isSigned ? "normal" : "nonnegative",
        fixedrange: true,
        nticks: 5,
        exponentformat: "SI",
      },
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    };
  }

  listen() {
    const hover = (point) => (this.apart ? this.readOut(point) : this.board.hover(point));
    const stepOf = (point) => this.board.placed(point.data.meta)?.steps[point.pointIndex];
    this.plot.on("plotly_hover", ({ points: [point] }) => hover({ x: point.x, step: stepOf(point) }));
    this.plot.on("plotly_unhover", () => hover(null));
    this.plot.on("plotly_relayout", () => this.board.zoom(this.plot.layout.xaxis.range));
    this.plot.on("plotly_click", ({ points, event }) => {
      const distance = (point) => Math.abs((point.bbox.y0 + point.bbox.y1) / 2 - event.offsetY);
      const [point] = points.filter((one) => one.data.meta).sort((a, b) => distance(a) - distance(b));
      if (!point || this.apart) return;
      const line = this.lines.find(({ key }) => key === point.data.meta);
      this.board.open(stepOf(point), line);
    });
  }

  /** Shows each line's value at a hovered point {x, step}, or its latest for null. */
  readOut(point) {
    this.hovered = point;
    if (!this.plot.data || !this.lines.every((line) => this.board.curves.has(line.key))) return;
    const readings = this.lines.map((line) => {
      const curve = this.board.placed(line.key);
      return { line, curve, index: point === null ? curve.steps.length - 1 : pointAt(curve, point) };
    });
    const steps = readings.filter(({ index }) => index >= 0).map(({ curve, index }) => curve.steps[index]);
    const step = steps.length ? Math.max(...steps) : null;
    const items = readings.map(({ line, curve, index }) => {
      const item = element("li", line.label + (this.board.curves.has(line.band?.[0]) && isOrdered(curve.xs) ? line.bandLabel ?? "" : ""), line.readout ? "" : `ink-${line.color} ${line.dash ?? "solid"}`);
      item.append(element("b", index < 0 ? "–" : format(curve.values[index])));
      if ((point === null || this.axis !== "step") && curve.steps[index] < step) item.append(element("span", `at ${curve.steps[index]}`, "muted"));
      const faults = curve.values.filter((value) => !Number.isFinite(value)).length;
      if (faults) item.append(element("span", `${faults} not finite`, "bad"));
      return item;
    });
    this.element.querySelector(".legend").replaceChildren(...items);
    this.element.querySelector(".at").textContent = step === null ? "" : `${this.apart ? "update" : "step"} ${step}`;
    this.moveCrosshair(point?.x ?? null);
  }

  moveCrosshair(x) {
    const crosshair = this.element.querySelector(".crosshair");
    const [from, to] = this.plot.layout.xaxis.range;
    crosshair.hidden = x === null || x < from || x > to;
    crosshair.style.left = `${MARGIN.l + ((x - from) / (to - from)) * (this.plot.clientWidth - MARGIN.l - MARGIN.r)}px`;
  }
}
