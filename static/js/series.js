// A run's points, kept up to date over a socket that comes back by itself and misses nothing.
import { reportConnection } from "./live.js";

const LONGEST_RETRY_MS = 5000;

function merge(curve, { steps, values, times }) {
  steps.forEach((step, index) => {
    let place = curve.steps.length;
    while (place > 0 && curve.steps[place - 1] >= step) place--;
    const replaced = curve.steps[place] === step ? 1 : 0;
    curve.steps.splice(place, replaced, step);
    curve.values.splice(place, replaced, Number(values[index])); // NaN and infinities arrive as strings.
    curve.times.splice(place, replaced, times[index]);
  });
}

/** Fills `curves`, a Map from key to {steps, values, times}, and calls `onUpdate` after each message. */
export function follow(path, curves, onUpdate) {
  let cursor = 0;
  let retryMs = 250;

  function receive(event) {
    const update = JSON.parse(event.data);
    if (update.reset) curves.clear();
    for (const part of update.series) {
      if (!curves.has(part.key)) curves.set(part.key, { steps: [], values: [], times: [] });
      merge(curves.get(part.key), part);
    }
    cursor = update.cursor;
    retryMs = 250;
    reportConnection("socket", true);
    onUpdate(update);
  }

  function connect() {
    const socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}${path}?cursor=${cursor}`);
    socket.onmessage = receive;
    socket.onclose = () => {
      if (retryMs > 250) reportConnection("socket", false);
      setTimeout(connect, retryMs);
      retryMs = Math.min(2 * retryMs, LONGEST_RETRY_MS);
    };
  }

  connect();
}
