// Unsaved annotations, stored in localStorage by user, project and item content.

import { storage } from "./goldset.js";

const PREFIX = "goldset:draft:";
const DRAFT_TTL_MS = 7 * 24 * 3600_000;
const FIELDS = ["label", "confidence", "rationale", "clauses", "evidence", "suggested_category"];

export function saveDraft(key, form, seconds) {
  const data = new FormData(form);
  const values = Object.fromEntries(FIELDS.map((name) => [name, data.getAll(name)]));
  storage.set(PREFIX + key, { at: Date.now(), seconds, values });
}

// Fills `form` from the draft stored under `key`. Returns the draft, or null if there is none.
export function restoreDraft(key, form) {
  const draft = storage.get(PREFIX + key);
  for (const control of draft ? form.elements : []) {
    const values = draft.values[control.name];
    if (!values) continue;
    if (control.matches("[type=radio], [type=checkbox]")) control.checked = values.includes(control.value);
    else control.value = values[0] ?? "";
  }
  return draft;
}

export const deleteDraft = (key) => storage.set(PREFIX + key, null);

for (const key of storage.keys()) {
  if (key.startsWith(PREFIX) && !(Date.now() - storage.get(key)?.at < DRAFT_TTL_MS)) storage.set(key, null);
}
