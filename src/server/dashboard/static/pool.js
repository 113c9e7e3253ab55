// Each model's page pool as a grid. A cell of several pages is filled in proportion, from the bottom.
import {contentOrNote, figure, html, svg} from './dom.js';
import {count} from './format.js';
import {box} from './plot.js';

const sum = values => values.reduce((total, value) => total + value, 0);

function drawGrid(chart, pool) {
  const {width, height} = chart.getBoundingClientRect();
  const cells = pool.in_use.length;
  const rows = Math.max(1, Math.round(Math.sqrt(cells * height / Math.max(width, 1))));
  const columns = Math.ceil(cells / rows);
  const [across, down] = [width / columns, height / rows].map(pitch => Math.min(pitch, 32));
  const paths = {blank: '', sky: '', blue: ''};
  for (let cell = 0; cell < cells; ++cell) {
    const pages = Math.min(pool.pages_per_cell, pool.pages - cell * pool.pages_per_cell);
    const levels = {blank: pages, sky: pool.in_use[cell] + pool.cached[cell], blue: pool.in_use[cell]};
    const bottom = (Math.floor(cell / columns) + 1) * down;
    for (const [ink, level] of Object.entries(levels)) {
      if (level > 0) paths[ink] += box(cell % columns * across, bottom, across - 1.5, -(down - 1.5) * level / pages);
    }
  }
  chart.replaceChildren(...Object.entries(paths).map(([ink, d]) => svg('path', {class: `solid ${ink}`, d})));
}

export function poolPanel(card) {
  const list = html('div');
  const showNote = contentOrNote(card, list);
  return ({pools, forbidden}) => {
    showNote(forbidden.has('pools') ? 'Only an admin key sees the page pool.' :
            pools.length            ? '' :
                                      'No model is loaded.');
    list.replaceChildren();
    for (const pool of pools) {
      const [inUse, cached] = [sum(pool.in_use), sum(pool.cached)];
      const label = `${pool.model}: ${count(pool.pages)} pages of ${pool.page_tokens} tokens`;
      const chart = svg('svg', {role: 'img', 'aria-label': label});
      if (pools.length > 1) list.append(html('p', {class: 'quiet'}, label));
      list.append(
          html('dl', {class: 'figures'}, figure('blue', 'in use', count(inUse)), figure('sky', 'cached', count(cached)),
              figure('blank', 'free', count(pool.pages - inUse - cached))),
          chart);
      drawGrid(chart, pool);
    }
  };
}
