// From a line of a panel to Plotly traces. No name or label reaches Plotly, which would read it as markup.

const FEW_POINTS = 12;

export const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** An exponential moving average, corrected so that its start is not pulled towards zero. */
function smooth(values, weight) {
  let sum = 0;
  let total = 0;
  return values.map((value) => {
    if (value === null) return null;
    sum = weight * sum + value;
    total = weight * total + 1;
    return sum / total;
  });
}

/** `xOf` gives a curve's horizontal positions. */
export function tracesOf(line, curves, xOf, smoothing) {
  const ink = color(line.color);
  const trace = (curve, style) => ({
    x: xOf(curve),
    y: curve.values.map((value) => (Number.isFinite(value) ? value : null)),
    mode: "lines",
    hoverinfo: "skip",
    ...style,
  });
  const curve = curves.get(line.key);
  const traces = [];

  if (line.band?.every((key) => curves.has(key))) {
    const [low, high] = line.band.map((key) => trace(curves.get(key), { line: { width: 0 } }));
    traces.push(low, { ...high, fill: "tonexty", fillcolor: `${ink}22` });
  }
  const main = trace(curve, {
    meta: line.key,
    mode: curve.steps.length <= (line.dots ? 4 * FEW_POINTS : FEW_POINTS) ? "lines+markers" : "lines",
    line: { color: ink, width: 1.6, dash: line.dash },
    marker: { color: ink, size: line.dots ? 7 : 3.5, symbol: line.dots ? "diamond" : "circle" },
    hoverinfo: "none",
  });
  if (smoothing > 0 && !line.dots) {
    traces.push(trace(curve, { line: { color: ink, width: 1 }, opacity: 0.25 }));
    main.y = smooth(main.y, smoothing);
  }
  traces.push(main);

  const notFinite = main.x.filter((_, index) => main.y[index] === null);
  if (notFinite.length) {
    const marker = { color: color("bad"), symbol: "x", size: 8 };
    traces.push({ x: notFinite, y: notFinite.map(() => 0.96), yaxis: "y2", mode: "markers", marker, hoverinfo: "none" });
  }
  return traces;
}
