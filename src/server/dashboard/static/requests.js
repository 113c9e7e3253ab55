// Running and recent requests, newest first, as bars on one scale that open to their receipts.
import {html, legend, setText} from './dom.js';
import {count, duration} from './format.js';
import {PHASE_INKS, phaseBar, receiptView} from './receipt.js';

const STATUS_INKS = {
  OK: '',
  running: 'green',
  pending: 'amber',
  waiting: 'amber'
};

class Row {
  #summary = html('summary');
  element = html('details', {class: 'request'}, this.#summary);
  receipt = null;

  constructor() {
    this.element.addEventListener('toggle', () => this.#showReceipt());
  }

  update(receipt, fullMs) {
    // A finished receipt never changes, and drawing it again would drop the reader's selection.
    const settled = this.receipt?.state === 'finished';
    this.receipt = receipt;
    if (!settled) this.#showReceipt();
    const status = receipt.outcome ?? receipt.state;
    this.#summary.replaceChildren(html('span', {class: 'id'}, receipt.id),
        html('span', {class: `status ${STATUS_INKS[status] ?? 'red'}`, title: status}, status),
        html('span', {class: 'tokens quiet'}, `${count(receipt.input_tokens)} in, ${count(receipt.output_tokens)} out`),
        html('span', {class: 'track'}, phaseBar(receipt, fullMs)), html('span', {}, duration(receipt.e2e_ms)));
  }

  #showReceipt() {
    this.#summary.nextSibling?.remove();
    if (this.element.open) this.element.append(receiptView(this.receipt));
  }
}

export function requestsPanel(card) {
  const list = html('div', {class: 'request-list'});
  const remark = html('p', {class: 'readout'});
  card.append(legend({...PHASE_INKS, 'the rest': 'grey'}), list, remark);
  const rows = new Map();

  // Rows that stay are never moved, which would take their focus.
  function arrange(receipts) {
    const wanted = new Set(receipts.map(receipt => receipt.id));
    for (const [id, row] of rows) {
      if (wanted.has(id)) continue;
      row.element.remove();
      rows.delete(id);
    }
    let below = null;
    for (const {id} of receipts.toSorted((a, b) => a.started - b.started)) {
      if (!rows.has(id)) list.insertBefore(rows.set(id, new Row()).get(id).element, below);
      below = rows.get(id).element;
    }
  }

  return ({requests}) => {
    const held = list.querySelector('[open], summary:focus-visible') !== null;
    if (!held) arrange(requests);
    const fresh = new Map(requests.map(receipt => [receipt.id, receipt]));
    const receipts = [...rows].map(([id, row]) => fresh.get(id) ?? row.receipt);
    const fullMs = Math.max(...receipts.map(receipt => receipt.e2e_ms));
    for (const receipt of receipts) rows.get(receipt.id).update(receipt, fullMs);
    const behind = requests.some(({id}) => !rows.has(id));
    setText(remark,
        !rows.size ? 'No request yet. Try the chat.' :
            behind ? 'Newer requests wait while a row is open or has the focus.' :
                     '');
  };
}
