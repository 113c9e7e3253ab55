// The latest steps on a time axis. The pointer or the arrow keys pick one to read out.
import {contentOrNote, html, legend, setText, svg} from './dom.js';
import {count, duration, nonZero} from './format.js';
import {box, frameOf, linear, roundUp, xTick, yTick} from './plot.js';

// From the bottom of a bar up.
const INKS = {
  decode: 'green',
  draft: 'violet',
  prefill: 'blue'
};
const PIXELS_PER_STEP = 9;
// An idle spell that is longer than this, and than the work after it, is left out with all that came before.
const IDLE_SECONDS = 2;

const endOf = step => step.at_seconds + step.ms / 1000;
const tokensOf = step => step.tokens.prefill + step.tokens.decode + step.tokens.draft;

function latest(steps, most) {
  const recent = steps.slice(-most);
  const end = endOf(recent.at(-1));
  const first = recent.findLastIndex((step, index) => index === 0 ||
          step.at_seconds - endOf(recent[index - 1]) > Math.max(IDLE_SECONDS, end - step.at_seconds));
  return recent.slice(first);
}

function describe(step) {
  const waiting = nonZero(step.waiting, count);
  return [
    `Step ${count(step.index)}: ${duration(step.ms)}, predicted ${duration(step.predicted_ms)}`,
    `batch of ${step.sequences}`,
    `tokens: ${nonZero(step.tokens, count) || 'none'}`,
    `model ${duration(step.stages_ms.model)}, sampling ${duration(step.stages_ms.sampling)}`,
    ...(step.devices.gpu ? [`GPU ${duration(step.devices.gpu.ms)} (${step.mode})`] : []),
    ...(waiting ? [`waiting: ${waiting}`] : []),
  ].join(' · ');
}

function bars(steps, x, y) {
  const paths = {decode: '', draft: '', prefill: ''};
  for (const step of steps) {
    const width = x(endOf(step)) - x(step.at_seconds);
    let below = 0;
    for (const kind of Object.keys(INKS).filter(kind => step.tokens[kind] > 0)) {
      const above = below + step.tokens[kind];
      paths[kind] += box(x(step.at_seconds), y(above), Math.max(width - 1, width * 0.7, 0.5), y(below) - y(above));
      below = above;
    }
  }
  return Object.entries(paths).map(([kind, d]) => svg('path', {class: `solid ${INKS[kind]}`, d}));
}

export function stepsPanel(card) {
  const chart = svg('svg', {role: 'application', tabindex: 0, 'aria-label': 'Steps. The arrow keys pick one.'});
  const readout = html('p', {class: 'readout'});
  const showNote = contentOrNote(card, legend(INKS), chart, readout);
  let known = [];
  let shown = [];
  let now = 0;
  let picked = null;  // A position in `shown`, which holds still meanwhile.
  let x = null;

  function draw() {
    const frame = frameOf(chart, 46);
    if (picked === null) shown = latest(known, Math.ceil((frame.right - frame.left) / PIXELS_PER_STEP));
    const [start, end] = [shown[0].at_seconds, endOf(shown.at(-1))];
    const most = roundUp(Math.max(4, ...shown.map(tokensOf)));
    x = linear(start, Math.max(end, start + 1e-6), frame.left, frame.right);
    // On a scale of square roots, a few decode tokens stay visible beside a prompt's hundreds.
    const y = tokens => frame.bottom - Math.sqrt(tokens / most) * (frame.bottom - frame.top);
    chart.replaceChildren(...[0, Math.round(most / 4), most].map(tokens => yTick(frame, y(tokens), count(tokens))),
        xTick(frame, frame.left, `${duration((end - start) * 1000)} earlier`),
        xTick(frame, frame.right, now - end < IDLE_SECONDS ? 'now' : `${count(now - end)} s ago`),
        ...bars(shown, x, y));
    const step = shown.at(picked ?? -1);
    setText(readout, describe(step));
    if (picked === null) return;
    const left = x(step.at_seconds);
    chart.append(
        svg('path', {class: 'cursor', d: box(left, frame.top, x(endOf(step)) - left, frame.bottom - frame.top)}));
  }

  function pick(position, byKeyboard = false) {
    picked = position === null ? null : Math.max(0, Math.min(shown.length - 1, position));
    readout.setAttribute('aria-live', byKeyboard && picked !== null ? 'polite' : 'off');
    if (known.length) draw();
  }

  chart.addEventListener('pointermove', event => {
    const offset = event.clientX - chart.getBoundingClientRect().left;
    pick(shown.findLastIndex(step => x(step.at_seconds) <= offset));
  });
  for (const leaving of ['pointerleave', 'blur']) chart.addEventListener(leaving, () => pick(null));
  chart.addEventListener('keydown', event => {
    const from = picked ?? shown.length - 1;
    const to = {ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: Infinity, Escape: null}[event.key];
    if (to === undefined) return;
    event.preventDefault();
    pick(to, true);
  });

  return ({steps, stats, forbidden}) => {
    known = steps;
    now = stats.uptime_seconds;
    showNote(forbidden.has('steps') ? 'Only an admin key sees the steps.' : steps.length ? '' : 'No step has run yet.');
    if (steps.length) draw();
  };
}
