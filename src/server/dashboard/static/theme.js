// Follows the system's theme until the button chooses the other one.
import {storedTheme} from './storage.js';

export function setUpTheme(button) {
  const system = matchMedia('(prefers-color-scheme: dark)');
  const systemTheme = () => system.matches ? 'dark' : 'light';
  const isDark = () => (storedTheme.get() ?? systemTheme()) === 'dark';
  const apply = () => {
    document.documentElement.classList.toggle('dark', isDark());
    button.setAttribute('aria-pressed', isDark());
  };
  system.addEventListener('change', apply);
  button.addEventListener('click', () => {
    const chosen = isDark() ? 'light' : 'dark';
    storedTheme.set(chosen === systemTheme() ? null : chosen);
    apply();
  });
  apply();
}
