// Behaviour shared by all pages: keyboard shortcuts, dialogs, and copy buttons.

const SHORTCUTS_OFF_KEY = "goldset:shortcuts-off";
const TEXT_INPUT_SELECTOR = "textarea, select, input:not([type=radio], [type=checkbox], [type=submit], [type=button])";

// Safari ends the composition before it sends the key that ended it, so only keyCode 229 identifies it.
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

// JSON values in localStorage. Errors (storage disabled, quota exceeded) are ignored, and pages work without it.
export const storage = {
  get(key) {
    try {
      return JSON.parse(localStorage.getItem(key));
    } catch {
      return null;
    }
  },
  set(key, value) {
    try {
      if (value === null) localStorage.removeItem(key);
      else localStorage.setItem(key, JSON.stringify(value));
    } catch {}
  },
  keys() {
    try {
      return Object.keys(localStorage);
    } catch {
      return [];
    }
  },
};

// Returns the `data-key` name of this key press, or null if it is not a shortcut.
function getShortcutName(event) {
  if (event.altKey || event.defaultPrevented || !event.key) return null;
  const key = event.key.length === 1 ? event.key.normalize("NFKC").toLowerCase() : event.key;
  if (event.ctrlKey || event.metaKey) return `Mod+${key}`;
  if (event.target.matches(TEXT_INPUT_SELECTOR)) return null;
  if (key === "Enter" && event.target.matches("a, button, summary")) return null;
  return key.length === 1 && storage.get(SHORTCUTS_OFF_KEY) ? null : key;
}

function findShortcutTarget(key) {
  const scope = document.querySelector("dialog[open]") ?? document;
  const controls = scope.querySelectorAll(`[data-key~="${CSS.escape(key)}"]:not(:disabled)`);
  return [...controls].find((control) => control.getClientRects().length);
}

// This runs first, so no handler on any page sees a key that belongs to the input method.
addEventListener(
  "keydown",
  (event) => {
    if (!isComposing(event)) return;
    event.stopImmediatePropagation();
    if (event.key === "Enter" && !event.isComposing) event.preventDefault();
  },
  { capture: true },
);

addEventListener("keydown", (event) => {
  if (event.key === "Escape" && event.target.matches(TEXT_INPUT_SELECTOR) && !event.target.closest("dialog")) event.target.blur();
  const key = getShortcutName(event);
  const target = key && findShortcutTarget(key);
  if (!target) return;
  event.preventDefault();
  if (event.repeat) return;
  if (target.matches(TEXT_INPUT_SELECTOR)) target.focus();
  else target.click();
});

addEventListener("click", async (event) => {
  const opener = event.target.closest("[data-opens]");
  if (opener) {
    event.preventDefault();
    document.getElementById(opener.dataset.opens).showModal();
  }
  const copyButton = event.target.closest("[data-copied]");
  if (copyButton) {
    getSelection().selectAllChildren(copyButton.previousElementSibling);
    // A server reached by plain HTTP on a local network has no `navigator.clipboard`.
    if (!document.execCommand("copy")) return;
    copyButton.dataset.caption ??= copyButton.textContent;
    copyButton.textContent = copyButton.dataset.copied;
    setTimeout(() => (copyButton.textContent = copyButton.dataset.caption), 2000);
  }
});

const shortcutsToggle = document.getElementById("shortcuts-on");
if (shortcutsToggle) {
  shortcutsToggle.checked = !storage.get(SHORTCUTS_OFF_KEY);
  shortcutsToggle.addEventListener("change", () => storage.set(SHORTCUTS_OFF_KEY, shortcutsToggle.checked ? null : true));
}
document.querySelector(".error-summary")?.focus();
