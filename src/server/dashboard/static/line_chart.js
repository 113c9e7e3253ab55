// A card of series over time, with their latest values, or those under the pointer, in large type.
import {figure, html, svg} from './dom.js';
import {GAP_SECONDS, HISTORY_SECONDS} from './feed.js';
import {frameOf, linear, roundUp, xTick, yTick} from './plot.js';

const LEAST_SECONDS = 20;

// The stretches of [at, value] in which no value is missing.
function runsOf(samples, valueOf) {
  const runs = [];
  let previous = -Infinity;
  for (const sample of samples) {
    const value = valueOf(sample);
    if (value !== null && sample.at - previous > GAP_SECONDS) runs.push([]);
    if (value !== null) runs.at(-1).push([sample.at, value]);
    previous = value === null ? -Infinity : sample.at;
  }
  return runs;
}

function shapesOf(run, ink, x, y) {
  const points = run.map(([at, value]) => `${x(at).toFixed(1)} ${y(value).toFixed(1)}`).join('L');
  return [
    svg('path', {class: `area ${ink}`, d: `M${points}V${y(0)}H${x(run[0][0])}z`}),
    svg('path', {class: `line ${ink}`, d: `M${points}h0`}),
  ];
}

// A series is {label, ink, valueOf(sample)}. The axis reaches at least to `least`.
export function lineChart(card, {series, format, least}) {
  const figures = html('dl', {class: 'figures'});
  const chart = svg('svg', {'aria-hidden': 'true'});
  card.append(figures, chart);
  let samples = [];
  let pointerX = null;

  function draw() {
    const frame = frameOf(chart, 46);
    const now = samples.at(-1).at;
    const seconds = Math.min(HISTORY_SECONDS, Math.max(LEAST_SECONDS, now - samples[0].at));
    const most = roundUp(Math.max(least, ...series.flatMap(({valueOf}) => samples.map(valueOf))));
    const x = linear(now - seconds, now, frame.left, frame.right);
    const y = linear(0, most, frame.bottom, frame.top);
    const distance = sample => Math.abs(x(sample.at) - (pointerX ?? frame.right));
    const shown = samples.reduce((best, sample) => distance(sample) <= distance(best) ? sample : best);

    figures.replaceChildren(...series.map(({label, ink, valueOf}) => figure(ink, label, format(valueOf(shown)))));
    chart.replaceChildren(...[0, most / 2, most].map(value => yTick(frame, y(value), value ? format(value) : '0')),
        xTick(frame, frame.left, `${Math.round(seconds)} s ago`), xTick(frame, frame.right, 'now'),
        ...series.toReversed().flatMap(
            ({ink, valueOf}) => runsOf(samples, valueOf).flatMap(run => shapesOf(run, ink, x, y))));
    if (pointerX !== null)
      chart.append(svg('path', {class: 'cursor', d: `M${x(shown.at)} ${frame.top}V${frame.bottom}`}));
  }

  const point = offset => {
    pointerX = offset;
    draw();
  };
  chart.addEventListener('pointermove', event => point(event.clientX - chart.getBoundingClientRect().left));
  chart.addEventListener('pointerleave', () => point(null));
  return feed => {
    samples = feed.samples;
    draw();
  };
}
