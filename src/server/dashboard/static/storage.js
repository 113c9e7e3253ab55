// A browser that blocks storage throws on any use of it. The page then works, and only forgets on reload.

function slot(area, name) {
  let value = null;
  const attempt = action => {
    try {
      action(window[area]);
    } catch (error) {
      if (!(error instanceof DOMException)) throw error;
    }
  };
  attempt(storage => value = storage.getItem(name));
  return {
    get: () => value,
    set(next) {
      value = next;
      attempt(storage => next === null ? storage.removeItem(name) : storage.setItem(name, next));
    },
  };
}

export const storedKey = slot('sessionStorage', 'tickwise-key');
export const storedTheme = slot('localStorage', 'tickwise-theme');
