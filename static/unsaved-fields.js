// Submitting one form reloads the page. This restores the fields that were edited in the page's other forms.

const STORAGE_KEY = "goldset:unsaved-fields";
const editedFields = new Set();

const isCheckable = (field) => field.type === "checkbox" || field.type === "radio";

// The form's action is part of the key, so a value is never restored into the form of another item.
function getFieldKey(field) {
  if (!field.form || !field.name || ["hidden", "password", "file"].includes(field.type)) return null;
  const fieldId = isCheckable(field) ? `${field.name}=${field.value}` : field.id;
  return fieldId ? `${field.form.getAttribute("action") ?? location.pathname} ${fieldId}` : null;
}

function saveFields(submittedForm) {
  const entries = [...editedFields]
    .filter((field) => field.isConnected && field.form !== submittedForm && (field.type !== "radio" || field.checked))
    .map((field) => [getFieldKey(field), isCheckable(field) ? field.checked : field.value]);
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(entries));
}

function restoreFields() {
  const values = new Map(JSON.parse(sessionStorage.getItem(STORAGE_KEY)));
  sessionStorage.removeItem(STORAGE_KEY);
  if (!values.size) return;
  for (const field of document.querySelectorAll("input, select, textarea")) {
    const value = values.get(getFieldKey(field));
    if (value === undefined) continue;
    field[isCheckable(field) ? "checked" : "value"] = value;
    editedFields.add(field);
  }
}

addEventListener("input", (event) => {
  if (getFieldKey(event.target)) editedFields.add(event.target);
});

// `sessionStorage` throws if the browser disables it or its quota is exceeded. The page then works without it.
addEventListener("submit", (event) => {
  if (event.defaultPrevented || event.target.getAttribute("method") === "dialog") return;
  try {
    saveFields(event.target);
  } catch {}
});
try {
  restoreFields();
} catch {}
