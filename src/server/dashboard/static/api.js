// Talks to the server. Paths are relative, so that the page works under a reverse proxy's prefix.
import {storedKey} from './storage.js';

const TIMEOUT_MS = 10000;

// `status` is 0 when no answer came.
export class ApiError extends Error {
  constructor(status, code, message) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

function unreachable() {
  throw new ApiError(0, 'unreachable', 'the server does not answer');
}

async function call(path, options) {
  const key = storedKey.get();
  const headers = {...options.headers, ...(key && {Authorization: `Bearer ${key}`})};
  const response = await fetch(path, {...options, headers, cache: 'no-store', redirect: 'error'}).catch(unreachable);
  if (response.ok) return response;
  const {error} = await response.json().catch(() => ({}));
  throw new ApiError(response.status, error?.code, error?.message ?? `the server answered ${response.status}`);
}

export async function get(path) {
  const response = await call(path, {signal: AbortSignal.timeout(TIMEOUT_MS)});
  return response.json().catch(unreachable);
}

// Yields the JSON of each server-sent event.
export async function* postForEvents(path, body, signal) {
  const headers = {'Content-Type': 'application/json'};
  const response = await call(path, {method: 'POST', headers, body: JSON.stringify(body), signal});
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = '';;) {
    const {done, value} = await reader.read().catch(unreachable);
    if (done) return;
    const lines = (rest + value).split('\n');
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith('data: {')) yield JSON.parse(line.slice('data: '.length));
    }
  }
}
