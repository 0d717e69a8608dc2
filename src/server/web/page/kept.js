// Small texts in the browser's storage, which may be full or switched off. The page then works without.

function keeper(area) {
  return {
    get(name) {
      try {
        return window[area].getItem(`ingot.${name}`) ?? "";
      } catch {
        return "";
      }
    },
    /** An empty text removes it. False if the browser refused. */
    set(name, text) {
      try {
        if (text) window[area].setItem(`ingot.${name}`, text);
        else window[area].removeItem(`ingot.${name}`);
        return true;
      } catch {
        return false;
      }
    },
  };
}

export const keptInTab = keeper("sessionStorage");
export const keptInBrowser = keeper("localStorage");
