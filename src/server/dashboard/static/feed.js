// All that the page knows of the server, and how it is kept up to date.
import {get} from './api.js';

export const HISTORY_SECONDS = 180;
// Looks that are further apart, as after a pause, say nothing of the time between them.
export const GAP_SECONDS = 6;
const MAX_STEPS = 400;
const MAX_REQUESTS = 40;

export class Feed {
  constructor() {
    this.reset();
  }

  reset() {
    this.stats = null;
    this.samples = [];  // {at, engine, generated, prefill}: seconds of uptime, /stats' engine, and tokens a second.
    this.requests = [];
    this.steps = [];
    this.pools = [];
    this.models = [];
    this.chatModels = [];        // Those of them that are not known only to embed or rerank.
    this.forbidden = new Set();  // What this key may not read, so that it is asked for only once.
  }

  // Throws ApiError.
  async refresh() {
    const stats = await get('stats');
    if (stats.uptime_seconds < this.stats?.uptime_seconds) this.reset();
    const after = this.steps.at(-1)?.index ?? 0;
    const [{requests}, {data}, steps, pools] = await Promise.all([
      get(`requests?limit=${MAX_REQUESTS}`),
      get('v1/models'),
      this.#listIfAllowed('steps', `stats/steps?after=${after}&limit=${MAX_STEPS}`),
      this.#listIfAllowed('pools', 'stats/pools'),
    ]);
    this.stats = stats;
    this.requests = requests;
    this.models = data.map(model => model.id);
    this.chatModels = data.filter(({task}) => (task ?? 'generate') === 'generate').map(model => model.id);
    this.pools = pools;
    this.steps = [...this.steps, ...steps].slice(-MAX_STEPS);
    this.#addSample(stats);
  }

  async #listIfAllowed(name, path) {
    try {
      return this.forbidden.has(name) ? [] : (await get(path))[name];
    } catch (error) {
      if (error.status !== 403) throw error;
      this.forbidden.add(name);
      return [];
    }
  }

  #addSample({uptime_seconds: at, engine}) {
    const last = this.samples.at(-1);
    const seconds = at - last?.at;
    const rateOf = kind =>
        seconds > 0 && seconds < GAP_SECONDS ? (engine.tokens[kind] - last.engine.tokens[kind]) / seconds : null;
    this.samples.push({at, engine, generated: rateOf('generated'), prefill: rateOf('prefill')});
    this.samples = this.samples.filter(sample => sample.at >= at - HISTORY_SECONDS);
  }
}
