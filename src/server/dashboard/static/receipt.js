// One request's receipt: its verdict, its phases as a bar, and its figures.
import {html, swatch} from './dom.js';
import {count, duration, nonZero, rate, tokens} from './format.js';

export const PHASE_INKS = {
  queue: 'amber',
  cache: 'sky',
  prefill: 'blue',
  decode: 'green',
  preempted: 'red'
};

function phasesOf(receipt) {
  const spent = Object.entries(receipt.phases_ms).filter(([, ms]) => ms > 0);
  return spent.map(([name, ms]) => ({ms, ink: PHASE_INKS[name] ?? 'grey', label: `${name} ${duration(ms)}`}));
}

// The whole width stands for `fullMs`.
export function phaseBar(receipt, fullMs = receipt.e2e_ms) {
  const phases = phasesOf(receipt);
  const bar = html('span', {class: 'bar', role: 'img', 'aria-label': phases.map(phase => phase.label).join(', ')});
  bar.style.width = `${100 * receipt.e2e_ms / fullMs}%`;
  for (const {ms, ink, label} of phases) {
    const part = bar.appendChild(html('span', {class: ink, title: label}));
    part.style.width = `${100 * ms / receipt.e2e_ms}%`;
  }
  return bar;
}

function cacheSummary({mode, source, miss}) {
  const reuse = source === 'none' ? 'nothing reused' : `reused from ${source}`;
  return `${mode === 'off' ? 'off' : reuse}${miss ? `; miss at token ${count(miss.at_token)}: ${miss.reason}` : ''}`;
}

function speed(amount, perSecond) {
  return `${tokens(amount)}${perSecond === null ? '' : ` at ${rate(perSecond)}/s`}`;
}

// Those without a text are left out.
function factsOf(receipt) {
  const {drafted, accepted} = receipt.speculation;
  return {
    'Outcome': [receipt.outcome ?? receipt.state, receipt.error_code].filter(Boolean).join(', '),
    'Total': duration(receipt.e2e_ms),
    'First token': duration(receipt.ttft_ms),
    'Token gap':
        receipt.itl_avg_ms !== null && `mean ${duration(receipt.itl_avg_ms)}, p99 ${duration(receipt.itl_p99_ms)}`,
    'Prompt': `${tokens(receipt.input_tokens)}, ${count(receipt.cached_tokens)} cached`,
    'Cache': cacheSummary(receipt.cache),
    'Prefill': speed(receipt.prefill_tokens, receipt.prefill_tokens_per_second),
    'Decode': speed(receipt.output_tokens, receipt.decode_tokens_per_second),
    'Waited for': nonZero(receipt.queue_ms, duration),
    'Engine': nonZero(receipt.engine_ms, duration),
    'Shared (est.)': nonZero(receipt.shared_ms, duration),
    'Paused': receipt.paused_ms > 0 && duration(receipt.paused_ms),
    'Speculation': drafted > 0 && `${count(accepted)} of ${count(drafted)} accepted`,
    'Preemptions': receipt.preemptions > 0 && `${receipt.preemptions}, ${tokens(receipt.recomputed_tokens)} recomputed`,
    'Request': [receipt.id, receipt.model, receipt.caller].filter(Boolean).join(', '),
    'Started': new Date(receipt.started * 1000).toLocaleString(),
    'Trace': receipt.trace_id,
  };
}

// `folded` puts all but the verdict, the bar and one line of figures behind a disclosure.
export function receiptView(receipt, {folded = false} = {}) {
  const phases = html('p', {class: 'legend'}, ...phasesOf(receipt).map(({ink, label}) => swatch(ink, label)));
  const given = Object.entries(factsOf(receipt)).filter(([, text]) => text);
  const facts = html('dl', {class: 'facts'},
      ...given.map(([name, text]) => html('div', {}, html('dt', {}, name), html('dd', {}, text))));
  const gist =
      `first token ${duration(receipt.ttft_ms)} · ${speed(receipt.output_tokens, receipt.decode_tokens_per_second)}`;
  const rest = folded ? [html('details', {}, html('summary', {}, gist), phases, facts)] : [phases, facts];
  return html('div', {class: 'receipt'}, html('p', {class: 'verdict'}, receipt.verdict), phaseBar(receipt), ...rest);
}
