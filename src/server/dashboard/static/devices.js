// Each device's memory, and why these devices were chosen. The card shows only where there is a GPU.
import {html, setText} from './dom.js';
import {percent, size} from './format.js';

const HEADINGS = ['Device', 'type', 'for models', 'free', 'total'];

function tableRow(device) {
  const sizes = [device.model_bytes, device.free_bytes, device.total_bytes].map(size);
  const cells = [`${device.id}: ${device.name}`, device.gpu_type ?? device.type, ...sizes];
  return html('tr', {}, ...cells.map(text => html('td', {}, text)));
}

export function devicesPanel(card) {
  const rows = html('tbody');
  const head = html('tr', {}, ...HEADINGS.map(text => html('th', {}, text)));
  const readout = html('p', {class: 'readout'});
  card.append(html('table', {}, html('thead', {}, head), rows), readout);
  return ({stats: {backend, engine}}) => {
    card.hidden = !backend.devices.some(({type}) => type === 'gpu');
    rows.replaceChildren(...backend.devices.map(tableRow));
    const waited = engine.sync_ms / (engine.prefill_ms + engine.decode_ms);
    const facts = [`In use: ${backend.selected}`, backend.reason];
    if (waited > 0) facts.push(`${percent(waited)} of requests' running time was spent waiting for a GPU`);
    setText(readout, facts.join(' · '));
  };
}
