// What the five charts over time show.
import {byId} from './dom.js';
import {count, duration, percent, rate} from './format.js';
import {lineChart} from './line_chart.js';

const series = (label, ink, valueOf) => ({label, ink, valueOf});
const share = (part, whole) => whole > 0 ? part / whole : null;

function percentiles(name) {
  const inks = Object.entries({p50: 'green', p95: 'amber', p99: 'red'});
  return inks.map(([label, ink]) => series(label, ink, ({engine}) => engine.recent[name][label]));
}

function poolShare(state) {
  return ({engine: {kv_blocks: pages}}) => share(pages[state], pages.free + pages.in_use + pages.cached);
}

const THROUGHPUT = [
  series('generated', 'green', sample => sample.generated),
  series('prefill', 'blue', sample => sample.prefill),
];
const QUEUE = [
  series('running', 'green', ({engine}) => engine.requests.running),
  series('waiting', 'amber', ({engine}) => engine.requests.pending + engine.requests.waiting),
  series('preempted', 'red', ({engine}) => engine.requests.preempted),
];
const CACHE = [
  series('in use', 'blue', poolShare('in_use')),
  series('cached', 'sky', poolShare('cached')),
  series('prompt tokens reused', 'violet', ({engine}) => share(engine.tokens.cached, engine.tokens.input)),
];

export function trendPanels() {
  return [
    lineChart(byId('throughput'), {series: THROUGHPUT, format: rate, least: 10}),
    lineChart(byId('first-token'), {series: percentiles('ttft_ms'), format: duration, least: 1}),
    lineChart(byId('inter-token'), {series: percentiles('itl_ms'), format: duration, least: 1}),
    lineChart(byId('queue'), {series: QUEUE, format: count, least: 2}),
    lineChart(byId('cache'), {series: CACHE, format: percent, least: 1}),
  ];
}
