// Copying an annotation into the decision form, and selecting all items on a page.

const decisionForm = document.getElementById("decision");
// A label preselects the clauses cited for it, unless the owner has selected clauses manually.
let hasManualClauses = Boolean(decisionForm?.querySelector(".error-summary") && decisionForm.querySelector("[name=clauses]:checked"));

function selectClauses(source) {
  const codes = source.dataset.clauses?.split(" ") ?? [];
  for (const checkbox of decisionForm.querySelectorAll("[name=clauses]")) checkbox.checked = codes.includes(checkbox.value);
  hasManualClauses = false;
  selectEvidence(source);
}

// Takes the spans of `source` if it is an annotation, and keeps only the spans of selected clauses.
function selectEvidence(source) {
  const input = document.getElementById("evidence");
  if (!input) return;
  const codes = new FormData(decisionForm).getAll("clauses");
  const spans = JSON.parse((source.dataset.evidence ?? input.value) || "[]");
  input.value = JSON.stringify(spans.filter((span) => codes.includes(span.clause)));
  input.dispatchEvent(new Event("change"));
}

decisionForm?.addEventListener("change", ({ target }) => {
  if (target.name === "clauses") hasManualClauses = true;
  else if (target.name === "label" && !hasManualClauses) selectClauses(target);
});

addEventListener("click", (event) => {
  const button = event.target.closest("[data-copy-label]");
  if (!button) return;
  const rationale = button.closest("li").querySelector("[data-rationale]");
  selectClauses(button);
  decisionForm.elements.rationale.value = rationale?.textContent ?? "";
  decisionForm.elements.label.value = button.dataset.copyLabel;
  (rationale ? decisionForm.elements.decide : decisionForm.elements.rationale).focus();
});

document.getElementById("select-page")?.addEventListener("change", (event) => {
  for (const checkbox of document.querySelectorAll("#bulk [name=id]")) checkbox.checked = event.target.checked;
});
