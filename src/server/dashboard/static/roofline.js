// Each op's speed against its operations per byte, under the roof that the measured peaks make.
import {contentOrNote, html, legend, svg} from './dom.js';
import {metric, percent} from './format.js';
import {frameOf, logarithmic, xTick, yTick} from './plot.js';

const INKS = {
  decode: 'green',
  prefill: 'blue'
};
const LISTED_OPS = 4;

// The powers of ten that span the values.
function decades(values) {
  const first = Math.floor(Math.log10(Math.min(...values)));
  const last = Math.floor(Math.log10(Math.max(...values))) + 1;
  return Array.from({length: last - first + 1}, (_, index) => Number(`1e${first + index}`));
}

const ridgeOf = peak => peak.operations_per_second / peak.bytes_per_second;

function roof(peak, frame, intensities, x, y) {
  const owner = peak.named ? `${peak.device} ` : '';
  const top = y(peak.operations_per_second);
  const ridge = x(ridgeOf(peak));
  const foot = y(peak.bytes_per_second * intensities[0]);
  const outline = `M${frame.left} ${foot}L${ridge} ${top}H${frame.right}`;
  const degrees = Math.atan2(top - foot, ridge - frame.left) * 180 / Math.PI;
  const slope = `translate(${(frame.left + ridge) / 2} ${(foot + top) / 2}) rotate(${degrees})`;
  return svg('g', {class: 'amber'}, svg('path', {class: 'area', d: `${outline}V${frame.bottom}H${frame.left}z`}),
      svg('path', {class: 'line', d: outline}),
      svg('text', {class: 'label', y: -6, transform: slope, 'text-anchor': 'middle'},
          `${owner}${metric(peak.bytes_per_second)}B/s`),
      svg('text', {class: 'label', x: frame.right, y: top - 6, 'text-anchor': 'end'},
          `${owner}${metric(peak.operations_per_second)}op/s`));
}

const radiusOf = op => 3 + 9 * Math.sqrt(op.share);

// Costliest first, each where no other label or point is in the way.
function labels(ops, frame, x, y) {
  const [letterWidth, lineHeight] = [6, 11];
  const dots = ops.map(op => {
    const [centre, radius] = [x(op.operations_per_byte), radiusOf(op)];
    return {left: centre - radius, right: centre + radius, y: y(op.operations_per_second)};
  });
  const taken = [...dots];
  const isFree = place => place.right <= frame.right &&
      taken.every(
          other => Math.abs(other.y - place.y) >= lineHeight || other.right < place.left || other.left > place.right);
  return ops.flatMap(({name}, index) => {
    const [dot, width] = [dots[index], name.length * letterWidth];
    const sides = [dot.right + 4, dot.left - 4 - width].map(left => ({left, right: left + width, y: dot.y + 3}));
    // To the left is the roof, unless the point is far to the right.
    const place = sides.slice(0, sides[0].right > frame.right ? 2 : 1).find(isFree);
    if (!place) return [];
    taken.push(place);
    return [svg('text', {x: place.left, y: place.y + 3}, name)];
  });
}

function point(op, x, y) {
  const title = `${op.op}, ${op.steps}, on ${op.device}: ${metric(op.operations_per_second)}op/s, ` +
      `${metric(op.bytes_per_second)}B/s, ${percent(op.share)} of the time`;
  const place = {cx: x(op.operations_per_byte), cy: y(op.operations_per_second), r: radiusOf(op)};
  return svg('circle', {class: `solid ${INKS[op.steps]}`, ...place}, svg('title', {}, title));
}

function draw(chart, peaks, ops) {
  const frame = frameOf(chart, 46);
  const intensities = decades(
      [...ops.map(op => op.operations_per_byte), ...peaks.flatMap(peak => [ridgeOf(peak) / 4, ridgeOf(peak) * 2])]);
  const speeds = decades([
    ...ops.map(op => op.operations_per_second),
    ...peaks.flatMap(peak => [peak.bytes_per_second * intensities[0], peak.operations_per_second * 1.1]),
  ]);
  const x = logarithmic(intensities[0], intensities.at(-1), frame.left, frame.right);
  const y = logarithmic(speeds[0], speeds.at(-1), frame.bottom, frame.top);
  chart.replaceChildren(...speeds.map(speed => yTick(frame, y(speed), metric(speed))),
      ...intensities.slice(0, -1).map(intensity => xTick(frame, x(intensity), String(intensity))),
      xTick(frame, frame.right, 'op/byte'), ...peaks.map(peak => roof(peak, frame, intensities, x, y)),
      ...ops.map(op => point(op, x, y)), ...labels(ops, frame, x, y));
}

function tableRow(op) {
  const cells = [percent(op.share), op.bound ?? '–', percent(op.peak_ratio)].map(text => html('td', {}, text));
  return html('tr', {}, html('td', {class: `swatch ${INKS[op.steps]}`}, `${op.name}, ${op.steps}`), ...cells);
}

export function rooflinePanel(card) {
  const chart = svg('svg', {role: 'img', 'aria-label': 'Operations a second against operations per byte'});
  const rows = html('tbody');
  const head = html('tr', {}, ...['Costliest ops', 'time', 'bound by', 'of peak'].map(text => html('th', {}, text)));
  const showNote = contentOrNote(card, legend(INKS), chart, html('table', {}, html('thead', {}, head), rows));
  return ({stats: {roofline}}) => {
    const seconds = roofline.ops.reduce((total, op) => total + op.seconds, 0);
    // A point is judged only against its own device's roof, so with a GPU both say whose they are.
    const named = [...roofline.ops, ...roofline.peaks].some(({device}) => device !== 'cpu');
    const nameOf = op => named ? `${op.device} ${op.op}` : op.op;
    const ops = roofline.ops.map(op => ({...op, name: nameOf(op), share: op.seconds / seconds}));
    ops.sort((a, b) => b.share - a.share);
    // An op that only moves bytes has no place on these axes.
    const points = ops.filter(op => op.operations_per_byte > 0 && op.operations_per_second > 0);
    const peaks = roofline.peaks.filter(peak => peak.bytes_per_second > 0 && peak.operations_per_second > 0);
    showNote(points.length + peaks.length ? '' : 'No op has run yet.');
    if (points.length + peaks.length) draw(chart, peaks.map(peak => ({...peak, named})), points);
    rows.replaceChildren(...ops.slice(0, LISTED_OPS).map(tableRow));
  };
}
