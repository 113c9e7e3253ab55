// Numbers as people read them. Null, which means that a figure does not apply, is a dash.

const orDash = format => value => value === null || value === undefined ? '–' : format(value);
const threeDigits = value => String(Number(value.toPrecision(3)));

export const count = orDash(value => Math.round(value).toLocaleString('en-US'));
export const tokens = value => `${count(value)} ${value === 1 ? 'token' : 'tokens'}`;
export const rate = orDash(value => value < 100 ? threeDigits(Math.round(value * 10) / 10) : count(value));
export const percent = orDash(ratio => `${Math.round(ratio * 100)}%`);

export const duration = orDash(ms => {
  if (ms >= 999.5) return `${threeDigits(ms / 1000)} s`;
  return ms > 0 && ms < 0.01 ? '<0.01 ms' : `${threeDigits(Math.round(ms * 100) / 100)} ms`;
});

// "21.4 G" for 2.14e10, to be followed by a unit.
export const metric = orDash(value => {
  const power = Math.max(0, Math.min(5, Math.floor(Math.log10(value) / 3)));
  return `${threeDigits(value / 1000 ** power)} ${['', 'k', 'M', 'G', 'T', 'P'][power]}`;
});

export const size = orDash(bytes => {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log2(bytes) / 10)));
  return `${threeDigits(bytes / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
});

export function uptime(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (minutes < 1) return `${Math.floor(seconds)} s`;
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

// "a 1, b 2" of the members that are not 0.
export function nonZero(group, format) {
  return Object.entries(group)
      .filter(([, value]) => value > 0)
      .map(([name, value]) => `${name} ${format(value)}`)
      .join(', ');
}
