// Asks the server once a second, and hands what it says to the panels. A panel is a function of the Feed.
import {ApiError, get} from './api.js';
import {chatPanel} from './chat.js';
import {devicesPanel} from './devices.js';
import {byId, setText} from './dom.js';
import {Feed} from './feed.js';
import {uptime} from './format.js';
import {poolPanel} from './pool.js';
import {requestsPanel} from './requests.js';
import {rooflinePanel} from './roofline.js';
import {stepsPanel} from './steps.js';
import {storedKey} from './storage.js';
import {setUpTheme} from './theme.js';
import {trendPanels} from './trends.js';

const INTERVAL_MS = 1000;

const main = document.querySelector('main');
const feed = new Feed();
const panels = [
  ...trendPanels(),
  poolPanel(byId('pool')),
  stepsPanel(byId('steps')),
  devicesPanel(byId('devices')),
  requestsPanel(byId('requests')),
  rooflinePanel(byId('roofline')),
  chatPanel(),
];
let paused = false;

function draw() {
  if (!feed.stats || main.hidden) return;
  const devices = feed.stats.backend.devices.filter(
      ({name, type, model_bytes}) => name !== 'unknown' && (type === 'cpu' || model_bytes > 0));
  const scope = feed.forbidden.size ? 'not an admin key: only its own requests are listed' : '';
  const facts = [
    feed.models.join(', '), devices.map(({name}) => name).join(' + '), `up ${uptime(feed.stats.uptime_seconds)}`, scope
  ];
  setText(byId('machine'), facts.filter(Boolean).join(' · '));
  for (const panel of panels) panel(feed);
}

function showStatus(label, ink, trouble = '') {
  setText(byId('status'), label);
  byId('status').className = ink;
  setText(byId('trouble'), trouble);
  byId('trouble').hidden = !trouble;
}

function showError({status, code, message}) {
  const passing = {loading: 'Loading', draining: 'Draining'}[code];
  const label = passing ?? (status === 0 ? 'Offline' : 'Unhealthy');
  showStatus(label, passing ? 'amber' : 'red', `${label}: ${message}. Trying again.`);
}

// Resolves when one has been entered.
function askForKey() {
  showStatus('Locked', 'amber');
  setText(byId('key-error'), storedKey.get() ? 'The server refused that key.' : '');
  storedKey.set(null);
  main.hidden = byId('forget-key').hidden = true;
  byId('key-form').hidden = false;
  byId('key').focus();
  return new Promise(resolve => {
    byId('key-form').onsubmit = event => {
      event.preventDefault();
      storedKey.set(byId('key').value.trim());
      byId('key').value = '';
      feed.reset();
      resolve();
    };
  });
}

async function look() {
  let fresh = false;
  try {
    await feed.refresh();
    fresh = true;
    main.hidden = false;
    byId('key-form').hidden = true;
    byId('forget-key').hidden = !storedKey.get();
    if (!paused) draw();
    // A hung engine still answers for its figures.
    await get('health');
    if (!paused) showStatus('Live', 'green');
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    if (error.status === 401) return askForKey().then(look);
    showError(error);
  }
  main.classList.toggle('stale', !fresh);
}

async function poll() {
  try {
    if (!paused && !document.hidden) await look();
  } finally {
    setTimeout(poll, INTERVAL_MS);
  }
}

setUpTheme(byId('theme'));
byId('pause').addEventListener('click', () => {
  paused = !paused;
  byId('pause').setAttribute('aria-pressed', paused);
  showStatus(paused ? 'Paused' : 'Connecting', 'grey');
});
byId('forget-key').addEventListener('click', () => {
  storedKey.set(null);
  location.reload();
});
addEventListener('resize', draw);
poll();
